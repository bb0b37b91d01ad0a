"""One child process of `planktosift up`, with its log file and readiness check."""

import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager
from http import HTTPStatus

from planktosift.errors import JobError
from planktosift.workspace.layout import Workspace
from planktosift.workspace.lock import get_lock_path
from planktosift.workspace.supervisor import run_supervised

START_TIMEOUT_SECONDS = 300
START_POLL_SECONDS = 0.2
REQUEST_TIMEOUT_SECONDS = 10
MAX_LOG_BYTES = 2**24


class Service:
    """It runs in its own process group, so that Ctrl-C reaches only `up`, which stops the services in order."""

    def __init__(self, workspace: Workspace, name: str) -> None:
        self.name = name
        self.log_path = workspace.logs / f"{name}.log"
        self.lock_path = get_lock_path(workspace, name)
        self._working_directory = workspace.root

    @contextmanager
    def run(self, module_arguments: Sequence[object], variables: Mapping[str, str]) -> Generator[None]:
        """Run `python -m` with `module_arguments` and the environment `variables`, until the block ends."""
        self.log_path.parent.mkdir(exist_ok=True)
        self.log_path.write_bytes(b"")
        with (
            self.log_path.open("ab") as self._log_file,
            run_supervised(
                module_arguments,
                self.lock_path,
                cwd=self._working_directory,
                env=variables,
                stdout=self._log_file,
                stderr=self._log_file,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            ) as self._process,
        ):
            yield

    def poll(self) -> None:
        """Raise JobError if the process has exited, and truncate its log if that exceeds MAX_LOG_BYTES."""
        if self._process.poll() is not None:
            last_line = "".join(self._read_log().strip().splitlines()[-1:])
            raise JobError(f"{self.name} has stopped: {last_line}\nIts log is {self.log_path}.")
        if self.log_path.stat().st_size > MAX_LOG_BYTES:
            # The process shares this file offset, and on Windows it writes at the offset instead of appending.
            self._log_file.seek(0)
            self._log_file.truncate()

    def wait_for_url(self, url: str) -> None:
        self._wait_until(lambda: is_responding(url))

    def wait_for_message(self, message: str) -> None:
        self._wait_until(lambda: message in self._read_log())

    def _wait_until(self, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while not is_ready():
            self.poll()
            if time.monotonic() > deadline:
                raise JobError(f"{self.name} did not start in {START_TIMEOUT_SECONDS} s. Its log is {self.log_path}.")
            time.sleep(START_POLL_SECONDS)

    def _read_log(self) -> str:
        return self.log_path.read_text("utf-8", errors="replace")


def is_responding(url: str) -> bool:
    """Return whether a direct GET of `url` succeeds, or fails only for lack of credentials."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        opener.open(url, timeout=REQUEST_TIMEOUT_SECONDS).close()
    except urllib.error.HTTPError as error:
        error.close()
        return error.code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
    except OSError, ValueError:
        return False
    return True
