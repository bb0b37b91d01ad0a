"""Find the images that are too similar to belong to different splits."""

import re
from calendar import timegm
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

_DATETIME_PATTERN = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_]?(0[1-9]|1[0-2])[-_]?([0-3]\d)[-_T ]?([0-2]\d)[-_:.]?([0-5]\d)[-_:.]?([0-5]\d)"
)
# CytoClus writes the time as 16h16, or as 16u16 in Dutch.
_CYTOSENSE_TIME_PATTERN = re.compile(
    r"(?<!\d)((?:19|20)\d\d)-(0[1-9]|1[0-2])-([0-3]\d)[-_ ]([0-2]\d)[hu]([0-5]\d)(?:m?([0-5]\d))?"
)
# A Unix time from 2008 to 2039 in seconds, milliseconds or microseconds, with no adjacent letter or digit.
_UNIX_TIME_PATTERN = re.compile(r"(?<![^\W_])(1[2-9]\d{8}|2[01]\d{8})(?:\d{3}){0,2}(?![^\W_])")


def parse_capture_minute(path: str) -> str:
    """Return the minute in the filename as YYYYMMDDhhmm, or ''. A camera images one passing animal many times."""
    filename = path.rpartition("/")[2]
    if match := _find_datetime(filename):
        return "".join(match.groups()[:5])
    if match := _UNIX_TIME_PATTERN.search(filename):
        return datetime.fromtimestamp(int(match[1]), UTC).strftime("%Y%m%d%H%M")
    return ""


def parse_capture_time(path: str) -> float:
    """Return the time in the filename as Unix seconds, or NaN."""
    filename = path.rpartition("/")[2]
    if match := _find_datetime(filename):
        return float(timegm(tuple(map(int, match.groups("0")))))
    return float(match[1]) if (match := _UNIX_TIME_PATTERN.search(filename)) else np.nan


def _find_datetime(filename: str) -> re.Match[str] | None:
    return _DATETIME_PATTERN.search(filename) or _CYTOSENSE_TIME_PATTERN.search(filename)


def find_connected_groups(digests: Sequence[str], groups: Sequence[str]) -> NDArray[np.int64]:
    """Return each image's connected component, where equal `digests` or equal non-empty `groups` connect images."""
    from scipy.sparse import coo_array  # Slow to import.
    from scipy.sparse.csgraph import connected_components

    node_ids: dict[tuple[str, str], int] = {}
    image_nodes = [node_ids.setdefault(("pixels", digest), len(node_ids)) for digest in digests]
    group_nodes = [
        node_ids.setdefault(("group", group), len(node_ids)) if group else image_node
        for group, image_node in zip(groups, image_nodes, strict=True)
    ]
    graph = coo_array((np.ones(len(image_nodes)), (image_nodes, group_nodes)), shape=(len(node_ids), len(node_ids)))
    return connected_components(graph, directed=False)[1][image_nodes].astype(np.int64)
