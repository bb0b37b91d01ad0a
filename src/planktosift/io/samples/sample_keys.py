"""Infer an object's sample from its location, with a rank for the reliability of that inference."""

import posixpath
import re
from contextlib import suppress
from datetime import date, datetime
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from planktosift.io.records import Crop
from planktosift.io.samples.groups import parse_capture_minute
from planktosift.io.samples.ifcb_ids import BIN_PATTERN, parse_bin_time

_DATE_REGEX = re.compile(r"(?<!\d)((?:19|20)\d\d)[-_/]?(\d\d)[-_/]?(\d\d)(?!\d)")
_SORTED_DIRECTORY_REGEX = re.compile(r"(.*/)?(taxon|junk|unknown)/[^/]+")
_SUFFIX_REGEX = re.compile(r"(\.tar)?\.\w+$")


class KeyRank(IntEnum):
    """The reliability of a sample key, in ascending order. The history stores these values."""

    SORTED = -1
    """A directory written by `export folders`, whose name is a class."""
    DIRECTORY = 0
    DATED = 1
    """A directory with a date in its name."""
    DECLARED = 2
    """A sample named by an instrument's table or file names, or by a sample table."""
    BIN = 3
    """An IFCB bin, whose name is the same in every source."""


class SampleKey(NamedTuple):
    name: str
    rank: KeyRank


def infer_sample_key(crop: Crop, source: str, *, is_declared: bool) -> SampleKey:
    """Return the key of the sample that the location of `crop` in `source` implies.

    `is_declared` is whether a sample table lists `crop.sample`. An archive is treated as if extracted in place.
    """
    if crop.sample and re.fullmatch(BIN_PATTERN, crop.sample):
        return SampleKey(crop.sample, KeyRank.BIN)
    if crop.sample and (crop.original or is_declared):
        return SampleKey(crop.sample, KeyRank.DECLARED)
    directory = crop.sample or (crop.original.path if crop.original else crop.id).rpartition("/")[0]
    part = crop.source.removeprefix(source).lstrip("/")
    # The images beside an unarchived EcoTaxa table have paths relative to the source, not to `part`.
    is_beside_table = (
        crop.ecotaxa and part == crop.container_path and crop.original and directory == posixpath.dirname(part)
    )
    return _infer_directory_key(source, "" if is_beside_table else part, directory)


@lru_cache(maxsize=16)
def _infer_directory_key(source: str, archive_path: str, directory: str) -> SampleKey:
    """Return the key of `directory`, which is inside the archive at `archive_path` unless that is empty."""
    name = directory
    if archive_path and directory:
        name = posixpath.join(posixpath.dirname(archive_path), directory)
    elif archive_path:
        name = _SUFFIX_REGEX.sub("", archive_path)
    name = name or _SUFFIX_REGEX.sub("", posixpath.basename(source.rstrip("/"))) or "."
    if _SORTED_DIRECTORY_REGEX.fullmatch(name):
        return SampleKey(name, KeyRank.SORTED)
    is_dated = any(match.end() > name.rfind("/") for match in _DATE_REGEX.finditer(name)) or parse_capture_minute(name)
    return SampleKey(name, KeyRank.DATED if is_dated else KeyRank.DIRECTORY)


def parse_time_from_name(name: str) -> str | None:
    """Return the date, or date and time, in a sample's name, in ISO 8601."""
    if start_time := parse_bin_time(name):
        return start_time.isoformat()
    with suppress(ValueError):
        if minute := parse_capture_minute(name):
            return datetime.strptime(minute, "%Y%m%d%H%M").isoformat()
        if match := _DATE_REGEX.search(name):
            return date(*map(int, match.groups())).isoformat()
    return None
