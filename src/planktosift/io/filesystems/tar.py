"""The filesystem of a tar. A compressed tar is not seekable, so it is first decompressed to one temporary file."""

import bz2
import gzip
import lzma
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from planktosift.io.filesystems.archive import ArchiveFileSystem
from planktosift.io.filesystems.base import CHUNK_BYTES, FileEntry, compute_crc32, escape_invalid_bytes

DECOMPRESSORS_BY_MAGIC: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


def is_tar(head: bytes) -> bool:
    """Return whether `head` starts a tar, or a compressed stream that may contain one."""
    return _has_tar_magic(head) or head.startswith(tuple(DECOMPRESSORS_BY_MAGIC))


def _has_tar_magic(head: bytes) -> bool:
    return head[257:262] == b"ustar"


class TarFileSystem(ArchiveFileSystem):
    """The `address` of a member is the offset of its data, in decimal."""

    FORMAT_NAME = "tar"

    def _list_members(self) -> Iterator[FileEntry]:
        try:
            self._decompress_stream()
            self._stream.seek(0)
            with tarfile.open(fileobj=self._stream, mode="r:") as tar:
                while member := tar.next():
                    # TarFile would otherwise retain one object for each member.
                    tar.members.clear()  # type: ignore[attr-defined]
                    path = escape_invalid_bytes(member.name).replace("\\", "/")
                    if member.isreg() and not member.issparse():
                        checksum = compute_crc32(self._read_range_chunks(member.offset_data, member.size))
                        yield FileEntry(path, member.size, checksum, b"%d" % member.offset_data)
                    elif not member.isdir():
                        self.skip_file(path, "a link, or not a regular file: unpack the tar and give the folder")
                # tarfile does not detect truncation at a member boundary.
                if self._read_range(tar.offset, tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                    raise ValueError(f"no end-of-archive marker at offset {tar.offset}")
        except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, OSError) as error:
            if getattr(error, "errno", None):  # A system error, such as a full disk, does not mean a damaged tar.
                raise
            raise ValueError(error) from error

    def _decompress_stream(self) -> None:
        head = self._read_range(0, tarfile.BLOCKSIZE)
        for magic, open_decompressor in DECOMPRESSORS_BY_MAGIC.items():
            if head.startswith(magic) and not _has_tar_magic(head):
                self._stream.seek(0)
                temporary_file = tempfile.TemporaryFile()  # noqa: SIM115
                with open_decompressor(self._stream) as decompressor:
                    while chunk := decompressor.read(CHUNK_BYTES):
                        self._consume_budget(len(chunk))
                        temporary_file.write(chunk)
                self._set_stream(temporary_file)
                self.is_picklable = False

    def _read_chunks(self, file: FileEntry) -> Iterator[bytes]:
        return self._read_range_chunks(int(file.address), file.size)
