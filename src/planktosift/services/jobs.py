"""Running a flow's job under the workspace lock, and mapping its outcome to a Prefect state."""

import logging
from collections.abc import Callable, Generator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from prefect import State, get_client, get_run_logger
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.states import Completed, Failed, Running

from planktosift.errors import PlanktosiftError, UsageError
from planktosift.imaging.decoding import configure_image_libraries
from planktosift.terminal import redirect_log
from planktosift.workspace.cooperative_lock import YieldLock, hold_cooperatively
from planktosift.workspace.layout import Workspace
from planktosift.workspace.lock import get_lock_path, lock_workspace
from planktosift.workspace.startup import prepare_workspace

logger = logging.getLogger(__name__)


def run_job(root: Path, flow_name: str, job: Callable[[Workspace, YieldLock], None]) -> State[Any]:
    """Call `job` in the workspace at `root`, and return the run's final state.

    A PlanktosiftError or OSError gives a Failed state with its message and no traceback.
    """
    context = FlowRunContext.get()
    if not (context and (run := context.flow_run)):
        raise UsageError(f"Call {flow_name} inside a Prefect flow, as flows/{flow_name}.py does.")

    configure_image_libraries()
    try:
        with redirect_log(get_run_logger().info), ExitStack() as locks:
            workspace = Workspace.find(root)
            prepare_workspace(workspace)
            # Without this lock, every firing of the schedule during a long job would queue another run.
            if run.auto_scheduled:
                try:
                    locks.enter_context(FileLock(get_lock_path(workspace, f"scheduled-{flow_name}"), timeout=0))
                except Timeout:
                    message = f"An earlier scheduled run of {flow_name} has not ended yet."
                    return Completed(name="Skipped", message=message)
            yield_lock = locks.enter_context(hold_cooperatively(partial(_lock_for_run, workspace, run, flow_name)))
            job(workspace, yield_lock)
    except (PlanktosiftError, OSError) as error:
        return Failed(message=str(error))
    return Completed()


@contextmanager
def _lock_for_run(workspace: Workspace, run: FlowRun, flow_name: str) -> Generator[None]:
    """Hold the workspace lock. While it is unavailable, `run` has the state Waiting."""
    has_waited = False

    def on_wait(message: str) -> None:
        nonlocal has_waited
        has_waited = True
        logger.info(message)
        _set_run_state(run, Running(name="Waiting", message=message))

    with lock_workspace(workspace, f"the run {run.name} of the flow {flow_name}", on_wait):
        if has_waited:
            _set_run_state(run, Running())
        yield


def _set_run_state(run: FlowRun, state: State[Any]) -> None:
    with get_client(sync_client=True) as client:
        client.set_flow_run_state(run.id, state)
