"""Commands that collect, list and undo answers."""

import getpass
import os
from typing import Annotated

from typer import Argument, Option, Typer

from planktosift.cli import taxa
from planktosift.cli.common import HostOption, WhoOption, print_table
from planktosift.errors import UsageError
from planktosift.workspace.layout import Workspace

app = Typer()
answers_app = Typer(description="List and undo imports and other answers.", no_args_is_help=True)
app.add_typer(answers_app, name="answers")
app.add_typer(taxa.app, name="taxa")


@app.command("review")
def serve_review_app(
    port: int = 8765,
    host: HostOption = "127.0.0.1",
    who: Annotated[str | None, Option(metavar="NAME", description="The name to offer when the page asks.")] = None,
) -> None:
    """Serve the app: review, samples, series, taxa and answers."""
    from planktosift.web import server

    workspace = Workspace.find()
    token = os.environ.get("PLANKTOSIFT_TOKEN")
    server.validate_exposure(host, token)
    listener = server.create_listener(host, port, "--port")
    print(f"Review at {server.format_url(host, listener.getsockname()[1], token)}  (Ctrl-C stops it)", flush=True)
    server.run_server(workspace, listener, who, token)


@app.command("queue")
def export_queue(
    out: Annotated[str, Option(metavar="FILE", description="A .csv or .parquet, with an empty column answer.")],
) -> None:
    """List the images that wait for review."""
    from planktosift.io.outputs import check_output_is_not_input
    from planktosift.io.predictions import open_predictions_writer
    from planktosift.review.queue import open_queue

    workspace = Workspace.find()
    check_output_is_not_input(out, [str(workspace.taxa)])
    with open_queue(workspace) as queue, open_predictions_writer(out, "reason", "answer") as write_rows:
        write_rows((*prediction, reason, "") for prediction, reason in queue.iter_pending())
        pending_count = queue.count_pending()
    print(f"Listed {pending_count:,} images in {out}. Fill in the column answer, then: planktosift label {out}")


@app.command("label")
def import_answers(
    file: Annotated[
        str, Argument(metavar="FILE", description="A table of id and answer or label, or an EcoTaxa export.")
    ],
    *,
    source: Annotated[
        list[str] | None, Option(description="Where the images are, if not in the queue. Repeatable.")
    ] = None,
    junk: Annotated[
        list[str] | None, Option(metavar="CLASS", description="A label that is no taxon. Repeatable.")
    ] = None,
    new: Annotated[list[str] | None, Option(metavar="CLASS", description="A name that only looks mistyped.")] = None,
    replace: Annotated[bool, Option("--replace", description="Replace earlier answers that differ.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", description="Say what would change, and record nothing.")] = False,
    who: WhoOption = None,
) -> None:
    """Take answers from a file."""
    from planktosift.review.label_import import import_labels

    result = import_labels(
        Workspace.find(),
        file,
        source or [],
        junk or [],
        who or getpass.getuser(),
        new=new or [],
        replace=replace,
        dry_run=dry_run,
    )
    print(result.format_summary())


@answers_app.command("list")
def list_answers(
    include_all: Annotated[bool, Option("--all", description="Also those given on the page.")] = False,
) -> None:
    """List the imports, the latest first."""
    from planktosift.labels.actions import IMPORT_ORIGINS, list_actions
    from planktosift.labels.log import open_log

    with open_log(Workspace.find()) as log:
        actions = list_actions(log, origins=None if include_all else IMPORT_ORIGINS)
    rows = (
        [
            str(action.number),
            action.time,
            action.who,
            f"{action.origin} {action.note}",
            f"{action.images:,}",
            f"{action.model_agreement_count:,}",
            action.undone_by or "",
        ]
        for action in actions
    )
    print_table(["number", "time", "who", "from", "images", "same as the model", "undone by"], rows)
    if not actions:
        print(
            "There are no answers yet." if include_all else "No file was imported. --all also lists the page's answers."
        )


@answers_app.command("undo")
def undo_answers(
    number: Annotated[int, Argument(description="As `answers list` gives it.")], who: WhoOption = None
) -> None:
    """Take back an import, or another group of answers. What it replaced counts again."""
    from planktosift.labels.actions import list_actions
    from planktosift.labels.log import open_log

    with open_log(Workspace.find()) as log:
        if not (matches := list_actions(log, number=number)):
            raise UsageError(f"No answers have the number {number}. See `planktosift answers list --all`.")
        (action,) = matches
        is_undone = log.undo_action(action.action, who or getpass.getuser())
    description = f"{action.images:,} answers by {action.who} of {action.time}"
    print(f"Took back the {description}." if is_undone else f"The {description} were taken back before.")
