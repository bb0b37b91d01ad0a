"""Atomic file replacement."""

import os
import secrets
import shutil
import time
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path

from planktosift.errors import StorageError

MAX_ATTEMPTS = 20
RETRY_DELAY_SECONDS = 0.1


@contextmanager
def write_atomically(path: Path) -> Generator[Path]:
    """Yield a temporary path, which replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield temporary_path
        _replace_with_retries(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def create_staging_directory(parent: Path) -> Generator[Path]:
    """Yield a hidden directory in `parent`, for files that are moved out once complete. It is deleted on exit.

    On Windows, files from a `TemporaryDirectory` would stay readable only by their owner, even on a network share.
    """
    directory = parent / f".planktosift-{secrets.token_hex(4)}"
    directory.mkdir()
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def remove_temporary_files(directory: Path, pattern: str) -> None:
    """Delete what a killed `write_atomically` left in `directory` for target names that match the glob `pattern`.

    No other process may be writing those targets.
    """
    for temporary_path in list(directory.glob(f".{pattern}.*.partial")):
        with suppress(OSError):
            temporary_path.unlink()


def _replace_with_retries(temporary_path: Path, path: Path) -> None:
    # Windows refuses while either file is open: briefly in a virus scanner or a server, indefinitely in Excel.
    for _ in range(MAX_ATTEMPTS):
        with suppress(PermissionError):
            temporary_path.replace(path)
            return
        time.sleep(RETRY_DELAY_SECONDS)
    raise StorageError(f"{path}: cannot be replaced. Close any program that has it open, or check its permissions.")
