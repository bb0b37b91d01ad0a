"""The copy of the history that DVC tracks. Counts cannot be recomputed once their images are archived.

Each backup first appends a random marker to the history. A history that lacks the backup's last marker is empty, is
older, or comes from another computer, and never overwrites the backup.
"""

import logging
import shutil
import sqlite3
import uuid
from collections.abc import Generator
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock

from planktosift.errors import StorageError
from planktosift.io.atomic import write_atomically
from planktosift.io.database import BUSY_TIMEOUT_SECONDS
from planktosift.workspace.layout import Workspace

logger = logging.getLogger(__name__)

BACKUP_DIRECTORY = "data/history"
_SQLITE_HEADER_BYTES = 100


def get_backup_path(workspace: Workspace) -> Path:
    return workspace.root / BACKUP_DIRECTORY / "history.db"


def get_backup_models_directory(workspace: Workspace) -> Path:
    """Return the directory with a subdirectory, named by digest, for each model in the backup."""
    return workspace.root / BACKUP_DIRECTORY / "models"


def restore_history(workspace: Workspace) -> None:
    """Copy the backup from `dvc pull` into a workspace that has no history. Call this before opening the history."""
    backup_path = get_backup_path(workspace)
    if workspace.history.exists() or not backup_path.exists():
        return
    workspace.history.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(workspace.history.with_name("restoring.lock")):
        if not workspace.history.exists():
            with write_atomically(workspace.history) as temporary_path:
                shutil.copyfile(backup_path, temporary_path)
            logger.info("Restored history/history.db from %s.", BACKUP_DIRECTORY)


def back_up_history(workspace: Workspace) -> None:
    """Copy the history to the backup, unless it is unmodified or does not descend from the backup."""
    restore_history(workspace)
    history_path = workspace.history
    if not history_path.exists():
        return
    backup_path = get_backup_path(workspace)
    stamp_path = workspace.root / ".planktosift/backed_up"
    last_markers = read_backup_markers(backup_path)[-1:]
    if stamp_path.exists() and stamp_path.read_text() == f"{last_markers} {_compute_stamp(history_path)}":
        return
    if last_markers and last_markers[0] not in read_backup_markers(history_path):
        logger.warning(
            "history/history.db was not backed up, as the copy in %s holds counts that it may lack. To go on from that "
            "copy, move history/history.db away. To back up this one instead, delete %s/history.db.",
            BACKUP_DIRECTORY,
            BACKUP_DIRECTORY,
        )
        return
    marker = uuid.uuid4().hex
    with _connect_without_migrating(history_path) as connection:
        connection.execute("CREATE TABLE IF NOT EXISTS backups (mark TEXT)")
        connection.execute("INSERT INTO backups (mark) VALUES (?)", [marker])
    stamp = _compute_stamp(history_path)
    with _connect_without_migrating(history_path) as connection, write_atomically(backup_path) as temporary_path:
        connection.execute("VACUUM INTO ?", [str(temporary_path)])
    with write_atomically(stamp_path) as temporary_path:
        temporary_path.write_text(f"{[marker]} {stamp}")


def read_backup_markers(path: Path) -> list[str]:
    """Return the markers in the history at `path`, oldest first."""
    return _read_column(path, "backups", "mark")


def read_model_digests(path: Path) -> list[str]:
    """Return the digests of the models in the history at `path`."""
    return _read_column(path, "models", "digest")


def _read_column(path: Path, table: str, column: str) -> list[str]:
    if not path.exists():
        return []
    with _connect_without_migrating(path) as connection:
        if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table]).fetchone():
            return []
        return [value for (value,) in connection.execute(f"SELECT {column} FROM {table} ORDER BY rowid")]


@contextmanager
def _connect_without_migrating(path: Path) -> Generator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None)) as connection:
            yield connection
    except sqlite3.DatabaseError as error:
        raise StorageError(f"{path}: {error}.") from error


def _compute_stamp(path: Path) -> str:
    """Identify the file's state. The header has SQLite's change counter, which separates writes of equal mtime."""
    with path.open("rb") as stream:
        header = stream.read(_SQLITE_HEADER_BYTES).hex()
    stat_results = [file.stat() for file in sorted(path.parent.glob(f"{path.name}*"))]
    return f"{header} {[(stat_result.st_size, stat_result.st_mtime_ns) for stat_result in stat_results]}"
