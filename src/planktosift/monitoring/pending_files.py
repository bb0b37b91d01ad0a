"""Present the selected files of a watched source as a file system that any reader accepts."""

import os
import posixpath
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any

from planktosift.history.files import (
    FileRecord,
    FileSelection,
    find_file_record,
    get_directory_prefix,
    get_file_revision,
    get_prefix_revision,
)
from planktosift.io.filesystems import FileEntry, FileSystem
from planktosift.io.filesystems.bucket import S3FileSystem
from planktosift.io.filesystems.local import LocalFileSystem
from planktosift.io.readers.images import ImageFile
from planktosift.io.records import Crop
from planktosift.io.s3 import is_s3_url
from planktosift.workspace.layout import Workspace


class PendingFiles(FileSystem):
    """List the files of `selection`, and read them through `backend`.

    A table describes the images in and below its directory, so the tables above the selected files are selected too.
    """

    def __init__(self, selection: FileSelection, backend: FileSystem) -> None:
        super().__init__(selection.source)
        self.is_remote = backend.is_remote
        self.is_picklable = backend.is_picklable
        self.root = backend.root
        self._connection = selection.connection
        self._backend = backend
        self._address_prefix = b"" if backend.is_remote else os.fsencode(backend.root)
        self._get_prefix_revision = lru_cache(maxsize=16)(partial(get_prefix_revision, self._connection, self.name))
        if not selection.is_empty():
            selection.add_tables_above_files()
        self._add_files(map(self._make_entry, selection.iter_files()))

    def get_revision(self, crop: Crop) -> int:
        """Return the highest revision of the files that the crop's pixels come from, or 0 for a deleted image."""
        if isinstance(crop.original, ImageFile) and crop.original.filesystem is self:
            return get_file_revision(self._connection, self.name, crop.original.path)
        path = crop.container_path
        is_bin_or_archive = crop.source != self.name or path.lower().endswith(".adc")
        prefix = posixpath.splitext(path)[0] if is_bin_or_archive else get_directory_prefix(path)
        return self._get_prefix_revision(prefix)

    def fetch_bytes(self, file: FileEntry) -> bytes:
        return self._backend.fetch_bytes(file)

    def open(self, file: FileEntry) -> IO[bytes]:
        return self._backend.open(file)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return self._backend.__reduce__()

    def _read_chunks(self, file: FileEntry) -> Iterator[bytes]:
        return self._backend._read_chunks(file)

    def _find_unlisted_file(self, path: str) -> FileEntry | None:
        """Look up any scanned file. Deleted files match too, because their objects may have been counted."""
        record = find_file_record(self._connection, self.name, path)
        return self._make_entry(record) if record else None

    def _make_entry(self, record: FileRecord) -> FileEntry:
        return FileEntry(record.path, record.size, record.stamp, self._address_prefix + record.address)


def open_source_filesystem(workspace: Workspace, source: str) -> FileSystem:
    """Open `source` for reading by address, without listing it."""
    if is_s3_url(source):
        return S3FileSystem(source, build_index=False)
    return LocalFileSystem(source, Path(workspace.resolve_location(source)), build_index=False)
