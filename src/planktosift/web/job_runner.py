"""Commands that the app runs as child processes. They wait for the workspace lock, and end with the server."""

import subprocess
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from planktosift.web.schemas import Json
from planktosift.workspace.layout import Workspace
from planktosift.workspace.lock import get_lock_path
from planktosift.workspace.supervisor import run_supervised

MAX_OUTPUT_LINES = 12


class JobRunner:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._lock = threading.Lock()
        self._exit_stack = ExitStack()
        self._processes: dict[str, subprocess.Popen[str]] = {}

    def start_job(self, name: str, arguments: Sequence[str]) -> None:
        """Run `planktosift` with `arguments` as the job `name`, unless that job is running."""
        with self._lock:
            if self.get_status(name)["state"] == "running":
                return
            self._workspace.logs.mkdir(parents=True, exist_ok=True)
            lock_path = get_lock_path(self._workspace, f"page-{name}")
            with self._get_log_path(name).open("wb") as log_file:
                job = run_supervised(
                    ["planktosift", *arguments], lock_path, cwd=self._workspace.root, stdout=log_file, stderr=log_file
                )
                self._processes[name] = self._exit_stack.enter_context(job)

    def get_status(self, name: str) -> Json:
        """Return the job's `state` (idle, running, done or failed) and the last lines of its `output`."""
        process = self._processes.get(name)
        if not process:
            return {"state": "idle", "output": ""}
        state = {None: "running", 0: "done"}.get(process.poll(), "failed")
        lines = self._get_log_path(name).read_text("utf-8", errors="replace").strip().splitlines()
        return {"state": state, "output": "\n".join(lines[-MAX_OUTPUT_LINES:])}

    def close(self) -> None:
        """Terminate all running jobs."""
        self._exit_stack.close()

    def _get_log_path(self, name: str) -> Path:
        return self._workspace.logs / f"page-{name}.log"
