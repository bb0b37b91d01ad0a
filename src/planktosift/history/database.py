"""Open history.db, the record of the stream. docs/databases.md describes its tables and columns."""

import sqlite3
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path

from planktosift.history.backup import restore_history
from planktosift.history.migrations import MIGRATIONS
from planktosift.io.database import open_database
from planktosift.workspace.layout import Workspace

# Large enough for the pages that one batch of objects modifies.
PAGE_CACHE_KILOBYTES = 2**16


@contextmanager
def open_history(workspace: Workspace) -> Generator[sqlite3.Connection]:
    """Open the workspace's history. If the file is missing, restore it from the backup or create it."""
    restore_history(workspace)
    with open_history_file(workspace.history) as connection:
        yield connection


@contextmanager
def open_history_file(path: Path) -> Generator[sqlite3.Connection]:
    """Open or create the history at `path`, migrated to the current schema."""
    with open_database(path, MIGRATIONS) as connection:
        connection.execute(f"PRAGMA cache_size = -{PAGE_CACHE_KILOBYTES}")
        yield connection
