"""Commands on the samples that `watch` has recorded."""

from collections.abc import Generator
from contextlib import contextmanager
from sqlite3 import Connection
from typing import Annotated

from typer import Argument, Context, Option, Typer

from planktosift.cli.common import print_table
from planktosift.workspace.layout import Workspace

app = Typer(name="samples", rich_markup_mode=None)

SampleNamesArgument = Annotated[list[str] | None, Argument(metavar="[SAMPLE]...")]
SourceOption = Annotated[
    str | None, Option("--source", metavar="SOURCE", description="Only its samples; without names, all of them.")
]


@app.callback(invoke_without_command=True)
def list_samples(context: Context) -> None:
    """List the watched samples, or leave some out of the counts."""
    if context.invoked_subcommand:
        return
    from planktosift.config.params_file import read_params
    from planktosift.history.database import open_history
    from planktosift.history.sample_tables import load_sample_tables
    from planktosift.history.samples import count_sample_objects, load_samples

    workspace = Workspace.find()
    with open_history(workspace) as connection:
        table = load_samples(connection, load_sample_tables(workspace, connection, read_params(workspace.params)))
        table = table.drop(columns="objects").join(count_sample_objects(connection).reindex(table.index, fill_value=0))
    if table.empty:
        print("No sample is recorded yet. Run `planktosift watch SOURCE`.")
        return
    listing = table[["source", "sample", "time", "volume_ml", "objects"]].assign(with_files=table.present)
    listing["state"] = table.finished.map({True: "counted", False: "unfinished"}).where(~table.excluded, "excluded")
    listing["volume_ml"] = listing.volume_ml.map("{:g}".format, na_action="ignore")
    print_table(list(listing), listing.astype(object).fillna("-").astype(str).to_numpy().tolist())


@app.command("exclude")
def exclude_samples(names: SampleNamesArgument = None, source: SourceOption = None) -> None:
    """Leave samples out of the counts and the questions. They stay in the record."""
    from planktosift.history.samples import set_samples_excluded

    with _lock_history(source) as (connection, source_name):
        sample_count = set_samples_excluded(connection, names or [], source_name, excluded=True)
    print(f"Excluded {sample_count:,} sample(s). Next: planktosift report")


@app.command("include")
def include_samples(names: SampleNamesArgument = None, source: SourceOption = None) -> None:
    """Count excluded samples again."""
    from planktosift.history.samples import set_samples_excluded

    with _lock_history(source) as (connection, source_name):
        sample_count = set_samples_excluded(connection, names or [], source_name, excluded=False)
    print(f"Included {sample_count:,} sample(s). Next: planktosift report")


@app.command("forget")
def forget_samples(
    names: SampleNamesArgument = None,
    source: SourceOption = None,
    yes: Annotated[bool, Option("--yes", description="Even if their images have gone.")] = False,
) -> None:
    """Delete samples from the record. Answers stay, and files that are still watched are read anew."""
    from planktosift.history.samples import delete_samples

    with _lock_history(source) as (connection, source_name):
        object_count = delete_samples(connection, names or [], source_name, include_archived=yes)
    print(f"Forgot {object_count:,} object(s). Next: planktosift report")


@contextmanager
def _lock_history(source: str | None) -> Generator[tuple[Connection, str | None]]:
    """Lock the workspace, and yield a connection to its history and the stored name of `source`."""
    from planktosift.history.database import open_history
    from planktosift.history.sources import get_source_name
    from planktosift.workspace.lock import lock_workspace

    with lock_workspace(workspace := Workspace.find()), open_history(workspace) as connection:
        yield connection, source and get_source_name(workspace, source)
