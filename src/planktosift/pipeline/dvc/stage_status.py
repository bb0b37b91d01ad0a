"""Report which stage failed, and why, from a stage's process to the process that started DVC."""

from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress

from planktosift.errors import JobError
from planktosift.io.json_files import read_json, write_json
from planktosift.workspace.layout import Workspace


class StageError(JobError):
    """`dvc repro` failed. `stage` is None if none of Planktosift's stages was running."""

    def __init__(self, stage: str | None, reason: str) -> None:
        super().__init__(stage, reason)
        self.stage = stage
        self.reason = reason

    def __str__(self) -> str:
        return f"{f'Stage {self.stage}' if self.stage else 'DVC'} failed. {self.reason}"


@contextmanager
def record_stage_status(workspace: Workspace, stage: str, format_error: Callable[[Exception], str]) -> Generator[None]:
    """Record that `stage` is running, and the exception if it raises. The record is deleted on success."""

    def write_status(reason: str | None) -> None:
        # A full disk must not replace the stage's own error.
        with suppress(OSError):
            write_json(workspace.stage_status, {"stage": stage, "reason": reason})

    write_status(None)
    try:
        yield
    except Exception as error:
        write_status(format_error(error))
        raise
    clear_stage_status(workspace)


def clear_stage_status(workspace: Workspace) -> None:
    workspace.stage_status.unlink(missing_ok=True)


def read_stage_error(workspace: Workspace, default_reason: str) -> StageError:
    """Return the error of a failed run. `default_reason` applies if a stage was killed, or DVC itself failed."""
    if not workspace.stage_status.exists():
        return StageError(None, default_reason)
    status = read_json(workspace.stage_status)
    return StageError(status["stage"], status["reason"] or default_reason)
