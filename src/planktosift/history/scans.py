"""Compare a listing of a source with the tables `files`, `folders` and `scans`, and update them.

`files.gone` is 0 for a file that exists, 1 for one that was deleted, and 2 for one that is being rewritten.
"""

import sqlite3
import time
from collections.abc import Iterable
from itertools import batched
from typing import NamedTuple

from planktosift.imaging.decoding import IMAGE_SUFFIXES
from planktosift.io.readers import TABLE_SUFFIXES

_STAGING_BATCH_SIZE = 4096
# In the order of the fields of ScannedFile.
_STAGED_COLUMNS = "path, size, stamp, address, folder, changed, in_changed_folder"
_IS_MODIFIED = """NOT EXISTS (SELECT 1 FROM files
    WHERE watched = ?1 AND path = staged.path AND size = staged.size AND stamp = staged.stamp
    AND (NOT staged.in_changed_folder OR coalesce(changed, staged.changed) = staged.changed))"""
_MARK_DELETED = "UPDATE files SET gone = 1 WHERE watched = ? AND gone != 1 AND path NOT IN (SELECT path FROM staged)"


class ScannedFile(NamedTuple):
    path: str
    size: int
    stamp: str
    address: bytes
    """The path as the file system encodes it, relative to the source."""
    directory: bytes = b""
    changed_at: float = 0
    """The later of mtime and ctime, in seconds since the epoch."""
    in_changed_directory: bool = False
    """Only then can another file have replaced it with equal name, size and mtime. Elsewhere, a new `changed_at`
    comes from a chmod or a backup."""


class DirectoryRecord(NamedTuple):
    address: bytes
    parent: bytes | None
    mtime_ns: int | None
    """None makes the next scan list the directory again."""


class ScanRecord(NamedTuple):
    full_scan_at: float
    key_count: int
    last_key: str


class ScanStore:
    """One scan of one source. It stages the listing in a temporary table, so a connection has one scan at a time."""

    def __init__(self, connection: sqlite3.Connection, source: str) -> None:
        self._connection = connection
        self._source = source
        connection.execute("DROP TABLE IF EXISTS temp.staged")
        connection.execute(f"CREATE TEMP TABLE staged ({_STAGED_COLUMNS}, PRIMARY KEY (path))")

    def get_last_scan(self) -> ScanRecord | None:
        query = "SELECT whole_at, keys, last_key FROM scans WHERE watched = ?"
        row = self._connection.execute(query, [self._source]).fetchone()
        return row and ScanRecord(*row)

    def list_directories(self) -> list[DirectoryRecord]:
        query = "SELECT address, parent, stamp FROM folders WHERE watched = ?"
        return list(map(DirectoryRecord._make, self._connection.execute(query, [self._source])))

    def list_recent_addresses(self, *, live_after: float, latest_count: int) -> list[bytes]:
        """Return the `latest_count` latest files, and those marked as liable to grow in place after `live_after`."""
        query = """SELECT address FROM files WHERE watched = ?1 AND live AND live > ?2
            UNION SELECT address FROM (SELECT address FROM files WHERE +watched = ?1 ORDER BY turn DESC LIMIT ?3)"""
        return [address for (address,) in self._connection.execute(query, (self._source, live_after, latest_count))]

    def stage_files(self, files: Iterable[ScannedFile]) -> None:
        """Add `files` to the listing. Call this outside a transaction: it takes no write lock on the history."""
        statement = f"INSERT OR IGNORE INTO staged ({_STAGED_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)"
        with self._connection:
            self._connection.execute("BEGIN")
            for batch in batched(files, _STAGING_BATCH_SIZE, strict=False):
                self._connection.executemany(statement, batch)

    def list_modified_files(self, *, changed_after: float) -> list[ScannedFile]:
        """Return the staged files that differ from their stored rows and have `changed_at` > `changed_after`."""
        query = f"SELECT {_STAGED_COLUMNS} FROM staged WHERE changed > ?2 AND {_IS_MODIFIED}"
        return list(map(ScannedFile._make, self._connection.execute(query, (self._source, changed_after))))

    def summarize_staged_keys(self) -> tuple[int, str]:
        """Return the count of staged files and the greatest address, which is "" if there are none."""
        key_count, last_key = self._connection.execute("SELECT count(*), max(address) FROM staged").fetchone()
        return key_count, (last_key or b"").decode()

    def mark_deleted_in_source(self) -> None:
        """Mark every stored file that is not staged as deleted."""
        self._connection.execute(_MARK_DELETED, [self._source])

    def mark_deleted_in_directories(self, directories: Iterable[bytes]) -> None:
        """Mark the stored files directly in `directories` that are not staged as deleted."""
        self._connection.executemany(
            f"{_MARK_DELETED} AND folder = ?", ((self._source, directory) for directory in directories)
        )

    def defer_incomplete_files(self, paths: Iterable[str]) -> None:
        """Unstage files that are still being written. Call this after `mark_deleted_in_directories`."""
        for path in paths:
            statement = "UPDATE files SET gone = 2 WHERE watched = ? AND path = ? AND NOT gone"
            self._connection.execute(statement, (self._source, path))
            self._connection.execute("DELETE FROM staged WHERE path = ?", [path])

    def delete_directories(self, addresses: Iterable[bytes]) -> None:
        statement = "DELETE FROM folders WHERE watched = ? AND address = ?"
        self._connection.executemany(statement, ((self._source, address) for address in addresses))

    def save_directories(self, directories: Iterable[DirectoryRecord]) -> None:
        self._connection.executemany(
            "REPLACE INTO folders (watched, address, parent, stamp) VALUES (?, ?, ?, ?)",
            ((self._source, directory.address, directory.parent, directory.mtime_ns) for directory in directories),
        )

    def save_staged_files(self, *, is_full_scan: bool) -> None:
        """Give each new or modified staged file a new revision, and mark the unmodified ones as existing."""
        is_table = _build_suffix_condition(TABLE_SUFFIXES)
        is_image = _build_suffix_condition(IMAGE_SUFFIXES)
        self._connection.execute(
            f"""REPLACE INTO files (watched, path, size, stamp, address, folder, changed, is_table, live)
            SELECT ?1, path, size, stamp, address, folder, changed, {is_table}, iif({is_image}, 0, changed)
            FROM staged WHERE {_IS_MODIFIED} ORDER BY path""",
            [self._source],
        )
        self._connection.execute(
            """UPDATE files SET gone = 0 WHERE turn IN (
                SELECT turn FROM staged CROSS JOIN files USING (path) WHERE watched = ? AND gone)""",
            [self._source],
        )
        if is_full_scan:
            statement = "REPLACE INTO scans (watched, whole_at, keys, last_key) VALUES (?, ?, 0, '')"
            self._connection.execute(statement, (self._source, time.time()))

    def save_listing_position(self, key_count: int, last_key: str) -> None:
        """Store the size of an S3 prefix, and the key after which the next incremental listing starts."""
        statement = "UPDATE scans SET keys = ?, last_key = ? WHERE watched = ?"
        self._connection.execute(statement, (key_count, last_key, self._source))


def _build_suffix_condition(suffixes: Iterable[str]) -> str:
    return " OR ".join(f"path LIKE '%{suffix}'" for suffix in suffixes)
