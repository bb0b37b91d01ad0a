"""Notices about a series: exceeded limits, blooms, new taxa, instrument drift and unusual rejection."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from planktosift.abundance.diagnostics import IMAGE_SUMMARY_DTYPE
from planktosift.abundance.newcomers import MAX_NOTICE_IMAGES, find_newcomers
from planktosift.abundance.series import SampleIds, Series, iter_batch_slices
from planktosift.imaging.image_statistics import IMAGE_STATISTICS
from planktosift.io.numbers import format_number
from planktosift.statistics.drift import (
    BLOOM_FACTOR,
    MIN_IMAGE_COUNT,
    detect_brightness_shifts,
    detect_drift,
    find_bloom_candidates,
    find_unusual_fractions,
)

DRIFT_DESCRIPTIONS = {
    "brightness": {-1: "darker", 1: "brighter"},
    "contrast": {-1: "less contrast", 1: "stretched contrast"},
    "sharpness": {-1: "blurred", 1: "sharper or noisier"},
}
CONCENTRATION_COLUMNS = ["adjusted_per_l", "adjusted_low_per_l", "adjusted_high_per_l"]


class Notice(NamedTuple):
    kind: str
    sample_id: int
    label: str
    text: str
    summary: str = ""
    """The entry for the sample's row in samples.csv."""
    digests: Sequence[str] = ()
    """Of the images to show with the notice."""


def find_notices(series: Series, newcomer_cache: dict[str, Any]) -> list[Notice]:
    """Return the notices in the order of the samples. `find_newcomers` updates `newcomer_cache`.

    A sample with drift is not searched for blooms or new clusters.
    """
    summaries = np.frombuffer(b"".join(series.read_stored_column("images", series.samples.index)), IMAGE_SUMMARY_DTYPE)
    drift_notices = list(_iter_drift_notices(series, summaries))
    stable_samples = series.samples[["source", "time", "volume_ml"]].drop(
        index=[notice.sample_id for notice in drift_notices]
    )
    notices = [
        *_iter_limit_notices(series),
        *_iter_bloom_notices(series, stable_samples),
        *_iter_cluster_notices(series, stable_samples, newcomer_cache),
        *_iter_new_taxon_notices(series),
        *_iter_rejection_notices(series, summaries["rejected"]),
        *drift_notices,
    ]
    sample_indices = series.samples.index.get_indexer([notice.sample_id for notice in notices])
    return [notices[index] for index in np.argsort(sample_indices, kind="stable")]


def find_limit_exceedances(series: Series, sample_ids: SampleIds) -> pd.DataFrame:
    """Return the count rows of `sample_ids` whose interval reaches above their `limit` and allows one object.

    `is_undecided` marks those whose count, without the error of sampling the water, may lie on either side of it.
    Only there can answers change the outcome.
    """
    classes = series.classes
    limits = {
        name: limit
        for name in series.kinds
        if (limit := classes.table.get_entry(classes.group_names.get(name, name)).limit_per_l) is not None
    }
    sample_ids = np.asarray(sample_ids, int)
    tables = []
    for batch in list(iter_batch_slices(len(sample_ids) if limits else 0)) or [slice(0)]:
        rows = series.read_counts(sample_ids[batch], limits).rename(columns={"number": "sample_id"})
        rows = rows.assign(limit=rows.label.map(limits).astype(float))
        rows = rows[(rows.adjusted_high_per_l > rows.limit) & (rows.adjusted_high >= 1)]
        concentration_per_object = (rows.adjusted_per_l / rows.adjusted).fillna(1000 / rows.volume_ml)
        limit_counts = rows.limit / concentration_per_object
        is_undecided = (rows.adjusted_low <= limit_counts) & (limit_counts < rows.adjusted_high)
        tables.append(rows[["sample_id", "label", "limit", *CONCENTRATION_COLUMNS]].assign(is_undecided=is_undecided))
    return pd.concat(tables)


def _iter_limit_notices(series: Series) -> Iterator[Notice]:
    for row in find_limit_exceedances(series, series.samples.index).itertuples():
        verb = "is" if row.adjusted_low_per_l > row.limit else "may be"
        value, low, high = (format_number(getattr(row, name), 3) for name in CONCENTRATION_COLUMNS)
        limit = format_number(row.limit)
        text = f"{row.label} {verb} above its limit of {limit} a litre: {value} a litre ({low} to {high})."
        yield Notice("limit", row.sample_id, row.label, text)


