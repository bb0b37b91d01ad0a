"""Running one of a workspace's flows from the command line."""

import os
import runpy
from typing import Any

from planktosift.errors import JobError
from planktosift.services.environment import get_prefect_defaults
from planktosift.workspace.layout import Workspace


def run_flow(workspace: Workspace, name: str, **parameters: Any) -> None:
    """Run the flow `name` of flows/NAME.py, on the server at PREFECT_API_URL or otherwise on a temporary one."""
    workspace.prefect_home.mkdir(parents=True, exist_ok=True)
    os.environ.update(get_prefect_defaults(workspace))
    os.environ.setdefault("PREFECT_SERVER_ALLOW_EPHEMERAL_MODE", "true")
    flow = runpy.run_path(str(workspace.root / "flows" / f"{name}.py"))[name]
    try:
        state = flow(**parameters, return_state=True)
    except RuntimeError as error:
        if server_url := os.environ.get("PREFECT_API_URL"):
            raise JobError(f"Prefect at {server_url}: {error} Start it, or unset PREFECT_API_URL.") from error
        raise
    if not state.is_completed():
        raise JobError(state.message or f"The flow {name} did not complete.")
