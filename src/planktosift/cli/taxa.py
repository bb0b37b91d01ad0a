"""Commands that edit taxa.csv."""

from collections.abc import Generator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Typer

from planktosift.cli.common import print_lines, print_table
from planktosift.workspace.layout import Workspace

if TYPE_CHECKING:
    from planktosift.labels.editor import TaxaEditor

app = Typer(description="List, rename and merge classes. No model or answer is changed.", no_args_is_help=True)


@contextmanager
def _open_editor() -> Generator[TaxaEditor]:
    from planktosift.labels.editor import edit_taxa
    from planktosift.review.known_classes import find_champion, get_stored_classes
    from planktosift.review.queue import open_queue

    workspace = Workspace.find()
    with open_queue(workspace) as queue:
        stored_classes = get_stored_classes(queue, find_champion(workspace)[0])
    with edit_taxa(workspace, stored_classes) as editor:
        yield editor


@app.command("list")
def list_taxa() -> None:
    """List the classes."""
    with _open_editor() as editor:
        taxa = editor.taxa
        catalogue = editor.catalogue
    rows = []
    for name in catalogue.sorted_names:
        kind = "junk" if catalogue.is_junk_by_class[name] else "taxon"
        groups = " < ".join(taxa.get_ancestors(name))
        limit = taxa.get_entry(name).limit_per_l
        rows.append([name, kind, groups, "" if limit is None else f"{limit:g}", ", ".join(taxa.get_aliases(name))])
    print_table(["class", "kind", "groups", "limit per litre", "other names"], rows)
    print_lines(*taxa.describe_unmatched_rows(editor.stored_classes))


@app.command("rename")
def rename_class(old: str, new: str) -> None:
    """Give a class or a group another name."""
    with _open_editor() as editor:
        message = editor.rename_class(old, new)
    print(message)


@app.command("merge")
def merge_classes(source: Annotated[str, Argument(metavar="FROM")], into: str) -> None:
    """Count one class as another."""
    with _open_editor() as editor:
        message = editor.merge_classes(source, into)
    print(message)


@app.command("separate")
def separate_class(label: str) -> None:
    """Undo a merge."""
    with _open_editor() as editor:
        message = editor.separate_class(label)
    print(message)


@app.command("check")
def check_labels() -> None:
    """Find the library's labels that are probably wrong. It takes about as long as a training."""
    from planktosift.config.params_file import read_params
    from planktosift.pipeline.label_check import find_label_issues
    from planktosift.workspace.lock import lock_workspace

    with lock_workspace(workspace := Workspace.find()):
        print(find_label_issues(workspace, read_params(workspace.params)))
