"""The base class of zip and tar filesystems."""

import io
import struct
import threading
import weakref
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

from planktosift.errors import InputError, UnreadableError
from planktosift.io.filesystems.base import CHUNK_BYTES, FileEntry, FileSystem

# Images barely compress, and tables compress about tenfold. Only a decompression bomb exceeds both limits.
MAX_EXPANSION_RATIO = 200
MIN_EXPANSION_BUDGET_BYTES = 2**28


@dataclass
class _ExpansionBudget:
    remaining_bytes: int


class ArchiveFileSystem(FileSystem):
    """An archive that is read without extraction. The `stamp` of a member is the CRC-32 of its content."""

    FORMAT_NAME: str

    def __init__(self, name: str, parent: FileSystem, file: FileEntry, build_index: bool = True) -> None:
        """Open the archive `file` of `parent`. Without `build_index`, it lists nothing and only reads given entries."""
        super().__init__(name)
        self._lock = threading.Lock()
        self._parent = parent
        self._file = file
        self._set_stream(parent.open(file))
        # Each worker process would need a complete copy of a remote or nested archive.
        self.is_picklable = parent.is_picklable and not (parent.is_remote or isinstance(parent, ArchiveFileSystem))
        # Nested archives share the budget of the outermost one, or nesting would multiply it.
        self._budget: _ExpansionBudget = (
            parent._budget
            if isinstance(parent, ArchiveFileSystem)
            else _ExpansionBudget(max(MIN_EXPANSION_BUDGET_BYTES, MAX_EXPANSION_RATIO * self._size))
        )
        try:
            self._add_files(self._list_members() if build_index else ())
        except (struct.error, ValueError, IndexError, OverflowError) as error:
            raise UnreadableError(
                f"{self.name}: not a {self.FORMAT_NAME}, or an incomplete one. Copy or download it again."
            ) from error

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name, self._parent, self._file, False)

    def compute_checksum(self, file: FileEntry) -> str:
        return file.stamp

    def _set_stream(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._size = stream.seek(0, io.SEEK_END)
        weakref.finalize(self, stream.close)

    def _consume_budget(self, uncompressed_bytes: int) -> None:
        self._budget.remaining_bytes -= uncompressed_bytes
        if self._budget.remaining_bytes < 0:
            raise InputError(
                f"{self.name}: would unpack to over {MAX_EXPANSION_RATIO} times its size, as a zip bomb does. "
                "If you trust it, unpack it and give the folder."
            )

    def _read_range(self, offset: int, length: int) -> bytes:
        with self._lock:
            self._stream.seek(offset)
            return self._stream.read(min(length, self._size))

    def _read_range_chunks(self, offset: int, length: int) -> Iterator[bytes]:
        end = min(offset + length, self._size)
        return (self._read_range(start, min(CHUNK_BYTES, end - start)) for start in range(offset, end, CHUNK_BYTES))

    @abstractmethod
    def _list_members(self) -> Iterator[FileEntry]:
        """Yield the regular files of the archive. Raise `ValueError` if it is damaged."""
