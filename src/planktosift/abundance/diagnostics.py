"""What is stored for a sample beside its sums: a summary of its images, and its audit records."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from planktosift.abundance.estimator import Estimator
from planktosift.abundance.objects import SampleObjects, get_column
from planktosift.abundance.sample_posterior import SamplePosterior
from planktosift.imaging.image_statistics import IMAGE_STATISTICS

# A stored format. `below` and `above` count the objects outside their class's range in each image statistic.
IMAGE_SUMMARY_DTYPE = np.dtype(
    [
        ("brightness", "<f8"),
        ("rejected", "<i4"),
        ("below", "<i4", len(IMAGE_STATISTICS)),
        ("above", "<i4", len(IMAGE_STATISTICS)),
    ]
)
_UNBOUNDED = np.full((2, len(IMAGE_STATISTICS)), np.nan)


def summarize_images(estimator: Estimator, objects: SampleObjects) -> NDArray[Any]:
    """Return one record of IMAGE_SUMMARY_DTYPE.

    A class's range is that of the model that predicted it, so a promotion has no effect until that model has scored.
    """
    statistics = np.column_stack([get_column(objects, name) for name in IMAGE_STATISTICS])
    index_by_class: dict[tuple[int, str], int] = {}
    indices = [index_by_class.setdefault((row["model"], row["label"]), len(index_by_class)) for row in objects.rows]
    ranges = [estimator.get_ranges(model_id).get(label, _UNBOUNDED) for model_id, label in index_by_class]
    bounds = np.array(ranges, float).reshape(-1, *_UNBOUNDED.shape)[indices]
    summary = np.zeros(1, IMAGE_SUMMARY_DTYPE)
    summary["brightness"] = statistics[:, IMAGE_STATISTICS.index("brightness")].sum() / max(len(statistics), 1)
    summary["rejected"] = sum(row["verdict"] == "unknown" for row in objects.rows)
    summary["below"] = (statistics < bounds[:, 0]).sum(0)
    summary["above"] = (statistics > bounds[:, 1]).sum(0)
    return summary


def pack_audit_records(posterior: SamplePosterior) -> bytes | None:
    """Return a record for each of the sample's random draws that was answered or skipped, or None if there is none.

    An answered draw has cross-fitted probabilities. A skipped one has the answer -1 and its current probabilities.
    """
    if not posterior.draws:
        return None
    indices = list(posterior.draws)
    records = np.zeros(len(indices), _build_audit_dtype(posterior.probabilities.shape[1]))
    records["inclusion_probability"] = list(posterior.draws.values())
    records["answer"] = posterior.objects.answers[indices]
    records["verdict"] = posterior.objects.verdicts[indices]
    records["probabilities"] = posterior.probabilities[indices]
    records["probabilities"][records["answer"] >= 0] = posterior.held_out
    return records.tobytes()


def unpack_audit_records(blobs: Iterable[bytes], column_count: int) -> NDArray[Any]:
    return np.frombuffer(b"".join(blobs), _build_audit_dtype(column_count))


def _build_audit_dtype(column_count: int) -> np.dtype[Any]:
    """A stored format. `answer` and `verdict` are column indices."""
    return np.dtype(
        [
            ("inclusion_probability", "<f8"),
            ("answer", "<i4"),
            ("verdict", "<i4"),
            ("probabilities", "<f4", (column_count,)),
        ]
    )
