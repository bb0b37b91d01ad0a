"""Keep the stored per-sample estimates current. Each holds digests of its inputs, so only stale ones are recomputed."""

import json
import math
import zlib
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from itertools import batched
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from planktosift.abundance.diagnostics import pack_audit_records, summarize_images
from planktosift.abundance.estimator import Estimator, compute_digest
from planktosift.abundance.fit_window import compute_cost
from planktosift.abundance.sample_posterior import SamplePosterior
from planktosift.abundance.sums import compute_spectrum, compute_sums
from planktosift.errors import WorkspaceError
from planktosift.history.estimates import read_cache_keys, write_estimates
from planktosift.terminal import track_progress

WRITE_BATCH_SIZE = 64


def update_estimates(
    estimator: Estimator, *, refit: bool, max_cost: float = math.inf, sample_ids: Sequence[int] | None = None
) -> None:
    """Recompute the stale estimates, or only those among `sample_ids`.

    An estimate that differs only in its fits is stale only with `refit`.
    """
    keys = compute_cache_keys(estimator)
    stored_keys = read_cache_keys(estimator.connection, keys.index)
    is_stale = stored_keys.inputs != keys.inputs
    if refit:
        is_stale |= stored_keys.fits != keys.fits
    if sample_ids is not None:
        is_stale &= keys.index.isin(sample_ids)
    if compute_cost(estimator.samples)[is_stale].sum() > max_cost:
        raise WorkspaceError(
            f"{is_stale.sum():,} samples have to be estimated first, which takes a while. Run `planktosift report`."
        )
    if is_stale.any():
        # The matrix products are so small that further threads only add overhead.
        with threadpool_limits(1, "blas"):
            _store_estimates(estimator, keys[is_stale])


def _store_estimates(estimator: Estimator, keys: pd.DataFrame) -> None:
    for batch in batched(_iter_with_progress(keys.index.tolist()), WRITE_BATCH_SIZE, strict=False):
        estimate_rows = []
        sum_rows = []
        for sample_id, key in zip(batch, keys.loc[list(batch)].to_dict("records"), strict=True):
            estimate_row, sum_row = _estimate_sample(estimator, sample_id)
            estimate_rows.append(estimate_row | key)
            sum_rows.append(sum_row)
        write_estimates(estimator.connection, estimate_rows, sum_rows)


def compute_cache_keys(estimator: Estimator) -> pd.DataFrame:
    """Return each sample's digests: `fits`, and `inputs` for the release, classes, models, objects and answers."""
    samples = estimator.samples
    classes = estimator.classes
    renames = {
        label: name for label in classes.table.entries if (name := classes.table.get_current_name(label)) != label
    }
    settings = [version("planktosift"), classes.kinds, classes.groups, renames, classes.carbon, estimator.pixel_um]
    setting_digests = {}
    fit_digests = {}
    for scored_by, model_ids in estimator.model_ids.items():
        ranges = [(model_id, estimator.get_ranges(model_id)) for model_id in model_ids]
        setting_digests[scored_by] = compute_digest(settings, ranges)
        fit_digests[scored_by] = compute_digest([estimator.get_fit(model_id).key for model_id in model_ids])
    pixel_sizes = samples.stated_pixel_um.dropna().map(repr).astype(str).reindex(samples.index, fill_value="")
    inputs = samples.scored_by.map(setting_digests).astype(str) + samples.contents + samples.answers + pixel_sizes
    return pd.DataFrame({"inputs": inputs, "fits": samples.scored_by.map(fit_digests).astype(str)})


def _iter_with_progress(sample_ids: list[int]) -> Iterator[int]:
    if len(sample_ids) < WRITE_BATCH_SIZE:
        yield from sample_ids
        return
    with track_progress("Estimating samples", len(sample_ids)) as advance:
        for sample_id in sample_ids:
            yield sample_id
            advance(1)


def _estimate_sample(estimator: Estimator, sample_id: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the sample's rows for the tables `estimates` and `sums`."""
    posterior = SamplePosterior(estimator, sample_id)
    pixel_sizes = estimator.get_pixel_sizes(sample_id, posterior.objects)
    sums = compute_sums(posterior, estimator.classes, pixel_sizes).tobytes()
    organism_probabilities = posterior.probabilities[:, : len(estimator.classes.taxa)].sum(1)
    spectrum = json.dumps(compute_spectrum(posterior.objects, organism_probabilities, pixel_sizes))
    estimate_row = {
        "sample": sample_id,
        "stamp": zlib.crc32(sums + spectrum.encode()),
        "images": summarize_images(estimator, posterior.objects).tobytes(),
        "audit": pack_audit_records(posterior),
    }
    return estimate_row, {"sample": sample_id, "spectrum": spectrum, "sums": sums}
