"""The `planktosift` command. Commands import their dependencies lazily, which keeps start-up fast."""

import atexit
import gc
import sys
from pathlib import Path

import typer

from planktosift.cli import demo, inference, labels, observatory, registry, samples, services, training
from planktosift.cli.common import exit_on_user_error
from planktosift.terminal import redirect_log
from planktosift.workspace.layout import Workspace
from planktosift.workspace.startup import prepare_workspace

app = typer.Typer(
    description=(
        "Name the known plankton taxa and reject the rest. Commands act on the workspace in the current folder."
    ),
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (training, inference, labels, registry, observatory, samples, services, demo):
    app.add_typer(module.app)


@app.callback()
def prepare_process(context: typer.Context) -> None:
    from planktosift.imaging.decoding import configure_image_libraries

    configure_image_libraries()
    if (workspace := Workspace(Path().resolve())).exists():
        prepare_workspace(workspace, in_stage=context.invoked_subcommand == "stage")


def _skip_final_collection() -> None:
    # Triton, which torch loads for training, prints a leak report unless its objects are collected at exit.
    if "triton" not in sys.modules:
        gc.freeze()


def main() -> None:
    # Importing the libraries creates millions of objects. Scanning them for cycles, during import and again at exit,
    # would take nearly half of a short command's time.
    gc.set_threshold(50_000, 20)
    atexit.register(_skip_final_collection)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    with redirect_log(), exit_on_user_error():
        app(prog_name="planktosift")
