"""Parameters, error handling and output formatting that several commands share."""

import os
import sys
from collections.abc import Generator, Iterable
from contextlib import contextmanager
from typing import Annotated, Literal

from typer import Argument, Option

from planktosift.errors import PlanktosiftError

MAX_MLFLOW_MESSAGE_LENGTH = 500

SourcesArgument = Annotated[
    list[str],
    Argument(metavar="SOURCE...", description="Folders, zips, tables, bins or images, on disk or at s3://."),
]
ModelOption = Annotated[str, Option("--model", metavar="REF", description="An alias, a version or a bundle folder.")]
SamplesOption = Annotated[
    str | None, Option("--samples", metavar="CSV", description="The time, place, depth and volume of samples.")
]
WhoOption = Annotated[
    str | None, Option("--who", metavar="NAME", description="Whose answers these are. By default, your login.")
]
HostOption = Annotated[
    str, Option("--host", description="Any address but loopback needs a secret in PLANKTOSIFT_TOKEN.")
]
EngineOption = Annotated[
    Literal["local", "ray"], Option("--engine", description="ray uses RAY_ADDRESS, or starts a cluster.")
]
ClassLevelOption = Annotated[
    str,
    Option(
        "--class-level",
        metavar="N",
        description="Which folders are the classes: 1 for the top ones, 2 for those in them, or last.",
    ),
]


def format_user_error(error: Exception) -> str | None:
    """Return the message for an `error` that a user can fix, or None if it is a bug."""
    if isinstance(error, PlanktosiftError):
        return str(error)
    if isinstance(error, ModuleNotFoundError):
        return (
            f"this command needs {error.name}, which is not installed. "
            "A scoring-only install cannot train or run the services. For those, install all of Planktosift."
        )
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}." if error.filename else str(error)
    # An isinstance check would import MLflow for every command.
    if type(error).__module__.startswith("mlflow."):
        tracking_uri = os.environ.get("MLFLOW_TRACKING_URI", "mlruns/")
        return f"MLflow, at {tracking_uri}: {str(error)[:MAX_MLFLOW_MESSAGE_LENGTH]}"
    return None


@contextmanager
def exit_on_user_error() -> Generator[None]:
    """Exit with a message and no traceback on an error that a user can fix."""
    try:
        yield
    except Exception as error:
        if (message := format_user_error(error)) is None:
            raise
        sys.exit(f"Error: {message}")


def print_flushed(line: str) -> None:
    print(line, flush=True)


def print_lines(*lines: str | None) -> None:
    """Print each of `lines` that is not empty."""
    for line in filter(None, lines):
        print(line)


def print_table(header: list[str], rows: Iterable[list[str]]) -> None:
    """Print left-aligned columns, or nothing if there are no `rows`."""
    lines = [header, *rows]
    if len(lines) == 1:
        return
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths, strict=True)).rstrip())
