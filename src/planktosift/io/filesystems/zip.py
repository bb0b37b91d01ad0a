"""The filesystem of a zip.

`zipfile.ZipFile` retains one object for each member, about 500 MB for a million crops, so this module streams the
central directory instead. The record layouts are those of PKWARE's APPNOTE, section 4.3.
"""

import struct
import zipfile
import zlib
from collections.abc import Iterator

from planktosift.errors import UnreadableError
from planktosift.io.filesystems.archive import ArchiveFileSystem
from planktosift.io.filesystems.base import CHUNK_BYTES, FileEntry

END_RECORD = struct.Struct("<4s8x2L2x")
ZIP64_END_RECORD = struct.Struct("<4s36x2Q")
ZIP64_LOCATOR_BYTES = 20
DIRECTORY_ENTRY = struct.Struct("<4s4x2H4x3L3H8xL")
LOCAL_HEADER = struct.Struct("<26x2H")
MEMBER_ADDRESS = struct.Struct("<2Q2H")
"""The `address` of a member: local header offset, compressed size, compression method and flags."""
END_RECORD_SEARCH_BYTES = 2**17
ZIP64_SENTINEL = 0xFFFFFFFF
ZIP64_EXTRA_FIELD_ID = 1
ENCRYPTED_FLAG = 1


def is_zip(head: bytes) -> bool:
    return head.startswith(b"PK\x03\x04")


class ZipFileSystem(ArchiveFileSystem):
    FORMAT_NAME = "zip"

    def _locate_central_directory(self) -> tuple[int, int]:
        """Return the start and end offsets of the central directory."""
        tail = self._read_range(max(self._size - END_RECORD_SEARCH_BYTES, 0), END_RECORD_SEARCH_BYTES)
        record_offset = tail.rindex(b"PK\x05\x06")
        _, size, start = END_RECORD.unpack_from(tail, record_offset)
        zip64_record_offset = record_offset - ZIP64_LOCATOR_BYTES - ZIP64_END_RECORD.size
        if zip64_record_offset >= 0 and tail.startswith(b"PK\x06\x06", zip64_record_offset):
            _, size, start = ZIP64_END_RECORD.unpack_from(tail, zip64_record_offset)
        return start, start + size

    def _list_members(self) -> Iterator[FileEntry]:
        position, end = self._locate_central_directory()
        self._stream.seek(position)
        while position < end:
            entry = DIRECTORY_ENTRY.unpack(self._stream.read(DIRECTORY_ENTRY.size))
            magic, flags, method, crc, compressed_size, size, *field_lengths, offset = entry
            if magic != b"PK\x01\x02":
                raise ValueError(f"no central directory entry at offset {position}")
            raw_name, extra_field, _comment = map(self._stream.read, field_lengths)
            position += DIRECTORY_ENTRY.size + sum(field_lengths)
            size, compressed_size, offset = _resolve_zip64_values([size, compressed_size, offset], extra_field)
            self._consume_budget(size)
            name = _decode_member_name(raw_name).replace("\\", "/")
            if not name.endswith("/"):
                yield FileEntry(name, size, str(crc), MEMBER_ADDRESS.pack(offset, compressed_size, method, flags))

    def _read_chunks(self, file: FileEntry) -> Iterator[bytes]:
        offset, compressed_size, method, flags = MEMBER_ADDRESS.unpack(file.address)
        if flags & ENCRYPTED_FLAG:
            raise UnreadableError("protected by a password: unpack the zip and give the folder")
        if method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise UnreadableError("compressed by a method other than deflate: unpack the zip and give the folder")
        size = 0
        crc = 0
        try:
            field_lengths = LOCAL_HEADER.unpack(self._read_range(offset, LOCAL_HEADER.size))
            raw_chunks = self._read_range_chunks(offset + LOCAL_HEADER.size + sum(field_lengths), compressed_size)
            for chunk in _inflate_chunks(raw_chunks) if method == zipfile.ZIP_DEFLATED else raw_chunks:
                size += len(chunk)
                crc = zlib.crc32(chunk, crc)
                if size > file.size:
                    break
                yield chunk
        except (struct.error, zlib.error, OverflowError, ValueError) as error:
            raise UnreadableError("damaged inside the zip") from error
        if size != file.size or str(crc) != file.stamp:
            raise UnreadableError("damaged inside the zip")


def _inflate_chunks(compressed_chunks: Iterator[bytes]) -> Iterator[bytes]:
    decompressor = zlib.decompressobj(-zlib.MAX_WBITS)
    for compressed in compressed_chunks:
        while not decompressor.eof and (chunk := decompressor.decompress(compressed, CHUNK_BYTES)):
            compressed = decompressor.unconsumed_tail
            yield chunk


def _resolve_zip64_values(values: list[int], extra_field: bytes) -> list[int]:
    """Replace each of `values` that is ZIP64_SENTINEL with the next 64-bit value of the zip64 extra field."""
    while ZIP64_SENTINEL in values and extra_field:
        field_id, length = struct.unpack_from("<2H", extra_field)
        if field_id == ZIP64_EXTRA_FIELD_ID:
            zip64_values = list(struct.unpack_from(f"<{length // 8}Q", extra_field, 4))
            return [zip64_values.pop(0) if value == ZIP64_SENTINEL else value for value in values]
        extra_field = extra_field[4 + length :]
    return values


def _decode_member_name(raw_name: bytes) -> str:
    """Try UTF-8, then CP437. The encoding flag is ignored, because macOS writes UTF-8 without setting it."""
    try:
        return raw_name.decode()
    except UnicodeDecodeError:
        return raw_name.decode("cp437")
