"""The `FileSystem` interface: an index of files, and methods to find and read them."""

import hashlib
import posixpath
import sqlite3
import tempfile
import unicodedata
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import IO, NamedTuple

from planktosift.errors import UnreadableError
from planktosift.io.records import Diagnostic
from planktosift.io.temporary_database import create_temporary_database

MAX_FILE_BYTES = 256 * 2**20
MAX_DIRECTORY_DEPTH = 64
CHUNK_BYTES = 2**20
HEAD_BYTES = 2**16
IGNORED_NAMES = frozenset(
    {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "system volume information"}
)
_OUTSIDE_SOURCE_REASON = "its path leaves the source"
_INDEX_SCHEMA = "CREATE TABLE files (path TEXT PRIMARY KEY, size, stamp, address, suffix TEXT, claimed) WITHOUT ROWID"
_INSERT_FILE = "INSERT OR IGNORE INTO files (path, size, stamp, address, suffix, claimed) VALUES (?, ?, ?, ?, ?, ?)"
_SELECT_FILES = "SELECT path, size, stamp, address FROM files"


class FileEntry(NamedTuple):
    path: str
    """Relative to the root of the filesystem, with forward slashes, in Unicode NFC."""
    size: int
    stamp: str
    """Changes whenever the content does: a modification time, an ETag or a CRC-32."""
    address: bytes
    """An opaque locator, which only the filesystem interprets."""


def is_ignored_file(name: str) -> bool:
    """Return whether `name` is a hidden file or operating system metadata."""
    return name.startswith(".") or name.lower() in IGNORED_NAMES


def normalize_unicode(text: str) -> str:
    """Convert `text` to NFC. macOS stores accented file names decomposed."""
    return unicodedata.normalize("NFC", text)


def escape_invalid_bytes(path: str) -> str:
    """Replace the bytes of an operating system `path` that are not valid UTF-8 with backslash escapes."""
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")


def compute_crc32(chunks: Iterable[bytes]) -> str:
    crc = 0
    for chunk in chunks:
        crc = zlib.crc32(chunk, crc)
    return str(crc)


def _is_absolute(path: str) -> bool:
    return path.startswith("/") or path[1:3] == ":/"


