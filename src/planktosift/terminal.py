"""Log output and progress bars for a terminal."""

import logging
import os
import re
import shlex
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, SpinnerColumn, TextColumn

logger = logging.getLogger(__name__)
# Class and file names must never be parsed as markup.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

LOG_INTERVAL_SECONDS = 20


class _CallbackHandler(logging.Handler):
    def __init__(self, callback: Callable[[str], None]) -> None:
        super().__init__()
        self._callback = callback

    def emit(self, record: logging.LogRecord) -> None:
        self._callback(record.getMessage())


@contextmanager
def redirect_log(callback: Callable[[str], None] = console.print) -> Generator[None]:
    """Pass this package's messages of level INFO and above to `callback`, and to no other handler.

    The default prints them to standard error, above any live progress bar.
    """
    package_logger = logging.getLogger("planktosift")
    previous_state = package_logger.handlers, package_logger.propagate, package_logger.level
    package_logger.handlers = [_CallbackHandler(callback)]
    package_logger.propagate = False
    package_logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        package_logger.handlers, package_logger.propagate, level = previous_state
        package_logger.setLevel(level)


def quote_argument(argument: str, windows: bool = os.name == "nt") -> str:
    """Quote `argument` for a shell command that a message suggests."""
    if not windows:
        return shlex.quote(argument)
    if re.fullmatch(r"[\w\\/:.-]+", argument):
        return argument
    # Command Prompt accepts only double quotes, but PowerShell expands $ and ` inside them.
    return "'{}'".format(argument.replace("'", "''")) if set(argument) & set("$`") else f'"{argument}"'


@contextmanager
def track_progress(task: str, total: int | None = None, completed: int = 0) -> Generator[Callable[[int], None]]:
    """Yield a function that adds to the count of completed items.

    A terminal shows a live bar. Otherwise a line is logged at most every LOG_INTERVAL_SECONDS.
    """
    if console.is_terminal:
        columns = Progress.get_default_columns() if total else (SpinnerColumn(), TextColumn(task))
        with Progress(*columns, MofNCompleteColumn(), console=console, transient=True) as bar:
            task_id = bar.add_task(task, total=total, completed=completed)
            yield lambda count: bar.advance(task_id, count)
        return

    initial_count = completed
    start_time = last_log_time = time.monotonic()

    def advance(count: int) -> None:
        nonlocal completed, last_log_time
        completed += count
        now = time.monotonic()
        if now - last_log_time < LOG_INTERVAL_SECONDS:
            return
        last_log_time = now
        if total:
            remaining_seconds = (now - start_time) * (total - completed) / max(completed - initial_count, 1)
            logger.info(f"{task}: {completed:,} of {total:,}, about {timedelta(seconds=round(remaining_seconds))} left")
        else:
            logger.info(f"{task}: {completed:,}")

    yield advance
