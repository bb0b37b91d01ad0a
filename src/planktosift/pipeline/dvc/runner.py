"""Run `dvc repro` in a supervised child process."""

import os
import re
import subprocess
import sysconfig
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.util import find_spec

import psutil
from ruamel.yaml import YAML

from planktosift.pipeline.dvc.stage_status import StageError, clear_stage_status, read_stage_error
from planktosift.workspace.layout import Workspace
from planktosift.workspace.lock import get_lock_path
from planktosift.workspace.supervisor import run_supervised

# The same values as in flows/stage.
_MALLOC_VARIABLES = {"MALLOC_MMAP_THRESHOLD_": str(2**28), "MALLOC_TRIM_THRESHOLD_": str(2**30)}
_HIDDEN_LINE_PATTERN = re.compile(
    r"> .flows/stage|\w+ lock file|To track the|To enable auto|\s+(git add|dvc config)|Use `dvc push`"
)


def read_stage_names(workspace: Workspace) -> list[str]:
    """Return the stages in the order of dvc.yaml, which is topological."""
    return list(YAML(typ="safe").load(workspace.dvc_yaml)["stages"])


def run_dvc_repro(
    workspace: Workspace, arguments: Sequence[str], on_output: Callable[[str], None], *, prune: bool = False
) -> StageError | None:
    """Run `dvc repro` with `arguments`, and return the error if it fails.

    Args:
        on_output: Called with each line of output, except DVC's hints.
        prune: Whether to delete the artifacts of earlier rounds after a successful run.
    """
    # The scoring-only install lacks DVC. The command line turns this exception into an explanation.
    if not find_spec("dvc"):
        raise ModuleNotFoundError(name="dvc")

    remove_stale_dvc_lock(workspace)
    # DVC truncates dvc.lock before it writes it, and cannot load the empty file that a kill in between leaves.
    if workspace.dvc_lock.exists() and not workspace.dvc_lock.stat().st_size:
        workspace.dvc_lock.unlink()
    clear_stage_status(workspace)
    if "--single-item" in arguments:
        command = ["dvc", "repro", *arguments]
    else:
        command = ["planktosift", "dvc-repro", *(["--prune"] if prune else []), "--", *arguments]
    search_path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    last_line = ""
    with run_supervised(
        command,
        get_lock_path(workspace, "dvc"),
        cwd=workspace.root,
        env={"PATH": search_path, **_MALLOC_VARIABLES},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        for line in filter(None, map(str.rstrip, process.stdout or ())):
            last_line = line
            if not _HIDDEN_LINE_PATTERN.match(line):
                on_output(line)
        process.wait()
    return read_stage_error(workspace, last_line) if process.returncode else None


def remove_stale_dvc_lock(workspace: Workspace) -> None:
    """Delete DVC's read-write lock file, unless a DVC process owns it.

    DVC honours the lock of a killed command while any process has its PID, which is likely after a reboot. It has no
    public call for this, so the file's path and format are internals.
    """
    lock_path = workspace.root / ".dvc/tmp/rwlock"
    if not lock_path.exists():
        return
    for pid in set(re.findall(r'"pid": (\d+)', lock_path.read_text("utf-8", errors="replace"))):
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            if "dvc" in " ".join(psutil.Process(int(pid)).cmdline()):
                return
    lock_path.unlink(missing_ok=True)