def _iter_bloom_notices(series: Series, samples: pd.DataFrame) -> Iterator[Notice]:
    """Compare the samples of each source and location. Those without a volume are compared by their counts."""
    for (*_, lacks_volume), group in samples.groupby([samples.source, series.locations, samples.volume_ml.isna()]):
        counts = series.read_sum("expected", group.index)
        amounts = counts if lacks_volume else series.read_sum("adjusted", group.index)
        litres = 1 if lacks_volume else group.volume_ml.to_numpy() / 1000
        suffix = "" if lacks_volume else "_per_l"
        unit = "in the sample, whose volume is not known" if lacks_volume else "a litre"
        for column, label in enumerate(series.classes.taxa):
            candidates = find_bloom_candidates(amounts[:, column].astype(float) / litres, counts[:, column])
            medians = pd.Series(candidates, group.index).dropna()
            for batch in iter_batch_slices(len(medians)):
                # The earlier samples share the error of the fit, so it largely cancels in the ratio.
                rows = series.read_counts(medians.index[batch], [label], with_model_spread=False)
                for (sample_id, median), amount, low in zip(
                    medians.iloc[batch].items(), rows[f"adjusted{suffix}"], rows[f"adjusted_low{suffix}"], strict=True
                ):
                    if low > BLOOM_FACTOR * median:
                        baseline = format_number(round(median, 2), 3)
                        text = f"{label} has risen to {format_number(amount, 3)} {unit}, from a median of {baseline}."
                        yield Notice("bloom", sample_id, label, text, summary=label)


def _iter_new_taxon_notices(series: Series) -> Iterator[Notice]:
    """Yield a notice for the first sample with an answer of each taxon that the library lacks."""
    library_classes = series.get_library_classes()
    if not library_classes:
        return
    sample_ids = series.answered_sample_ids
    answer_counts = series.read_sum("by_people", sample_ids)
    for column, label in enumerate(series.classes.taxa):
        if label in library_classes or not answer_counts[:, column].any():
            continue
        sample_id = sample_ids[(answer_counts[:, column] > 0).argmax()]
        objects = series.estimator.load_objects(sample_id)
        indices = np.flatnonzero(objects.answers == column)[:MAX_NOTICE_IMAGES]
        date = _format_date_clause(series.samples.time[sample_id])
        text = f"{label} is new to the library. This sample{date} is the first known to have it."
        yield Notice("new", sample_id, label, text, digests=[objects.rows[index]["digest"] for index in indices])


def _iter_cluster_notices(series: Series, samples: pd.DataFrame, cache: dict[str, Any]) -> Iterator[Notice]:
    for sample_id, (count, digests) in find_newcomers(series, samples, cache).items():
        date = _format_date_clause(samples.time[sample_id])
        text = f"{count:,} rejected objects{date} look alike, and few came before."
        yield Notice("new", sample_id, "", text, digests=digests)


def _iter_rejection_notices(series: Series, rejected_counts: NDArray[np.integer]) -> Iterator[Notice]:
    """Compare each sample with the preceding ones of its source that the same model scored."""
    samples = series.samples[["source", "model_version", "objects"]].assign(rejected=rejected_counts)
    for _, group in samples[samples.objects >= MIN_IMAGE_COUNT].groupby(["source", "model_version"]):
        fractions = group.rejected / group.objects
        medians = pd.Series(find_unusual_fractions(fractions.to_numpy(), group.objects.to_numpy()), group.index)
        for sample_id, median in medians.dropna().items():
            text = (
                f"The model rejected {fractions[sample_id]:.0%} of the objects, where {median:.0%} is usual. "
                "These counts may be less accurate than stated until you answer some of this sample's images."
            )
            yield Notice("rejected", sample_id, "", text)


def _iter_drift_notices(series: Series, summaries: NDArray[Any]) -> Iterator[Notice]:
    samples = series.samples[["source", "objects"]].reset_index()
    signs = detect_drift(samples.objects.to_numpy(), summaries["below"], summaries["above"])
    brightness_index = IMAGE_STATISTICS.index("brightness")
    for _, group in samples[samples.objects >= MIN_IMAGE_COUNT].groupby("source"):
        # Where the two tests disagree, the comparison with the training images takes precedence.
        shifts = detect_brightness_shifts(summaries["brightness"][group.index])
        signs[group.index, brightness_index] = np.sign(2 * signs[group.index, brightness_index] + shifts)
    has_drift = signs.any(1)
    for sample_id, sample_signs in zip(series.samples.index[has_drift], signs[has_drift], strict=True):
        changes = ", ".join(
            DRIFT_DESCRIPTIONS[name][sign] for name, sign in zip(IMAGE_STATISTICS, sample_signs, strict=True) if sign
        )
        yield Notice("drift", sample_id, "", f"The images have changed: {changes}. Check the instrument.", changes)


def _format_date_clause(time: object) -> str:
    return f", of {time[:10]}," if isinstance(time, str) else ""
