"""Summary and validation of what a source contains."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from planktosift.errors import InputError
from planktosift.io.filesystems.base import escape_invalid_bytes
from planktosift.io.loader import decode_crops
from planktosift.io.readers import read_sources
from planktosift.io.records import ReadReport


def check_readable(object_count: int, sources: Sequence[str], read_report: ReadReport) -> None:
    """Raise `InputError` if nothing could be read from `sources`. A sample with zero objects is a valid result."""
    if object_count or (read_report.samples and not read_report.skipped):
        return
    cause = "it holds no images, IFCB bins, EcoTaxa tables or FlowCam runs"
    if read_report.skipped:
        first_skipped = read_report.skipped[0]
        cause = f"{len(read_report.skipped):,} skipped, first {first_skipped.path}: {first_skipped.reason}"
    elif diagnostics := read_report.warnings + read_report.notes:
        cause += f"; {diagnostics[0].path}: {diagnostics[0].reason}"
    raise InputError(f"{escape_invalid_bytes(', '.join(sources[:3]))}: no readable image ({cause}).")


def check_labelled(read_report: ReadReport) -> None:
    """Raise `InputError` if the class directories are ambiguous, so that training never starts on guessed labels."""
    if read_report.label_errors:
        raise InputError("\n".join(f"{error.path}: {error.reason}" for error in read_report.label_errors[:3]))


def inspect_sources(
    sources: Sequence[str], read_report: ReadReport, samples: str | None = None, class_level: str = "auto"
) -> dict[str, Any]:
    """Return the JSON document of `planktosift inspect`. The parameters are those of `read_sources`.

    Every image is decoded, because only decoding detects a damaged file.
    """
    crops = read_sources(sources, read_report, samples, class_level)
    label_counts = Counter(crop.label for crop, _ in decode_crops(crops, read_report, len))
    read_report.warnings[:0] = read_report.label_errors
    return {
        "objects": label_counts.total(),
        "labels": dict(sorted((label, count) for label, count in label_counts.items() if label is not None)),
        "samples": [sample.to_dict() for sample in read_report.get_counted_samples()],
        "skipped": [diagnostic.to_dict() for diagnostic in read_report.skipped],
        "warnings": [diagnostic.to_dict() for diagnostic in read_report.get_all_warnings()],
        "notes": [diagnostic.to_dict() for diagnostic in read_report.notes],
    }
