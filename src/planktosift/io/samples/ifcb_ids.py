"""The names of IFCB bins and objects."""

import re
from contextlib import suppress
from datetime import UTC, datetime

BIN_PATTERN = r"(?:D(?P<new>\d{8}T\d{6})_IFCB\d+|IFCB\d+_(?P<old>\d{4}_\d{3}_\d{6}))"
"""Matches a bin name. Its timestamp is in the group `new` or `old`, according to the schema of the bin."""
OBJECT_ID_REGEX = re.compile(rf"(?P<bin>{BIN_PATTERN})_(?P<number>\d{{5,}})")
_BIN_REGEX = re.compile(rf"{BIN_PATTERN}(?!\d)")
_TIMESTAMP_FORMATS = {"old": "%Y_%j_%H%M%S", "new": "%Y%m%dT%H%M%S"}


def parse_bin_name(path: str) -> str:
    """Return the name of the bin with which the file name in `path` starts, or ''."""
    match = _BIN_REGEX.match(path.rpartition("/")[2])
    return match[0] if match else ""


def parse_bin_time(bin_name: str) -> datetime | None:
    """Return the UTC start time in `bin_name`, or None if that is not a valid bin name."""
    if match := _BIN_REGEX.fullmatch(bin_name):
        schema = "new" if match["new"] else "old"
        with suppress(ValueError):
            return datetime.strptime(match[schema], _TIMESTAMP_FORMATS[schema]).replace(tzinfo=UTC)
    return None
