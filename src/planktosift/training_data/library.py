"""Look up the library's labelled images by digest."""

from functools import lru_cache
from pathlib import Path

import pandas as pd

from planktosift.imaging.stored_image import encode_stored_image
from planktosift.io.image_store import open_memory_map
from planktosift.statistics.split import UNUSED_ROLE
from planktosift.workspace.layout import Workspace

LABEL_ISSUE_COLUMNS = ["id", "label", "suggestion", "probability", "digest"]


def read_library_table(workspace: Workspace) -> pd.DataFrame:
    """Return each image's id, label, role, sample, extent and packed row, indexed by digest. Empty before a split."""
    paths = workspace.images, workspace.index, workspace.roles
    if not all(path.exists() for path in paths):
        return pd.DataFrame(columns=["id", "label", "role", "sample", "extent", "row"])
    return _read_cached_table(workspace, *(path.stat().st_mtime_ns for path in paths))


@lru_cache(maxsize=1)
def _read_cached_table(workspace: Workspace, *modification_times: int) -> pd.DataFrame:
    """`modification_times` are only part of the cache key."""
    index = pd.read_parquet(workspace.index, columns=["digest", "sample"])
    table = pd.read_parquet(workspace.roles, columns=["id", "label", "digest", "role", "extent"])[: len(index)]
    table = table.assign(row=table.index, sample=index["sample"])
    # While the first stages run, the split can be older than the packed images.
    is_current = list(index.digest) == list(table.digest)
    table = table[(table.label != "") & is_current]
    table = table.sort_values("role", key=lambda roles: roles == UNUSED_ROLE)
    return table.drop_duplicates("digest").set_index("digest")


def render_library_png(workspace: Workspace, digest: str) -> bytes | None:
    """Return the preprocessed image `digest` as a PNG, or None if the library lacks it."""
    if digest not in (table := read_library_table(workspace)).index:
        return None
    return encode_stored_image(open_memory_map(workspace.images)[table.row[digest]].squeeze()).png


def get_label_issues_path(workspace: Workspace) -> Path:
    return workspace.reports / "doubted_labels.csv"
