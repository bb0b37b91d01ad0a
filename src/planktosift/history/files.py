"""Look up the scanned files of a source, and select those that a run reads."""

import sqlite3
import time
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from planktosift.history.occurrences import OccurrenceKey
from planktosift.history.progress import RevisionRange
from planktosift.io.samples.sample_keys import KeyRank

_MAX_CHARACTER = chr(0x10FFFF)
_SELECT_EXISTING_FILES = "INSERT OR IGNORE INTO selected SELECT path FROM files WHERE NOT gone AND"
_MISSING_OCCURRENCES = """
    SELECT old.source, old.holder, old.part, old.id, old.object, old.sample, rank, objects.length,
        old.turn < files.turn AS is_file_modified,
        (SELECT new.object FROM sightings AS new WHERE (new.source, new.holder, new.part, new.id)
            = (old.source, old.holder, old.part, old.id) AND new.run = :run) AS successor
    FROM selected CROSS JOIN sightings AS old ON old.source = :source AND old.holder = selected.path
    JOIN files ON files.watched = :source AND files.path = old.holder
    JOIN samples ON samples.number = old.sample JOIN objects USING (object)
    WHERE old.present AND old.run != :run"""


class FileRecord(NamedTuple):
    path: str
    size: int
    stamp: str
    address: bytes
    """The path as the file system encodes it, relative to the source."""


class MissingOccurrence(NamedTuple):
    """An occurrence that a run did not find when it read the occurrence's file again."""

    key: OccurrenceKey
    sample_id: int
    sample_rank: int
    length: float | None
    """The object's length in pixels."""
    is_file_modified: bool
    successor_id: int | None
    """The object that the run found at the same location, if any."""


class FileSelection:
    """The files of one source that a run reads, initially none.

    The paths are in a temporary table, so a connection has one selection at a time.
    """

    def __init__(self, connection: sqlite3.Connection, source: str) -> None:
        self.connection = connection
        self.source = source
        connection.execute("CREATE TEMP TABLE IF NOT EXISTS selected (path TEXT PRIMARY KEY) WITHOUT ROWID")
        connection.execute("DELETE FROM selected")

    def add_paths(self, paths: Iterable[str]) -> None:
        self.connection.executemany("INSERT OR IGNORE INTO selected VALUES (?)", ([path] for path in paths))

    def add_revisions(self, revisions: RevisionRange) -> None:
        statement = f"{_SELECT_EXISTING_FILES} turn > ? AND turn <= ? AND +watched = ?"
        self.connection.execute(statement, (revisions.after, revisions.last, self.source))

    def add_files_below_tables(self) -> None:
        """Select every file in or below the directory of a selected table."""
        query = "SELECT path FROM selected CROSS JOIN files USING (path) WHERE watched = ? AND is_table"
        directories = {get_directory_prefix(path) for (path,) in self.connection.execute(query, [self.source])}
        for directory in directories:
            statement = f"{_SELECT_EXISTING_FILES} watched = ? AND path > ? AND path < ?"
            self.connection.execute(statement, (self.source, *_get_prefix_bounds(directory)))

    def add_tables_above_files(self) -> None:
        """Select every table that has a selected file in or below its directory."""
        query = "SELECT path FROM files WHERE watched = ? AND is_table AND NOT gone"
        for (path,) in self.connection.execute(query, [self.source]).fetchall():
            bounds = _get_prefix_bounds(get_directory_prefix(path))
            if self.connection.execute("SELECT 1 FROM selected WHERE path > ? AND path < ?", bounds).fetchone():
                self.add_paths([path])

    def add_failed_files(self) -> None:
        """Select the files that an earlier run failed to read, under any model."""
        self.connection.execute(
            f"{_SELECT_EXISTING_FILES} watched = ?1 AND path IN (SELECT path FROM skipped WHERE watched = ?1)",
            [self.source],
        )

    def add_files_without_declared_sample(self) -> None:
        self.connection.execute(
            """INSERT OR IGNORE INTO selected SELECT holder FROM samples CROSS JOIN sightings ON sample = number
            WHERE samples.source = ?1 AND sightings.source = ?1 AND rank < ?2 AND present""",
            (self.source, KeyRank.DECLARED),
        )

    def is_empty(self) -> bool:
        return self.connection.execute("SELECT 1 FROM selected LIMIT 1").fetchone() is None

    def iter_files(self) -> Iterator[FileRecord]:
        query = "SELECT path, size, stamp, address FROM selected CROSS JOIN files USING (path) WHERE watched = ?"
        return map(FileRecord._make, self.connection.execute(query, [self.source]))

    def list_missing_occurrences(self, run_id: int) -> list[MissingOccurrence]:
        """Return the present occurrences in the selected files that run `run_id` did not record."""
        return [
            MissingOccurrence(
                key=OccurrenceKey(row["source"], row["holder"], row["part"], row["id"], row["object"]),
                sample_id=row["sample"],
                sample_rank=row["rank"],
                length=row["length"],
                is_file_modified=bool(row["is_file_modified"]),
                successor_id=row["successor"],
            )
            for row in self.connection.execute(_MISSING_OCCURRENCES, {"source": self.source, "run": run_id})
        ]


def find_file_record(connection: sqlite3.Connection, source: str, path: str) -> FileRecord | None:
    """Return the record of `path`, even if the file was deleted."""
    query = "SELECT path, size, stamp, address FROM files WHERE watched = ? AND path = ?"
    row = connection.execute(query, (source, path)).fetchone()
    return row and FileRecord(*row)


def get_file_revision(connection: sqlite3.Connection, source: str, path: str) -> int:
    """Return the revision of `path`, or 0 if the file was deleted."""
    query = "SELECT turn FROM files WHERE watched = ? AND path = ? AND gone != 1"
    row = connection.execute(query, (source, path)).fetchone()
    return row["turn"] if row else 0


def get_prefix_revision(connection: sqlite3.Connection, source: str, prefix: str) -> int:
    """Return the highest revision among the files whose paths extend `prefix`."""
    query = "SELECT max(turn) FROM files WHERE watched = ? AND path > ? AND path < ?"
    return connection.execute(query, (source, *_get_prefix_bounds(prefix))).fetchone()[0]


def save_failed_files(connection: sqlite3.Connection, model_id: int, source: str, paths: Collection[str]) -> None:
    """Store `paths` for a retry, and mark them as liable to grow in place, so that scans check them."""
    connection.executemany(
        "REPLACE INTO skipped (model, watched, path) VALUES (?, ?, ?)", ((model_id, source, path) for path in paths)
    )
    connection.executemany(
        "UPDATE files SET live = ? WHERE watched = ? AND path = ? AND NOT live",
        ((time.time(), source, path) for path in paths),
    )


def clear_failed_files(connection: sqlite3.Connection, source: str) -> None:
    connection.execute("DELETE FROM skipped WHERE watched = ?", [source])


def get_directory_prefix(path: str) -> str:
    """Return the directory of `path` with its trailing slash, or "" for a file at the top level."""
    return path[: path.rfind("/") + 1]


def _get_prefix_bounds(prefix: str) -> tuple[str, str]:
    return prefix, prefix + _MAX_CHARACTER
