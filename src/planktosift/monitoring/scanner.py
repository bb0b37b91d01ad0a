"""Update the stored listing of a watched source, cheaply when nothing has changed.

A directory with an unchanged mtime has gained no file, and is not listed. S3 has no directory mtime, so a large prefix
is listed only after its last known key. A daily full scan finds the changes that these shortcuts miss.
"""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import starmap
from pathlib import Path
from typing import NamedTuple

from planktosift.history.scans import DirectoryRecord, ScannedFile, ScanRecord, ScanStore
from planktosift.io.database import begin_transaction
from planktosift.io.filesystems.base import is_ignored_file, normalize_unicode
from planktosift.io.filesystems.bucket import S3FileSystem
from planktosift.io.filesystems.traversal import decode_name, walk_directory
from planktosift.io.records import Diagnostic

FULL_SCAN_INTERVAL_SECONDS = 24 * 3600
MAX_KEYS_FOR_FULL_LISTING = 50_000
# Some file systems store mtime in steps of two seconds. A directory this recent can change and keep its mtime.
MTIME_RESOLUTION_SECONDS = 3
# Overwriting a file in place does not change its directory's mtime. So every scan stats this many of the latest files,
# and for LIVE_FILE_SECONDS the files that are not images or that failed to read.
RECHECKED_FILE_COUNT = 2000
LIVE_FILE_SECONDS = 7 * 24 * 3600


class ScanResult(NamedTuple):
    incomplete_file_count: int
    """Files that are still being written, and are deferred to a later scan."""
    skipped: list[Diagnostic]


def scan_directory(connection: sqlite3.Connection, source: str, root: Path, settle_seconds: float) -> ScanResult:
    """Scan `source`, located at `root`. A file is complete once it has not changed for `settle_seconds`."""
    store = ScanStore(connection, source)
    scan = _DirectoryScan(store, root)
    started_at = time.time()
    store.stage_files(scan.walk_files())
    recent_addresses = store.list_recent_addresses(
        live_after=started_at - LIVE_FILE_SECONDS, latest_count=RECHECKED_FILE_COUNT
    )
    store.stage_files(scan.stat_files(recent_addresses))

    # Growth is detected by two stats, not by a file's age, because a file server's clock may be wrong.
    incomplete_files: set[ScannedFile] = set()
    if recent_files := store.list_modified_files(changed_after=started_at - settle_seconds):
        settled_at = max(file.changed_at for file in recent_files) + settle_seconds
        time.sleep(min(settle_seconds, max(0, settled_at - time.time())))
        incomplete_files = set(recent_files) - set(scan.stat_files(file.address for file in recent_files))

    with begin_transaction(connection):
        scan.save_changes(incomplete_files)
    skipped = [Diagnostic(source, path or source, reason) for path, reason in scan.errors.items()]
    return ScanResult(len(incomplete_files), skipped)


def scan_bucket(connection: sqlite3.Connection, source: str, bucket: S3FileSystem) -> None:
    """Scan an S3 prefix. S3 lists only complete objects, so no file is deferred."""
    store = ScanStore(connection, source)
    last_scan = store.get_last_scan()
    is_full_scan = True
    known_key_count = 0
    start_after = ""
    if last_scan and not _is_full_scan_due(last_scan) and last_scan.key_count > MAX_KEYS_FOR_FULL_LISTING:
        is_full_scan = False
        known_key_count = last_scan.key_count
        start_after = last_scan.last_key
    store.stage_files(
        ScannedFile(*file)
        for file in bucket.list_objects(start_after)
        if not any(map(is_ignored_file, file.path.split("/")))
    )
    with begin_transaction(connection):
        if is_full_scan:
            store.mark_deleted_in_source()
        store.save_staged_files(is_full_scan=is_full_scan)
        key_count, last_key = store.summarize_staged_keys()
        if is_full_scan or key_count:
            store.save_listing_position(known_key_count + key_count, last_key)


