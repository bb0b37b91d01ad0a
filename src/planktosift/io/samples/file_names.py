"""Samples that the file names of loose images identify, or suggest."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import date

from planktosift.io.records import Crop, Diagnostic
from planktosift.io.samples.groups import parse_capture_minute
from planktosift.io.samples.sample_keys import parse_time_from_name

MIN_NAME_GROUPS = 3
MIN_IMAGES_PER_NAME_GROUP = 10
MAX_NAME_GROUPS = 1000
# CytoClus exports MEASUREMENT_Cropped_With_Scalebar_N.png, and the measurement's name includes its start time.
_CYTOSENSE_NAME = re.compile(r"(.*\d{4}-\d\d-\d\d[-_ ]\d\d[hu]\d\d.*?)_(?:un)?cropped[_.]", re.IGNORECASE)
_COUNTER_SUFFIX = re.compile(r"(?<!\d)\d{1,7}\.\w+$")


def parse_measurement_name(path: str) -> str:
    """Return the name of the CytoSense measurement from which the image file `path` was exported, or ''."""
    filename = path.rpartition("/")[2]
    match = _CYTOSENSE_NAME.match(filename) if "cropped" in filename.lower() else None
    return match[1] if match else ""


class MixedDirectoryDetector:
    """Finds the directories that would count as one sample, although their file names suggest several."""

    def __init__(self) -> None:
        self._prefix_counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)

    def add_crop(self, crop: Crop) -> None:
        """Record `crop`, a loose image without a sample."""
        directory, _, filename = crop.id.rpartition("/")
        prefix = _COUNTER_SUFFIX.sub("", filename)
        prefix_counts = self._prefix_counts[crop.source, directory]
        if prefix in prefix_counts or len(prefix_counts) < MAX_NAME_GROUPS:
            prefix_counts[prefix] += 1

    def iter_warnings(self) -> Iterator[Diagnostic]:
        for (source, directory), prefix_counts in self._prefix_counts.items():
            if evidence := _describe_dates(prefix_counts) or _describe_prefixes(prefix_counts):
                reason = (
                    f"seems to hold several samples, and would count as one: its file names have {evidence}. "
                    "List the samples in a sample table, or give each its own folder"
                )
                yield Diagnostic(source, directory or source, reason)


def _describe_dates(prefix_counts: Counter[str]) -> str:
    """Describe the dates in the prefixes, unless they could all belong to one run that passes midnight."""
    dates = {date.fromisoformat(time[:10]) for prefix in prefix_counts if (time := parse_time_from_name(prefix))}
    return f"dates from {min(dates)} to {max(dates)}" if dates and (max(dates) - min(dates)).days > 1 else ""


def _describe_prefixes(prefix_counts: Counter[str]) -> str:
    """Describe the prefixes, if several are frequent. One with a time or without a letter may name a camera frame."""
    prefixes = [
        prefix
        for prefix, count in prefix_counts.items()
        if count >= MIN_IMAGES_PER_NAME_GROUP and re.search(r"[^\W\d_]{2}", prefix) and not parse_capture_minute(prefix)
    ]
    if len(prefixes) < MIN_NAME_GROUPS:
        return ""
    return f"{len(prefixes):,} prefixes, such as {prefixes[0]} and {prefixes[-1]}"
