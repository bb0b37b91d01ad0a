"""Options that `planktosift learn` passes to the stages of one `dvc repro` run.

They are deliberately not stage dependencies: after a round, `dvc repro` has nothing to do, and after any further
change it trains in full. Their effect is recorded in outputs that DVC tracks: `started_from` in the network's lineage,
and the time of the draw in data/stream/draw.json.
"""

from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from planktosift.io.json_files import read_json, write_json
from planktosift.workspace.layout import Workspace
from planktosift.workspace.lock import get_lock_path

_LOCK_NAME = "run_options"


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    start_bundle: Path | None = None
    """The bundle from which `train` warm-starts."""
    redraw_stream: bool = False
    """Whether `stream` lists its sources even if no input has changed."""


@contextmanager
def publish_run_options(workspace: Workspace, options: RunOptions) -> Generator[None]:
    """Make `options` visible to every stage process of `workspace` until the block exits or this process dies."""
    with FileLock(get_lock_path(workspace, _LOCK_NAME)):
        start_bundle = options.start_bundle and str(options.start_bundle)
        write_json(workspace.run_options, {"start_bundle": start_bundle, "redraw_stream": options.redraw_stream})
        try:
            yield
        finally:
            workspace.run_options.unlink(missing_ok=True)


def read_run_options(workspace: Workspace) -> RunOptions:
    """Return the published options, or the defaults. A file whose lock is free was left by a killed job."""
    if not workspace.run_options.exists():
        return RunOptions()
    try:
        with FileLock(get_lock_path(workspace, _LOCK_NAME), timeout=0):
            return RunOptions()
    except Timeout:
        content = read_json(workspace.run_options)
    start_bundle = Path(content["start_bundle"]) if content["start_bundle"] else None
    return RunOptions(start_bundle=start_bundle, redraw_stream=content["redraw_stream"])
