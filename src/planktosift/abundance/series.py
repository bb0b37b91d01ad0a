"""The one estimate of every sample, from which the tables, the page, the exports and the questions are derived."""

import math
import sqlite3
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock
from numpy.typing import NDArray

from planktosift.abundance.cache import update_estimates
from planktosift.abundance.classes import CountClasses
from planktosift.abundance.estimator import Estimator
from planktosift.abundance.fit_window import is_short_series
from planktosift.abundance.library import load_library
from planktosift.abundance.models import register_legacy_models, store_training_digests
from planktosift.abundance.objects import get_column
from planktosift.abundance.sample_posterior import SamplePosterior
from planktosift.abundance.sums import SUM_NAMES, compute_count_table
from planktosift.config.params_file import read_params
from planktosift.errors import WorkspaceError
from planktosift.history.count_queries import find_scope_sample_ids, has_scans
from planktosift.history.database import open_history
from planktosift.history.estimates import read_estimate_column, read_sums_range
from planktosift.history.models import find_model_record, register_model
from planktosift.history.sample_digests import update_sample_digests
from planktosift.history.sample_tables import load_sample_tables, update_sample_tables
from planktosift.history.samples import KEY_COLUMNS, load_samples
from planktosift.history.sources import SourceScope
from planktosift.inference.classifier import format_model_version
from planktosift.io.samples.table import SampleTable
from planktosift.labels.log import AnswerLog, open_log
from planktosift.model.bundle import Bundle
from planktosift.registry.lookup import find_bundle
from planktosift.workspace.layout import Workspace
from planktosift.workspace.lock import get_lock_path

# Ten years are 250,000 samples, whose sums alone take 900 MB, so they are read in batches.
SAMPLE_BATCH_SIZE = 2048

type SampleIds = Sequence[int] | NDArray[np.integer] | pd.Index


