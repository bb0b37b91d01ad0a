"""SQLite helpers: multi-process access, transactions, bulk inserts and schema migration."""

import logging
import sqlite3
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from planktosift.errors import StorageError, WorkspaceError

logger = logging.getLogger(__name__)

BUSY_TIMEOUT_SECONDS = 600

type Columns = dict[str, Sequence[Any]]
type InsertVerb = Literal["INSERT", "REPLACE", "INSERT OR IGNORE"]
type Migration = str | Callable[[sqlite3.Connection], None]
"""An SQL script or a function that upgrades a database by one format. A released migration never changes."""


@contextmanager
def open_database(path: Path, migrations: Sequence[Migration]) -> Generator[sqlite3.Connection]:
    """Open or create the database at `path`, and apply the pending `migrations`.

    `migrations[0]` creates format 1 in an empty file. Make changes inside `begin_transaction`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None)) as connection:
            connection.row_factory = sqlite3.Row
            if _get_format_version(connection) != len(migrations):
                _apply_migrations(connection, path, migrations)
            yield connection
    except sqlite3.DatabaseError as error:
        raise StorageError(f"{path}: {error}.") from error


@contextmanager
def begin_transaction(connection: sqlite3.Connection) -> Generator[None]:
    """Wait for other writers, then run the block in one transaction, which is committed when the block succeeds."""
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield


def insert_rows(
    connection: sqlite3.Connection, table: str, rows: Iterable[Mapping[str, Any]], verb: InsertVerb = "INSERT"
) -> None:
    """Insert `rows`, which all have the same column names as keys, into `table`."""
    rows = iter(rows)
    if first_row := next(rows, None):
        placeholders = ", ".join(f":{column}" for column in first_row)
        statement = f"{verb} INTO {table} ({', '.join(first_row)}) VALUES ({placeholders})"
        connection.executemany(statement, chain([first_row], rows))


def insert_columns(connection: sqlite3.Connection, table: str, columns: Columns, verb: InsertVerb = "INSERT") -> None:
    """Insert equally long `columns` into `table`. Binding by name, as `insert_rows` does, takes three times as long."""
    placeholders = ", ".join("?" * len(columns))
    statement = f"{verb} INTO {table} ({', '.join(columns)}) VALUES ({placeholders})"
    connection.executemany(statement, zip(*columns.values(), strict=True))


def transpose_rows(row_type: Any, rows: Sequence[tuple[Any, ...]]) -> Columns:
    """Convert `rows` of the named tuple class `row_type` to columns, keyed by field name."""
    if not rows:
        return dict.fromkeys(row_type._fields, ())
    return dict(zip(row_type._fields, zip(*rows, strict=True), strict=True))


def execute_script(connection: sqlite3.Connection, script: str) -> None:
    """Execute the statements of `script` in the open transaction, which `executescript` would commit."""
    statement = ""
    for fragment in script.split(";"):
        statement += f"{fragment};"
        if sqlite3.complete_statement(statement):
            connection.execute(statement)
            statement = ""


def _get_format_version(connection: sqlite3.Connection) -> int:
    return connection.execute("PRAGMA user_version").fetchone()[0]


def _apply_migrations(connection: sqlite3.Connection, path: Path, migrations: Sequence[Migration]) -> None:
    """Apply the pending `migrations` atomically, and only once even if several processes open `path` together."""
    latest_version = len(migrations)
    with begin_transaction(connection):
        version = _get_format_version(connection)
        if version > latest_version:
            raise WorkspaceError(f"{path}: this file is in format {version}. Upgrade Planktosift.")
        for migration in migrations[version:]:
            if isinstance(migration, str):
                execute_script(connection, migration)
            else:
                migration(connection)
        connection.execute(f"PRAGMA user_version = {latest_version}")
    if 0 < version < latest_version:
        logger.info("Upgraded %s/%s from format %d to %d.", path.parent.name, path.name, version, latest_version)
