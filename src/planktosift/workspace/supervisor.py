"""Run a child process that terminates with its parent, however the parent exits.

A supervisor process runs between the two, and reads a pipe from the parent. When the pipe closes, which also happens
if the parent is killed, it stops the child's whole process tree. It holds a file lock until that tree has exited.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock

STOP_TIMEOUT_SECONDS = 15
# Windows sends SIGBREAK where other systems send SIGHUP.
STOP_SIGNALS = [member for member in signal.Signals if member.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]


@contextmanager
def run_supervised(arguments: Sequence[object], lock_path: Path, **options: Any) -> Generator[subprocess.Popen[str]]:
    """Run `python -m` with `arguments` until the block exits. `options` go to `Popen`, and the output is UTF-8."""
    options["env"] = {**os.environ, "PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1", **options.get("env", {})}
    command = [sys.executable, "-m", __name__, str(lock_path), *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, encoding="utf-8", errors="replace", **options) as process:
        try:
            yield process
        finally:
            assert process.stdin
            process.stdin.close()
            process.wait()


def wait_for_supervisor(lock_path: Path) -> None:
    """Block until the supervisor that holds `lock_path`, if any, has stopped its process tree."""
    with FileLock(lock_path):
        pass


def _supervise_module(arguments: Sequence[str]) -> int:
    stop_event = threading.Event()
    received_signals: list[int] = []
    # A handler that set the event could deadlock with the wait that it interrupts.
    for stop_signal in STOP_SIGNALS:
        signal.signal(stop_signal, lambda number, _: received_signals.append(number))
    child = subprocess.Popen([sys.executable, "-m", *arguments], stdin=subprocess.DEVNULL)

    def stop_after(blocking_call: Callable[[], object]) -> None:
        blocking_call()
        stop_event.set()

    for blocking_call in (child.wait, lambda: os.read(sys.stdin.fileno(), 1)):
        threading.Thread(target=stop_after, args=[blocking_call], daemon=True).start()
    # An orphan is no longer listed as a descendant, so the tree is polled while it runs.
    process_tree: set[psutil.Process] = set()
    while not (stop_event.wait(1) or received_signals):
        process_tree = _refresh_process_tree(process_tree)
    succeeded = child.returncode == 0
    _stop_process_tree(process_tree)
    return 0 if succeeded else 1


def _refresh_process_tree(tracked: set[psutil.Process]) -> set[psutil.Process]:
    """Return the live descendants of this process, and the live `tracked` processes with their descendants."""
    processes = set(psutil.Process().children(recursive=True))
    for orphan in tracked - processes:
        with suppress(psutil.Error):
            processes |= {orphan, *orphan.children(recursive=True)}
    return set(filter(_is_alive, processes))


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


def _stop_process_tree(tracked: set[psutil.Process]) -> None:
    # Suspend first, so that no process can spawn an untracked child.
    process_tree: set[psutil.Process] = set()
    while unsuspended := _refresh_process_tree(tracked | process_tree) - process_tree:
        _signal_processes(unsuspended, psutil.Process.suspend)
        process_tree |= unsuspended
    _signal_processes(process_tree, psutil.Process.terminate)
    _signal_processes(process_tree, psutil.Process.resume)
    deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
    while process_tree := _refresh_process_tree(process_tree):
        if time.monotonic() > deadline:
            _signal_processes(process_tree, psutil.Process.kill)
        time.sleep(0.1)


def _signal_processes(processes: set[psutil.Process], send_signal: Callable[[psutil.Process], None]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            send_signal(process)


if __name__ == "__main__":
    with FileLock(sys.argv[1]):
        exit_code = _supervise_module(sys.argv[2:])
    # On Windows, a normal exit would wait for the thread that reads the pipe.
    os._exit(exit_code)