class Series:
    """Reads the estimates of a history. Call `update` before reading one.

    Only `refresh_inputs`, `update` and `update_samples` write. They change models and fits under a lock of their own,
    so that the app need not wait for the workspace's lock, and store each sample's estimate with its cache keys.
    """

    def __init__(
        self,
        workspace: Workspace,
        connection: sqlite3.Connection,
        log: AnswerLog,
        model: tuple[Bundle, str | None],
        sample_table: str | None,
    ) -> None:
        """`model` is a bundle and its registered version. The next update stores the table at `sample_table`."""
        self.workspace = workspace
        self.connection = connection
        self.log = log
        self.params = read_params(workspace.params)
        self.version = format_model_version(*model)
        self._bundle = model[0]
        self._sample_table_location = sample_table
        self._is_refreshed = False

    def refresh_inputs(self) -> None:
        """Store the sample tables, the model and the digests of changed samples, which `samples` depends on."""
        if self._is_refreshed:
            return
        with self._create_lock():
            sample_table = update_sample_tables(
                self.workspace, self.connection, self.params, self._sample_table_location
            )
            update_sample_digests(self.connection)
            register_model(self.connection, self._bundle, self.version)
            register_legacy_models(self.workspace, self.connection)
            store_training_digests(self.workspace, self.connection, self._bundle)
        for name in ("recorded_samples", "estimator", "locations", "sign_offs"):
            vars(self).pop(name, None)
        self.sample_table = sample_table
        self._is_refreshed = True

    def update(self, refit: bool = False, max_cost: float = math.inf) -> None:
        """Estimate the samples that changed, or raise WorkspaceError if that costs over `max_cost` objects.

        With `refit`, answers and new samples affect every estimate. Without it, they affect only their own sample's.
        """
        self._update_fits(refit)
        update_estimates(self.estimator, refit=refit, max_cost=max_cost)

    def update_samples(self, sample_ids: Sequence[int], refit: bool) -> None:
        """Update at least `sample_ids`. The other samples of a long series are left to the next report."""
        self._update_fits(refit)
        update_estimates(self.estimator, refit=refit, sample_ids=None if is_short_series(self.samples) else sample_ids)

    @cached_property
    def sample_table(self) -> SampleTable | None:
        return load_sample_tables(self.workspace, self.connection, self.params)

    @cached_property
    def recorded_samples(self) -> pd.DataFrame:
        """Every sample, including unfinished and excluded ones."""
        return load_samples(self.connection, self.sample_table)

    @cached_property
    def estimator(self) -> Estimator:
        model = find_model_record(self.connection, self._bundle, self.version)
        if not model:
            raise WorkspaceError(f"Model {self.version} has not counted anything yet. Run `planktosift report`.")
        samples = self.recorded_samples
        return Estimator(
            workspace=self.workspace,
            connection=self.connection,
            log=self.log,
            bundle=self._bundle,
            model=model,
            samples=samples[samples.finished & ~samples.excluded & samples.contents.notna()],
            pixel_um=self.params.image.pixel_um,
        )

    @property
    def samples(self) -> pd.DataFrame:
        """The counted samples, indexed by id and sorted by time."""
        return self.estimator.samples

    @property
    def classes(self) -> CountClasses:
        return self.estimator.classes

    @property
    def kinds(self) -> dict[str, str]:
        return self.classes.kinds

    @property
    def unknown(self) -> str:
        return self.classes.unknown

    @cached_property
    def locations(self) -> pd.Series:
        """Each sample's station, or else its position or source, followed by its depth."""
        return self.samples.site + (" at " + self.samples.depth).where(self.samples.depth != "", "")

    @cached_property
    def sign_offs(self) -> dict[tuple[str, str], dict[str | None, str]]:
        """By (source, sample): who signed off each class. The key None stands for the whole sample."""
        signers: dict[tuple[str, str], dict[str | None, str]] = {}
        for sign_off in self.log.list_sign_offs():
            label = sign_off.label and self.classes.table.get_current_name(sign_off.label)
            signers.setdefault((sign_off.source, sign_off.sample), {})[label] = sign_off.who
        return signers

    @property
    def answered_sample_ids(self) -> pd.Index:
        return self.samples.index[self.samples.answers != ""]

    def find_samples_in_scopes(self, scopes: Sequence[SourceScope]) -> list[int]:
        """Return the ids of the counted samples that have, or once had, objects in `scopes`."""
        sample_ids = find_scope_sample_ids(self.connection, scopes)
        return [sample_id for sample_id in self.samples.index if sample_id in sample_ids]

    def get_library_classes(self) -> set[str]:
        """Return the current names of the classes of which the library has images."""
        class_names = list(self.estimator.model.is_junk_by_class)
        library = load_library(self.connection, self.estimator.model)
        return {self.classes.table.get_current_name(class_names[index]) for index in set(library.class_indices)}

    def read_sums(self, sample_ids: SampleIds) -> NDArray[np.float32]:
        """Return an array of shape (samples, SUM_NAMES, rows)."""
        sums = np.frombuffer(b"".join(self.read_stored_column("sums", sample_ids)), np.float32)
        return sums.reshape(len(sample_ids), len(SUM_NAMES), len(self.kinds))

    def read_sum(self, name: str, sample_ids: SampleIds | None = None) -> NDArray[np.float32]:
        """Return the sum `name` with shape (samples, rows), by default for all samples."""
        sample_ids = self.samples.index if sample_ids is None else sample_ids
        sums = np.empty((len(sample_ids), len(self.kinds)), np.float32)
        size = sums.itemsize * len(self.kinds)
        for batch in iter_batch_slices(len(sample_ids)):
            blobs = read_sums_range(self.connection, sample_ids[batch], SUM_NAMES.index(name) * size, size)
            sums[batch] = np.frombuffer(b"".join(blobs), np.float32).reshape(-1, len(self.kinds))
        return sums

    def read_pooled_sums(
        self, sample_ids: SampleIds, pool_indices: NDArray[np.integer], row_indices: Sequence[int]
    ) -> NDArray[np.float64]:
        """Return an array of shape (pools, SUM_NAMES, row_indices). `pool_indices` gives each sample's pool."""
        totals = np.zeros((pool_indices.max(initial=-1) + 1, len(SUM_NAMES), len(row_indices)))
        for batch in iter_batch_slices(len(sample_ids)):
            run_starts = np.flatnonzero(np.diff(pool_indices[batch], prepend=-1))
            run_sums = np.add.reduceat(self.read_sums(sample_ids[batch])[..., row_indices], run_starts, dtype=float)
            np.add.at(totals, pool_indices[batch][run_starts], run_sums)
        return totals

    def iter_pooled_counts(
        self, labels: Sequence[str], sample_ids: SampleIds, pool_indices: NDArray[np.integer]
    ) -> Iterator[pd.DataFrame]:
        """Yield a count table for each of `labels`, with a row for each pool as if it were one sample.

        A pool has concentrations only if all its samples have a volume.
        """
        totals = self.read_pooled_sums(sample_ids, pool_indices, [list(self.kinds).index(label) for label in labels])
        litres = np.bincount(pool_indices, self.samples.volume_ml[sample_ids].to_numpy() / 1000).astype(float)
        return (compute_count_table(dict(zip(SUM_NAMES, sums, strict=True)), litres) for sums in totals.T)

    def read_counts(
        self, sample_ids: SampleIds, labels: Collection[str] | None = None, *, with_model_spread: bool = True
    ) -> pd.DataFrame:
        """Return a row for each of `sample_ids` and each of `labels`, by default for all classes and groups.

        Without `with_model_spread`, the intervals of the counts leave out the uncertainty of the fit.
        """
        samples = self.samples.loc[sample_ids, [*KEY_COLUMNS, "time", "volume_ml", "model_version"]].reset_index()
        kinds = {name: kind for name, kind in self.kinds.items() if labels is None or name in labels}
        sums = self.read_sums(sample_ids)[..., [name in kinds for name in self.kinds]]
        sums_by_name = {name: sums[:, index].ravel() for index, name in enumerate(SUM_NAMES)}
        if not with_model_spread:
            sums_by_name |= dict.fromkeys(["below", "above"], np.zeros_like(sums_by_name["below"]))

        table = samples.take(samples.index.repeat(len(kinds))).reset_index(drop=True)
        label_indices = np.tile(np.arange(len(kinds)), len(samples))
        table.insert(4, "label", pd.array(list(kinds), str).take(label_indices))
        table.insert(5, "kind", pd.array(list(kinds.values()), str).take(label_indices))
        signers = np.full((len(samples), len(kinds)), None)
        for index, key in enumerate(zip(samples.source, samples["sample"], strict=True)):
            if signer_by_label := self.sign_offs.get(key):
                signers[index] = [signer_by_label.get(label) or signer_by_label.get(None) for label in kinds]
        versions = table.pop("model_version")
        table = table.join(compute_count_table(sums_by_name, table.volume_ml.to_numpy() / 1000)).astype({"count": int})
        return table.assign(
            by_people=sums_by_name["by_people"].astype(int), signed_off_by=signers.ravel(), model_version=versions
        )

    def estimate_sample(self, sample_id: int) -> SamplePosterior:
        """Return a sample's objects and their probabilities, which sum to its counts."""
        return SamplePosterior(self.estimator, sample_id)

    def compute_probabilities(self, sample_id: int) -> pd.DataFrame:
        return pd.DataFrame(self.estimate_sample(sample_id).probabilities, columns=self.classes.columns)

    def read_objects(self, sample_id: int) -> pd.DataFrame:
        """Return a row for each object of a sample, with its answer and its most probable class."""
        posterior = self.estimate_sample(sample_id)
        objects = posterior.objects
        names = np.array([*self.classes.columns, None], object)
        table = pd.DataFrame({key: [row[key] for row in objects.rows] for key in ("digest", "id", "verdict", "label")})
        return table.assign(
            answer=pd.Series(names[objects.answers], dtype=object),
            likeliest=names[posterior.probabilities.argmax(1)],
            probability=posterior.probabilities.max(1),
            length_um=get_column(objects, "length") * self.estimator.get_pixel_sizes(sample_id, objects),
        )

    def read_stored_column(self, column: str, sample_ids: SampleIds) -> list[Any]:
        return read_estimate_column(self.connection, column, sample_ids)

    def _update_fits(self, refit: bool) -> None:
        self.refresh_inputs()
        with self._create_lock():
            self.estimator.update_fits(refit)

    def _create_lock(self) -> FileLock:
        return FileLock(get_lock_path(self.workspace, "estimates"))


def iter_batch_slices(sample_count: int) -> Iterator[slice]:
    return (slice(start, start + SAMPLE_BATCH_SIZE) for start in range(0, sample_count, SAMPLE_BATCH_SIZE))


@contextmanager
def open_series(workspace: Workspace, ref: str = "champion", sample_table: str | None = None) -> Generator[Series]:
    """Open the series of the model `ref`. The first update stores the table at `sample_table`."""
    model = find_bundle(ref, workspace.root)
    with open_history(workspace) as connection, open_log(workspace) as log:
        if not has_scans(connection):
            raise WorkspaceError("This workspace has not watched anything yet. Run `planktosift watch SOURCE` first.")
        yield Series(workspace, connection, log, model, sample_table)
