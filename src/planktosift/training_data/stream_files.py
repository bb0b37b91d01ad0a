"""Expose a bounded subset of a source with millions of objects as a filesystem that any reader accepts."""

import hashlib
import os
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from planktosift.errors import PlanktosiftError
from planktosift.imaging.decoding import IMAGE_SUFFIXES
from planktosift.io.database import insert_rows
from planktosift.io.filesystems import ARCHIVE_TYPES, FileEntry, FileSystem, open_filesystem
from planktosift.io.filesystems.base import normalize_unicode
from planktosift.io.filesystems.bucket import S3FileSystem
from planktosift.io.filesystems.local import LocalFileSystem
from planktosift.io.filesystems.traversal import decode_name, walk_directory
from planktosift.io.json_files import read_json
from planktosift.io.readers import TABLE_SUFFIXES, ifcb
from planktosift.io.s3 import is_s3_url
from planktosift.io.temporary_database import create_temporary_database
from planktosift.workspace.layout import Workspace

# A file of these types holds many objects, independently of the other files in its directory.
_CONTAINER_SUFFIXES = frozenset({*ifcb.SUFFIXES, *ARCHIVE_TYPES, ".gz", ".bz2", ".xz"})
# The database is temporary, so its columns can follow the field names.
_FILE_COLUMNS = ", ".join(FileEntry._fields)


def compute_hash_rank(seed: int, name: str) -> int:
    """Return a pseudo-random rank that depends only on the arguments, so that a draw is stable as the stream grows."""
    return int.from_bytes(hashlib.blake2b(f"{seed} {name}".encode(), digest_size=7).digest())


def get_offline_reason(location: str) -> str | None:
    """Return why `location` is offline, or None. An empty directory is taken for an unmounted share."""
    if is_s3_url(location):
        try:
            S3FileSystem.resolve_url(location)
        except PlanktosiftError as error:
            return str(error)
    elif not os.access(location, os.R_OK):
        return f"{location}: no such folder. If it is on a share, mount it; else correct watch.sources."
    elif Path(location).is_dir() and not any(Path(location).iterdir()):
        return f"{location}: the folder is empty. If it is on a share or another disk, mount that."
    return None


def list_reconnected_sources(workspace: Workspace) -> list[str]:
    """Return the sources that were offline at the last draw and are now online."""
    offline_sources = read_json(workspace.stream_draw)["offline"] if workspace.stream_draw.exists() else []
    return [source for source in offline_sources if not get_offline_reason(workspace.resolve_location(source))]


class SourceListing:
    """An index of a source's files by unit: a directory, an IFCB bin or an archive. No file is opened to build it."""

    def __init__(self, location: str, seed: int) -> None:
        self.location = location
        self._connection = create_temporary_database(
            f"CREATE TABLE files (unit TEXT, rank, is_image, is_table, {_FILE_COLUMNS})"
        )
        self._is_single_file = not is_s3_url(location) and Path(location).is_file()
        self.filesystem = (
            S3FileSystem(location, build_index=False)
            if is_s3_url(location)
            else LocalFileSystem(location, Path(location), build_index=False)
        )

        def build_row(file: FileEntry) -> dict[str, object]:
            stem, suffix = posixpath.splitext(file.path)
            suffix = suffix.lower()
            return {
                "unit": stem if suffix in _CONTAINER_SUFFIXES else file.path[: file.path.rfind("/") + 1],
                "rank": compute_hash_rank(seed, file.path),
                "is_image": suffix in IMAGE_SUFFIXES,
                "is_table": suffix in TABLE_SUFFIXES,
                **file._asdict(),
            }

        insert_rows(self._connection, "files", map(build_row, () if self._is_single_file else self._iter_files()))
        self._connection.execute("CREATE INDEX by_unit ON files (unit, rank)")
        units = [row["unit"] for row in self._connection.execute("SELECT DISTINCT unit FROM files")]
        self.units = sorted(units, key=lambda unit: compute_hash_rank(seed, unit))

    def _iter_files(self) -> Iterator[FileEntry]:
        if isinstance(self.filesystem, S3FileSystem):
            yield from self.filesystem.list_objects()
            return
        encoded_root = os.fsencode(self.filesystem.root)
        entries = walk_directory(Path(self.location), lambda path, reason: None, follow_internal_links=False)
        for encoded_path, status in entries:
            path = normalize_unicode(decode_name(encoded_path))
            yield FileEntry(path, status.st_size, str(status.st_mtime_ns), encoded_root + encoded_path)

    def select_subset(self, unit_count: int, max_images: int) -> FileSystem:
        """Return the first `unit_count` units, with at most `max_images` image files, taken round-robin by unit."""
        if self._is_single_file:
            return open_filesystem(self.location)
        connection = self._connection
        units = self.units[:unit_count]
        connection.executescript(
            "DROP TABLE IF EXISTS selected; CREATE TABLE selected (unit TEXT PRIMARY KEY, is_ancestor)"
        )
        # A table in an ancestor directory describes the files below it.
        ancestors = {unit[: index + 1] for unit in units for index, char in enumerate(unit) if char == "/"} | {""}
        rows = [{"unit": unit, "is_ancestor": False} for unit in units]
        rows += [{"unit": unit, "is_ancestor": True} for unit in ancestors]
        insert_rows(connection, "selected", rows, "INSERT OR IGNORE")
        query = f"SELECT {_FILE_COLUMNS} FROM selected CROSS JOIN files USING (unit)"
        other_files = connection.execute(f"{query} WHERE is_table OR NOT (is_image OR is_ancestor)").fetchall()
        image_files = connection.execute(
            f"""{query} WHERE is_image AND NOT is_ancestor
            ORDER BY row_number() OVER (PARTITION BY unit ORDER BY rank), rank LIMIT ?""",
            [max_images],
        ).fetchall()
        return _SubsetFileSystem(self, [FileEntry(**row) for row in other_files + image_files])

    def find_file(self, path: str) -> FileEntry | None:
        self._connection.execute("CREATE INDEX IF NOT EXISTS by_path ON files (path)")
        row = self._connection.execute(f"SELECT {_FILE_COLUMNS} FROM files WHERE path = ?", [path]).fetchone()
        return row and FileEntry(**row)


class _SubsetFileSystem(FileSystem):
    """Lists only `files`, but can look up and open any file of `listing`."""

    def __init__(self, listing: SourceListing, files: list[FileEntry]) -> None:
        super().__init__(listing.location)
        self._listing = listing
        self.is_remote = listing.filesystem.is_remote
        self.root = listing.filesystem.root
        self._add_files(files)

    def _find_unlisted_file(self, path: str) -> FileEntry | None:
        return self._listing.find_file(path)

    def open(self, file: FileEntry) -> IO[bytes]:
        return self._listing.filesystem.open(file)

    def _read_chunks(self, file: FileEntry) -> Iterator[bytes]:
        return self._listing.filesystem._read_chunks(file)
