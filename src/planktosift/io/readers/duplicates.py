"""Detection of archived images that also occur elsewhere in the source, as the contents of a backup do."""

import posixpath
from contextlib import suppress

from planktosift.errors import UnreadableError
from planktosift.io.filesystems import ArchiveFileSystem, FileEntry, FileSystem

_SCHEMA = "CREATE TABLE IF NOT EXISTS archived (key TEXT PRIMARY KEY, archive TEXT) WITHOUT ROWID"
# Returns the archive in which the key was first seen.
_UPSERT = "INSERT INTO archived (key, archive) VALUES (?, ?) ON CONFLICT DO UPDATE SET key = key RETURNING archive"
_MAX_CANDIDATE_PATHS = 1000


class DuplicateDetector:
    """Two files are duplicates if they have the same name, size and checksum."""

    def __init__(self, root_filesystem: FileSystem | None) -> None:
        """Detect duplicates within the source `root_filesystem`. None disables the detection."""
        self._root_filesystem = root_filesystem
        if root_filesystem:
            root_filesystem.shared_database.execute(_SCHEMA)

    def skip_if_duplicate(self, filesystem: FileSystem, file: FileEntry) -> bool:
        """Return whether `file` is a duplicate, and if so record it as skipped, with the location of its original."""
        root = self._root_filesystem
        if not (root and isinstance(filesystem, ArchiveFileSystem)) or filesystem is root:
            return False
        key = f"{file.size} {file.stamp} {posixpath.basename(file.path)}"
        [(first_archive,)] = root.shared_database.execute(_UPSERT, [key, filesystem.name]).fetchall()
        original = f"one in {first_archive}" if first_archive != filesystem.name else _find_original_path(root, file)
        if original:
            filesystem.skip_file(file.path, f"in {posixpath.basename(filesystem.name)} is a copy of {original}")
        return bool(original)


def _find_original_path(filesystem: FileSystem, member: FileEntry) -> str | None:
    """Return the path of a file in `filesystem` that duplicates the archive `member`, or None."""
    paths = filesystem.find_paths_by_name(posixpath.basename(member.path))
    # If every directory has a 0001.png, compare only the candidates whose directories match too.
    if len(paths) > _MAX_CANDIDATE_PATHS:
        paths = [path for path in paths if path.endswith(member.path) or member.path.endswith(path)]
    for path in paths:
        with suppress(UnreadableError):
            candidate = filesystem.find_file("", path)
            if candidate.size == member.size and filesystem.compute_checksum(candidate) == member.stamp:
                return path
    return None
