"""Each object's class probabilities, from the models that scored it."""

import hashlib
import json
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import groupby

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from planktosift.abundance.classes import CountClasses
from planktosift.abundance.fit_window import compute_window_size
from planktosift.abundance.library import update_library
from planktosift.abundance.models import find_trained_digests, load_model
from planktosift.abundance.objects import SampleObjects, get_column
from planktosift.abundance.posterior_fit import Fit, load_fit, update_fit
from planktosift.errors import WorkspaceError
from planktosift.history.count_queries import (
    find_model_id,
    iter_object_samples,
    iter_sample_predictions,
    list_validated_labels,
)
from planktosift.history.models import ModelRecord, find_root_model, load_model_record
from planktosift.history.sample_digests import parse_model_sets
from planktosift.labels.catalogue import load_catalogue
from planktosift.labels.log import AnswerLog
from planktosift.labels.skips import list_skipped_digests
from planktosift.labels.taxa import read_taxa
from planktosift.model.bundle import Bundle
from planktosift.workspace.layout import Workspace

# A round's network has trained on the answers, so they no longer reveal its errors. They still reveal those of its
# ancestors, so the earliest one, or one of the latest MAX_ANCESTORS, counts the objects that it has scored.
MAX_ANCESTORS = 2


class Estimator:
    """Applies the fitted posteriors to the counted `samples`. Only `update_fits` writes to the history.

    An object that `model` and its ancestors have not scored is estimated with the latest model that has.
    """

    def __init__(
        self,
        *,
        workspace: Workspace,
        connection: sqlite3.Connection,
        log: AnswerLog,
        bundle: Bundle,
        model: ModelRecord,
        samples: pd.DataFrame,
        pixel_um: float | None,
    ) -> None:
        self.workspace = workspace
        self.connection = connection
        self.bundle = bundle
        self.model = model
        self.pixel_um = pixel_um
        self._log = log
        self._fits: dict[int, Fit] = {}
        self._column_indices: dict[int, list[int]] = {}
        self._trained_answers: dict[int, set[str]] = {}
        self._ranges: dict[int, dict[str, list[list[float]]]] = {}
        self.model_ids = {scored_by: self._list_model_ids(scored_by) for scored_by in samples.scored_by.unique()}
        """For each value of `scored_by`, the models that give such a sample's verdicts and probabilities."""
        versions = {scored_by: self._format_versions(scored_by) for scored_by in self.model_ids}
        self.samples = samples.assign(
            answers=self._compute_answer_digests().reindex(samples.index, fill_value=""),
            model_version=samples.scored_by.map(versions).astype(str),
        )

    @cached_property
    def lineage(self) -> list[int]:
        """The ids of the model and its ancestors, the latest first."""
        lineage = [self.model.model_id]
        parent_digest = self.model.started_from
        while len(lineage) <= MAX_ANCESTORS and (parent_id := find_model_id(self.connection, parent_digest)):
            lineage.append(parent_id)
            parent = load_model_record(self.connection, parent_id)
            parent_digest = parent.started_from if parent else None
        root = find_root_model(self.connection, self.model)
        return [*lineage, root.model_id] if root and root.model_id not in lineage else lineage

    @cached_property
    def classes(self) -> CountClasses:
        model_ids = [*self.lineage[1:], *sorted(self._used_model_ids - set(self.lineage))]
        catalogue = load_catalogue(
            self.workspace,
            {row["validated"]: False for row in self._validated_labels},
            *(load_model(self.connection, model_id).is_junk_by_class for model_id in model_ids),
            self.model.is_junk_by_class,
            self._log.get_classes(),
            include_listed=False,
        )
        return CountClasses(catalogue, self._answers)

    def update_fits(self, refit: bool) -> None:
        """Store the library and the fit of each model that lacks them. With `refit`, also update stored fits."""
        for model_id in sorted(self._used_model_ids | {self.model.model_id}):
            model = load_model(self.connection, model_id)
            bundle = self.bundle if model_id == self.model.model_id else None
            update_library(self.workspace, self.connection, model, self.classes.table, bundle)
            if model_id not in self._used_model_ids:
                continue
            fit = None if refit else load_fit(self.connection, model)
            self._fits[model_id] = fit or update_fit(self.connection, model, self.classes, self._get_window(model_id))
        self._column_indices.clear()

    def get_fit(self, model_id: int) -> Fit:
        if model_id not in self._fits:
            fit = load_fit(self.connection, load_model(self.connection, model_id))
            if not fit:
                raise WorkspaceError("The counts have not been estimated yet. Run `planktosift report`.")
            self._fits[model_id] = fit
        return self._fits[model_id]

    def get_ranges(self, model_id: int) -> dict[str, list[list[float]]]:
        """Return a model's ranges of image statistics by class, or the current model's if it has none."""
        if model_id not in self._ranges:
            model = load_model_record(self.connection, model_id)
            self._ranges[model_id] = (model and model.statistic_ranges) or self.model.statistic_ranges or {}
        return self._ranges[model_id]

    def get_pixel_sizes(self, sample_id: int, objects: SampleObjects) -> NDArray[np.float64]:
        """Return each object's pixel size in micrometres, or NaN. The sample table overrides the instrument."""
        if sample_id in self._declared_pixel_sizes:
            return np.full(len(objects.rows), self._declared_pixel_sizes[sample_id])
        return get_column(objects, "pixel_um", self.pixel_um or np.nan)

    def load_objects(self, sample_id: int) -> SampleObjects:
        classes = self.classes
        by_object = groupby(
            iter_sample_predictions(self.connection, sample_id, self.lineage), lambda row: row["object"]
        )
        pairs = [self._select_predictions(list(rows)) for _, rows in by_object]
        rows = [verdict_row for verdict_row, _ in pairs]
        predictions = [prediction for _, prediction in pairs]
        verdicts = classes.get_label_columns(None if row["verdict"] == "unknown" else row["label"] for row in rows)
        return SampleObjects(rows, predictions, classes.get_column_indices(map(classes.get_answer, rows)), verdicts)

    def predict(self, predictions: Sequence[sqlite3.Row], member_count: int) -> NDArray[np.float32]:
        """Return probabilities of shape (member_count, predictions, columns)."""
        probabilities = np.empty((member_count, len(predictions), len(self.classes.columns)), np.float32)
        for model_id, indices in _group_by_model(predictions).items():
            members = self.get_fit(model_id).predict([predictions[index] for index in indices], member_count)
            probabilities[:, indices] = self._map_columns(model_id, members)
        return probabilities

    def predict_held_out(self, predictions: Sequence[sqlite3.Row]) -> NDArray[np.float32]:
        """Return probabilities of shape (predictions, columns) for random draws, from fits without their answers."""
        probabilities = np.empty((len(predictions), len(self.classes.columns)), np.float32)
        for model_id, indices in _group_by_model(predictions).items():
            held_out = self.get_fit(model_id).predict_held_out([predictions[index] for index in indices])
            probabilities[indices] = self._map_columns(model_id, held_out)
        return probabilities

    def compute_stream_mean(self, objects: SampleObjects) -> NDArray[np.float32]:
        """Return the stream's mean probabilities, averaged over the models that count `objects`."""
        stream_mean = np.full(len(self.classes.columns), 1e-9, np.float32)
        for model_id, object_count in sorted(Counter(row["model"] for row in objects.predictions).items()):
            model_mean = self._map_columns(model_id, self.get_fit(model_id).posterior.stream_mean)
            stream_mean += object_count / len(objects.rows) * model_mean
        return stream_mean

    def get_trained_answers(self, model_id: int) -> set[str]:
        """Return the digests of the answered images on which `model_id` has trained."""
        if model_id not in self._trained_answers:
            self._trained_answers[model_id] = find_trained_digests(self.connection, model_id, list(self._answers))
        return self._trained_answers[model_id]

    @cached_property
    def skipped_digests(self) -> set[str]:
        return set(list_skipped_digests(self._log))

    @cached_property
    def _answers(self) -> dict[str, str]:
        return self._log.get_labels()

    @cached_property
    def _validated_labels(self) -> list[sqlite3.Row]:
        return list_validated_labels(self.connection)

    @cached_property
    def _declared_pixel_sizes(self) -> dict[int, float]:
        return self.samples.stated_pixel_um.dropna().to_dict()

    @cached_property
    def _used_model_ids(self) -> set[int]:
        return {model_id for model_ids in self.model_ids.values() for model_id in model_ids}

    @cached_property
    def _counting_order(self) -> list[int]:
        """The models of the lineage that may count an object, in ascending order of the answers they trained on.

        Ties go to the latest. An ancestor is left out if it lacks a class that no answer could teach it.
        """
        if len(self.lineage) == 1:
            return self.lineage
        taxa = read_taxa(self.workspace)
        required_names = set(map(taxa.get_current_name, self.model.is_junk_by_class))
        required_names -= set(map(taxa.get_current_name, set(self._answers.values())))
        model_ids = [
            model_id
            for model_id in self.lineage
            if required_names <= set(map(taxa.get_current_name, load_model(self.connection, model_id).is_junk_by_class))
        ]
        return sorted(model_ids, key=lambda model_id: len(self.get_trained_answers(model_id)))

    def _select_model_pair(self, model_ids: Collection[int]) -> tuple[int, int]:
        """Of the `model_ids` that scored an object, return the one for its verdict and the one that counts it."""
        verdict_id = next((model_id for model_id in self.lineage if model_id in model_ids), max(model_ids))
        return verdict_id, next((model_id for model_id in self._counting_order if model_id in model_ids), verdict_id)

    def _select_models(self, scored_by: str) -> list[tuple[int, int]]:
        return [self._select_model_pair(model_set) for model_set in parse_model_sets(scored_by)]

    def _select_predictions(self, predictions: list[sqlite3.Row]) -> tuple[sqlite3.Row, sqlite3.Row]:
        """Of one object's `predictions`, return the one that gives its verdict and the one that counts it."""
        if len(predictions) == 1:
            return predictions[0], predictions[0]
        row_by_model = {row["model"]: row for row in predictions}
        verdict_row, counting_row = (row_by_model[model_id] for model_id in self._select_model_pair(row_by_model))
        return verdict_row, counting_row if counting_row["descriptor"] else verdict_row

    def _list_model_ids(self, scored_by: str) -> list[int]:
        return list(dict.fromkeys(model_id for model_ids in self._select_models(scored_by) for model_id in model_ids))

    def _format_versions(self, scored_by: str) -> str:
        model_ids = sorted({model_ids[0] for model_ids in self._select_models(scored_by)}) or [self.model.model_id]
        return "+".join(load_model(self.connection, model_id).version for model_id in model_ids)

    def _compute_answer_digests(self) -> pd.Series:
        """Return a digest of the answers and skips in each sample that has any, by sample id."""
        answers: dict[int, list[object]] = {row["sample"]: [] for row in self._validated_labels if row["sample"]}
        for sample_id, digest, probability in iter_object_samples(
            self.connection, sorted(self._answers.keys() | self.skipped_digests)
        ):
            answers.setdefault(sample_id, []).append((digest, self._answers.get(digest), probability))
        return pd.Series({sample_id: compute_digest(entries) for sample_id, entries in answers.items()}, dtype=str)

    def _get_window(self, model_id: int) -> list[int]:
        """Return the ids of the samples on which `model_id` is fitted."""
        values = [value for value in self.model_ids if any(model_id in ids for ids in parse_model_sets(value))]
        samples = self.samples.loc[self.samples.scored_by.isin(values), ["objects", "answers"]]
        return samples.index[: compute_window_size(samples)].tolist()

    def _map_columns(self, model_id: int, probabilities: NDArray[np.floating]) -> NDArray[np.floating]:
        """Convert `probabilities` from a fit's columns to the current ones, which renames and merges change."""
        if model_id not in self._column_indices:
            labels = [*self.get_fit(model_id).class_names, None]
            self._column_indices[model_id] = self.classes.get_label_columns(labels).tolist()
        indices = self._column_indices[model_id]
        if indices == list(range(len(self.classes.columns))):
            return probabilities
        return probabilities @ np.eye(len(self.classes.columns), dtype=np.float32)[indices]


def _group_by_model(predictions: Sequence[sqlite3.Row]) -> dict[int, list[int]]:
    """Return the indices of each model's `predictions`."""
    indices = defaultdict(list)
    for index, row in enumerate(predictions):
        indices[row["model"]].append(index)
    return indices


def compute_digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:12]
