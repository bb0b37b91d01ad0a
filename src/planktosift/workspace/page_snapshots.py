"""Immutable copies of HTML reports, so that the link of a flow run keeps showing that run's report."""

import re
import shutil
import time
from pathlib import Path

from planktosift.io.atomic import write_atomically
from planktosift.io.image_store import compute_file_digest
from planktosift.workspace.layout import Workspace

# Equal to the retention of Prefect's flow runs.
RETENTION_DAYS = 30


def save_page_snapshot(workspace: Workspace, page: Path) -> str:
    """Copy `page`, delete expired snapshots, and return the key of the copy."""
    key = compute_file_digest(page)[:32]
    directory = _get_snapshot_directory(workspace)
    with write_atomically(directory / f"{key}.html") as temporary_path:
        shutil.copyfile(page, temporary_path)
    expiry_time = time.time() - (RETENTION_DAYS + 1) * 86_400
    for snapshot in directory.iterdir():
        if snapshot.stat().st_mtime < expiry_time:
            snapshot.unlink()
    return key


def find_page_snapshot(workspace: Workspace, key: str) -> Path | None:
    snapshot = _get_snapshot_directory(workspace) / f"{key}.html"
    return snapshot if re.fullmatch("[0-9a-f]{32}", key) and snapshot.exists() else None


def _get_snapshot_directory(workspace: Workspace) -> Path:
    return workspace.root / ".planktosift/pages"