class _DirectoryScan:
    """One traversal of a local source. Directories are identified by their addresses, relative to `root`."""

    def __init__(self, store: ScanStore, root: Path) -> None:
        self._store = store
        self._root = root
        self._is_full_scan = _is_full_scan_due(store.get_last_scan())
        self._stored_mtimes: dict[bytes, int | None] = {}
        self._stored_children: dict[bytes | None, list[bytes]] = {}
        for directory in store.list_directories():
            self._stored_mtimes[directory.address] = directory.mtime_ns
            self._stored_children.setdefault(directory.parent, []).append(directory.address)
        self._visited_directories: set[bytes] = set()
        self._changed_directories: set[bytes] = set()
        self._listed_mtimes: dict[bytes, int | None] = {}
        self.errors: dict[str, str] = {}

    def walk_files(self) -> Iterator[ScannedFile]:
        entries = walk_directory(
            self._root,
            on_error=self.errors.__setitem__,
            directory_cache=self._get_cached_subdirectories,
            follow_internal_links=False,
        )
        return starmap(self._describe_file, entries)

    def stat_files(self, addresses: Iterable[bytes]) -> Iterator[ScannedFile]:
        """Yield the current state of the files at `addresses` that still exist."""
        prefix = os.fsencode(self._root) + b"/"
        for address in addresses:
            with suppress(OSError):
                yield self._describe_file(address, os.stat(prefix + address))  # noqa: PTH116

    def save_changes(self, incomplete_files: set[ScannedFile]) -> None:
        """Write the result of the traversal. Call this inside a transaction."""
        incomplete_directories = {file.directory for file in incomplete_files}
        mtimes = self._listed_mtimes | dict.fromkeys(incomplete_directories)
        deleted_directories = self._stored_mtimes.keys() - self._visited_directories
        relisted_directories = [
            directory for directory in mtimes if self._is_full_scan or directory in self._changed_directories
        ]
        self._store.delete_directories(deleted_directories)
        self._store.mark_deleted_in_directories([*deleted_directories, *relisted_directories])
        self._store.defer_incomplete_files(file.path for file in incomplete_files)
        self._store.save_directories(
            DirectoryRecord(
                address=directory,
                parent=_get_parent(directory) if directory else None,
                mtime_ns=None if decode_name(directory) in self.errors else mtime_ns,
            )
            for directory, mtime_ns in mtimes.items()
        )
        self._store.save_staged_files(is_full_scan=self._is_full_scan)

    def _get_cached_subdirectories(self, directory: bytes, stat_result: os.stat_result) -> list[bytes] | None:
        """Return the stored subdirectories of an unchanged directory, or None if it must be listed."""
        self._visited_directories.add(directory)
        if self._stored_mtimes.get(directory) != stat_result.st_mtime_ns:
            self._changed_directories.add(directory)
        elif not self._is_full_scan:
            return self._stored_children.get(directory, [])
        is_mtime_reliable = abs(time.time() - stat_result.st_mtime) > MTIME_RESOLUTION_SECONDS
        self._listed_mtimes[directory] = stat_result.st_mtime_ns if is_mtime_reliable else None
        return None

    def _describe_file(self, address: bytes, stat_result: os.stat_result) -> ScannedFile:
        directory = _get_parent(address)
        return ScannedFile(
            path=normalize_unicode(decode_name(address)),
            size=stat_result.st_size,
            stamp=str(stat_result.st_mtime_ns),
            address=address,
            directory=directory,
            changed_at=max(stat_result.st_mtime, stat_result.st_ctime),
            in_changed_directory=directory in self._changed_directories,
        )


def _get_parent(address: bytes) -> bytes:
    return address[: address.rfind(b"/", 0, -1) + 1]


def _is_full_scan_due(last_scan: ScanRecord | None) -> bool:
    return last_scan is None or not 0 <= time.time() - last_scan.full_scan_at < FULL_SCAN_INTERVAL_SECONDS
