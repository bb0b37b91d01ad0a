"""The filesystem of a local directory."""

import os
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from planktosift.errors import UnreadableError
from planktosift.io.filesystems.base import CHUNK_BYTES, FileEntry, FileSystem, normalize_unicode
from planktosift.io.filesystems.traversal import decode_name, walk_directory

# Without O_BINARY, Windows translates line endings.
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)


class LocalFileSystem(FileSystem):
    """The `stamp` of a file is its modification time in nanoseconds, and the `address` is its absolute path."""

    is_picklable = True

    def __init__(self, name: str, path: Path, build_index: bool = True) -> None:
        """Open the directory or single file `path`. Without `build_index`, a directory only reads given entries."""
        super().__init__(name)
        path = path.absolute()
        self._directory = path if path.is_dir() else path.parent
        self.root = self._directory.resolve().as_posix().rstrip("/") + "/"
        if not path.is_dir():
            filename = normalize_unicode(decode_name(os.fsencode(path.name)))
            self.named_file = _create_file_entry(filename, os.fsencode(path), path.stat())
            self._add_files([self.named_file])
        elif build_index:
            prefix = os.fsencode(path) + b"/"
            self._add_files(
                _create_file_entry(decode_name(relative_path), prefix + relative_path, stat)
                for relative_path, stat in walk_directory(path, self.skip_file)
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return _WorkerLocalFileSystem, (self.name,)

    def open(self, file: FileEntry) -> IO[bytes]:
        try:
            return open(file.address, "rb")  # noqa: PTH123
        except OSError as error:
            raise UnreadableError(error.strerror or str(error)) from error

    def _read_chunks(self, file: FileEntry) -> Iterator[bytes]:
        # A buffered stream would double the number of system calls for a small image.
        try:
            descriptor = os.open(file.address, _READ_FLAGS)
            try:
                while chunk := os.read(descriptor, min(file.size + 1, CHUNK_BYTES)):
                    yield chunk
                    if len(chunk) == file.size < CHUNK_BYTES:
                        break  # The read requested `size + 1` bytes, so this is the end of the file.
            finally:
                os.close(descriptor)
        except OSError as error:
            raise UnreadableError(error.strerror or str(error)) from error

    def _list_all_paths(self) -> Iterable[str]:
        if not self.named_file:
            return super()._list_all_paths()
        entries = walk_directory(self._directory, on_error=lambda path, reason: None)
        return (normalize_unicode(decode_name(relative_path)) for relative_path, _ in entries)

    def _find_unlisted_file(self, path: str) -> FileEntry | None:
        if not self.named_file:
            return None
        for candidate in (path, unicodedata.normalize("NFD", path)):
            address = os.fsencode(self._directory / candidate)
            if os.path.isfile(address):  # noqa: PTH113
                return _create_file_entry(path, address, os.stat(address))  # noqa: PTH116
        return None


class _WorkerLocalFileSystem(LocalFileSystem):
    """The unpickled copy in a worker process. It verifies each file, since on another host a path may be different."""

    def __init__(self, name: str) -> None:
        FileSystem.__init__(self, name)

    def open(self, file: FileEntry) -> IO[bytes]:
        _check_file_unchanged(file)
        return super().open(file)

    def _read_chunks(self, file: FileEntry) -> Iterator[bytes]:
        _check_file_unchanged(file)
        return super()._read_chunks(file)


def _check_file_unchanged(file: FileEntry) -> None:
    if _create_file_entry(file.path, file.address, os.stat(file.address)) != file:  # noqa: PTH116
        raise UnreadableError("not the file that was listed")


def _create_file_entry(path: str, address: bytes, stat: os.stat_result) -> FileEntry:
    return FileEntry(path, stat.st_size, str(stat.st_mtime_ns), address)
