"""Serialise the jobs of a workspace with a file lock."""

import logging
import sys
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from planktosift.workspace.layout import Workspace
from planktosift.workspace.param_overrides import revert_overrides
from planktosift.workspace.supervisor import wait_for_supervisor

logger = logging.getLogger(__name__)


def get_lock_path(workspace: Workspace, name: str) -> Path:
    workspace.lock.parent.mkdir(exist_ok=True)
    return workspace.lock.with_name(f"{name}.lock")


@contextmanager
def lock_workspace(
    workspace: Workspace, job: str = "", on_wait: Callable[[str], None] = logger.info
) -> Generator[None]:
    """Hold the workspace's exclusive lock. A second job blocks here, whereas a second DVC command would fail.

    Args:
        job: The name that waiting jobs display. Defaults to the running command.
        on_wait: Called with a message if another job holds the lock.
    """
    workspace.lock.parent.mkdir(exist_ok=True)
    lock = FileLock(workspace.lock)
    owner_path = workspace.lock.with_name("job")
    try:
        lock.acquire(timeout=1)
    except Timeout:
        owner = owner_path.read_text(encoding="utf-8", errors="replace") if owner_path.exists() else ""
        on_wait(f"Waiting for another job in this workspace to end{owner and f': {owner}'}.")
        lock.acquire()
    try:
        _recover_from_killed_job(workspace)
        job = job or f"`{' '.join([Path(sys.argv[0]).stem, *sys.argv[1:2]])}`"
        # A full disk must not block a job that would free space.
        with suppress(OSError):
            owner_path.write_text(f"{job}, since {datetime.now():%Y-%m-%d %H:%M}", encoding="utf-8", errors="replace")
        yield
    finally:
        lock.release()


def recover_if_idle(workspace: Workspace) -> None:
    """Clean up after a killed job, unless the lock is held. For commands that never take the lock, such as `stage`."""
    with suppress(Timeout), FileLock(workspace.lock, timeout=0):
        _recover_from_killed_job(workspace)


def _recover_from_killed_job(workspace: Workspace) -> None:
    wait_for_supervisor(get_lock_path(workspace, "dvc"))
    revert_overrides(workspace)
