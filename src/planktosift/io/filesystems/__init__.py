"""Local directories, S3 prefixes, zips and tars behind the `FileSystem` interface."""

import posixpath
from pathlib import Path

from planktosift.errors import InputError
from planktosift.imaging.decoding import IMAGE_SUFFIXES
from planktosift.io.filesystems.archive import ArchiveFileSystem
from planktosift.io.filesystems.base import FileEntry, FileSystem, escape_invalid_bytes
from planktosift.io.filesystems.bucket import S3FileSystem
from planktosift.io.filesystems.local import LocalFileSystem
from planktosift.io.filesystems.tar import TarFileSystem, is_tar
from planktosift.io.filesystems.zip import ZipFileSystem, is_zip
from planktosift.io.s3 import is_s3_url

__all__ = [
    "ARCHIVE_TYPES",
    "ArchiveFileSystem",
    "FileEntry",
    "FileSystem",
    "check_source_exists",
    "detect_archive_type",
    "open_filesystem",
]

ARCHIVE_TYPES: dict[str, type[ArchiveFileSystem]] = {
    ".zip": ZipFileSystem,
    **dict.fromkeys([".tar", ".tgz", ".tbz2", ".txz"], TarFileSystem),
}
# These files are never probed as archives. Office documents are zips, but their embedded images are not objects.
_NON_ARCHIVE_SUFFIXES = frozenset(
    {
        *IMAGE_SUFFIXES,
        *(".csv", ".tsv", ".txt", ".json", ".xml", ".md", ".log", ".pdf", ".adc", ".hdr", ".roi", ".lst", ".flb"),
        *(".mat", ".h5", ".npz", ".pt", ".pth", ".keras", ".whl", ".jar", ".rds", ".rdata", ".kmz", ".epub"),
        *(".xlsx", ".xlsm", ".docx", ".pptx", ".ods", ".odt", ".odp", ".numbers", ".pages", ".key"),
    }
)


def check_source_exists(source: str) -> None:
    """Raise `InputError` unless `source` is an existing path, S3 object or S3 prefix."""
    if is_s3_url(source):
        S3FileSystem.resolve_url(source)
    elif not source or not Path(source).expanduser().exists():
        message = f"{source}: no such file or folder. Check the path; it is read from {Path.cwd()}."
        raise InputError(escape_invalid_bytes(message))


def open_filesystem(source: str, open_archive: bool = True) -> FileSystem:
    """Open `source`: a directory, an S3 prefix, an archive or a single file.

    If `open_archive` is false, an archive is treated as a single file.
    """
    filesystem: FileSystem
    if is_s3_url(source):
        filesystem = S3FileSystem(source)
    else:
        check_source_exists(source)
        filesystem = LocalFileSystem(source, Path(source).expanduser())
    file = filesystem.named_file
    if open_archive and file and (archive_type := detect_archive_type(filesystem, file)):
        return archive_type(source, filesystem, file)
    return filesystem


def detect_archive_type(filesystem: FileSystem, file: FileEntry) -> type[ArchiveFileSystem] | None:
    """Return the archive class for `file` by its magic number, or else by its suffix; or None.

    A file that has only the suffix of an archive raises an error when it is opened.
    """
    stem, suffix = posixpath.splitext(file.path.lower())
    content_suffix = posixpath.splitext(stem)[1] if suffix in (".gz", ".bz2", ".xz") else suffix
    if content_suffix in _NON_ARCHIVE_SUFFIXES:
        return None
    head = filesystem.read_head(file)
    if not head and file.size:
        return None
    if is_zip(head):
        return ZipFileSystem
    return TarFileSystem if is_tar(head) else ARCHIVE_TYPES.get(suffix)
