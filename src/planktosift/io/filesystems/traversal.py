"""Recursive listing of a local directory. Unlike `os.walk`, it detects link cycles and can skip cached directories."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from planktosift.io.filesystems.base import MAX_DIRECTORY_DEPTH, is_ignored_file

type DirectoryCache = Callable[[bytes, os.stat_result], list[bytes] | None]
"""Called with each directory and its stat. If it returns the subdirectories, that directory is not scanned."""
type _Entries = Iterator[tuple[bytes, os.stat_result]]


def decode_name(name: bytes) -> str:
    return name.decode(errors="backslashreplace")


def walk_directory(
    root: Path,
    on_error: Callable[[str, str], None],
    directory_cache: DirectoryCache | None = None,
    follow_internal_links: bool = True,
) -> _Entries:
    """Yield the path relative to `root`, and the stat, of each file. Relative directory paths end in a slash.

    Symbolic links are followed, because labs assemble data sets from them; links to targets inside `root` are followed
    only with `follow_internal_links`. `on_error` is called with the path and the reason for each unreadable entry.
    """
    prefix = os.fsencode(root) + b"/"
    resolved_root = root.resolve()

    def is_internal_link(entry: os.DirEntry[bytes]) -> bool:
        return entry.is_symlink() and Path(os.fsdecode(os.path.realpath(entry.path))).is_relative_to(resolved_root)

    def scan_directory(directory: bytes, subdirectories: list[bytes]) -> _Entries:
        """Yield the files of `directory`, and append its subdirectories to `subdirectories`."""
        with os.scandir(prefix + directory) as entries:
            for entry in entries:
                if is_ignored_file(decode_name(entry.name)):
                    continue
                path = directory + entry.name
                try:
                    if not (entry.is_dir() or entry.is_file()):
                        on_error(decode_name(path), "a broken link, or not a regular file")
                    elif not follow_internal_links and is_internal_link(entry):
                        continue
                    elif entry.is_dir():
                        subdirectories.append(path + b"/")
                    else:
                        yield path, entry.stat()
                except OSError as error:
                    on_error(decode_name(path), error.strerror or str(error))

    def visit_directory(directory: bytes, ancestor_ids: tuple[tuple[int, int], ...]) -> _Entries:
        if len(ancestor_ids) > MAX_DIRECTORY_DEPTH:
            on_error(decode_name(directory), f"nested more than {MAX_DIRECTORY_DEPTH} folders deep")
            return
        try:
            stat = os.stat(prefix + directory)  # noqa: PTH116
            directory_id = (stat.st_dev, stat.st_ino)
            if directory_id in ancestor_ids:
                return
            subdirectories = directory_cache(directory, stat) if directory_cache else None
            if subdirectories is None:
                subdirectories = []
                yield from scan_directory(directory, subdirectories)
        except OSError as error:
            on_error(decode_name(directory), error.strerror or str(error))
            return
        for subdirectory in subdirectories:
            yield from visit_directory(subdirectory, (*ancestor_ids, directory_id))

    return visit_directory(b"", ())