class FileSystem(ABC):
    """A read-only set of files. A reader claims the files that it uses, which hides them from later readers."""

    is_remote = False
    is_picklable = False
    """Whether it can be pickled. The copy has no index, and reads given entries if their files are unchanged."""
    root = ""
    """The prefix of every absolute path inside this filesystem."""
    named_file: FileEntry | None = None
    """Set if the source is one file. Only that file is listed, but `find_file` reaches the rest of its directory."""
    bit_depth: int | None = None
    """The bit depth of its images of more than 8 bits, once it has been detected."""

    def __init__(self, name: str) -> None:
        self.name = escape_invalid_bytes(name)
        self.skipped: list[Diagnostic] = []
        self.warnings: list[Diagnostic] = []
        self.unlabelled_directories: set[str] = set()
        """Directories that contain a label table, so that the names of their subdirectories are not classes."""
        self._index = create_temporary_database(_INDEX_SCHEMA)
        self._suffixes: set[str] = set()

    @cached_property
    def shared_database(self) -> sqlite3.Connection:
        """The readers' record of what they have read. The archives in a source share it, so nothing is read twice."""
        return create_temporary_database("")

    def list_files(self, *suffixes: str, include_claimed: bool = False) -> Iterator[FileEntry]:
        """Return the unclaimed files that have one of the lower-case `suffixes` (default: any), sorted by path."""
        present_suffixes = list(self._suffixes.intersection(suffixes) if suffixes else self._suffixes)
        if not present_suffixes:
            return iter(())
        placeholders = ",".join("?" * len(present_suffixes))
        query = f"{_SELECT_FILES} WHERE suffix IN ({placeholders}) AND claimed <= ? ORDER BY path"
        return map(FileEntry._make, self._index.execute(query, [*present_suffixes, include_claimed]))

    def list_files_excluding(self, *suffixes: str) -> Iterator[FileEntry]:
        """Return the unclaimed files that have none of the lower-case `suffixes`, sorted by path."""
        other_suffixes = self._suffixes.difference(suffixes)
        return self.list_files(*other_suffixes) if other_suffixes else iter(())

    def find_paths_by_name(self, name: str) -> list[str]:
        """Return the paths, in any directory, whose file name or stem equals `name` in any letter case."""
        query = "SELECT path FROM names WHERE name = ?1 UNION SELECT path FROM names WHERE stem = ?1"
        return [row["path"] for row in self._name_index.execute(query, [normalize_unicode(name).casefold()])]

    def find_file(self, directory: str, reference: str) -> FileEntry:
        """Resolve `reference`, a relative or absolute path that a table in `directory` contains.

        Raise `UnreadableError` if the file is missing or outside this filesystem.
        """
        path = normalize_unicode(reference).replace("\\", "/")
        if self.root and path.startswith(self.root):
            directory = ""
            path = path.removeprefix(self.root)
        path = posixpath.normpath(path if _is_absolute(path) else posixpath.join(directory, path))
        if _is_absolute(path) or path.split("/")[0] == ".." or "\0" in path:
            raise UnreadableError(f"{reference}: {_OUTSIDE_SOURCE_REASON}")
        # Most tables are written on Windows, which ignores the letter case of the suffix.
        stem, suffix = posixpath.splitext(path)
        for candidate in dict.fromkeys([path, stem + suffix.lower(), stem + suffix.upper()]):
            if row := self._index.execute(f"{_SELECT_FILES} WHERE path = ?", [candidate]).fetchone():
                return FileEntry._make(row)
            if file := self._find_unlisted_file(candidate):
                self._add_files([file], claimed=True)
                return file
        raise UnreadableError(f"{reference} is not in the source")

    def find_optional_file(self, directory: str, reference: str) -> FileEntry | None:
        """Resolve `reference` as `find_file` does, but return None instead of raising."""
        with suppress(UnreadableError):
            return self.find_file(directory, reference)
        return None

    def claim_file(self, file: FileEntry) -> None:
        self._index.execute("UPDATE files SET claimed = 1 WHERE path = ?", [file.path])

    def skip_file(self, path: str, reason: str) -> None:
        self.skipped.append(Diagnostic(self.name, path, reason))

    def compute_fingerprint(self) -> str:
        """Return a SHA-256 over the path, size and stamp of every indexed file."""
        digest = hashlib.sha256()
        for row in self._index.execute("SELECT path, size, stamp FROM files ORDER BY path"):
            digest.update(repr(tuple(row)).encode())
        return digest.hexdigest()

    def compute_checksum(self, file: FileEntry) -> str:
        """Return the CRC-32 of the content of `file`, in decimal."""
        return compute_crc32(self._read_chunks(file))

    def read_bytes(self, file: FileEntry) -> bytes:
        """Return the content of `file`, which may have up to MAX_FILE_BYTES. Thread-safe."""
        if file.size > MAX_FILE_BYTES:
            raise UnreadableError(f"larger than the limit of {MAX_FILE_BYTES // 2**20} MB for one image")
        return b"".join(self._read_chunks(file))

    def fetch_bytes(self, file: FileEntry) -> bytes:
        """Return the same as `read_bytes`. Subclasses optimise this method for many small files."""
        return self.read_bytes(file)

    def open(self, file: FileEntry) -> IO[bytes]:
        """Open `file`, which may have any size, as a seekable stream."""
        stream = tempfile.TemporaryFile()  # noqa: SIM115
        stream.writelines(self._read_chunks(file))
        stream.seek(0)
        return stream

    def read_head(self, file: FileEntry) -> bytes:
        """Return up to HEAD_BYTES of `file`, for format detection. An unreadable file is skipped, and gives b''."""
        try:
            return next(self._read_chunks(file), b"")[:HEAD_BYTES]
        except UnreadableError as error:
            self.skip_file(file.path, str(error))
            self.claim_file(file)
            return b""

    def read_head_text(self, file: FileEntry) -> str:
        """Return the ASCII characters of `read_head`, in lower case."""
        return self.read_head(file).replace(b"\0", b"").decode("ascii", "ignore").lower()

    @abstractmethod
    def _read_chunks(self, file: FileEntry) -> Iterator[bytes]:
        """Yield the content of `file`. Raise `UnreadableError` for a failure that affects only this file."""

    def _list_all_paths(self) -> Iterable[str]:
        """Return every path, including those that `named_file` keeps out of the index."""
        return (file.path for file in self.list_files(include_claimed=True))

    def _find_unlisted_file(self, path: str) -> FileEntry | None:
        """Find `path` outside the index. A filesystem with a partial index overrides this method."""
        return None

    def _add_files(self, files: Iterable[FileEntry], claimed: bool = False) -> None:
        for file in files:
            if path := self._normalize_path(file.path):
                stem, dot, extension = path.rpartition("/")[2].rpartition(".")
                suffix = (dot + extension).lower() if stem else ""
                self._suffixes.add(suffix)
                row = (path, file.size, file.stamp, file.address, suffix, claimed)
                if not self._index.execute(_INSERT_FILE, row).rowcount:
                    self.skip_file(file.path, "another file in the source has the same path")

    def _normalize_path(self, path: str) -> str | None:
        """Return the canonical form of `path`, or None if it is ignored or rejected. A rejected path is reported."""
        parts = normalize_unicode(path).split("/")
        if "" in parts or "." in parts:
            parts = [part for part in parts if part not in ("", ".")]
        if _is_absolute(path) or ".." in parts:
            self.skip_file(path, _OUTSIDE_SOURCE_REASON)
        elif len(parts) > MAX_DIRECTORY_DEPTH:
            self.skip_file(path, f"nested more than {MAX_DIRECTORY_DEPTH} folders deep")
        elif not any(map(is_ignored_file, parts)):
            return "/".join(parts)
        return None

    @cached_property
    def _name_index(self) -> sqlite3.Connection:
        connection = create_temporary_database("CREATE TABLE names (name TEXT, stem TEXT, path TEXT)")
        names_and_paths = ((path.rpartition("/")[2].casefold(), path) for path in self._list_all_paths())
        rows = ((name, name.rpartition(".")[0], path) for name, path in names_and_paths)
        connection.executemany("INSERT INTO names (name, stem, path) VALUES (?, ?, ?)", rows)
        connection.executescript("CREATE INDEX by_name ON names (name); CREATE INDEX by_stem ON names (stem)")
        return connection
