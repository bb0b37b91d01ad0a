"""Edit taxa.csv. No model, answer or count is rewritten, so every edit is reversible."""

import csv
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import replace

from filelock import FileLock

from planktosift.errors import StorageError, UsageError, suggest_name
from planktosift.io.atomic import write_atomically
from planktosift.io.tables.writer import escape_formula
from planktosift.labels.catalogue import ClassCatalogue, is_same_name, normalize_name
from planktosift.labels.taxa import Taxa, TaxonEntry, read_taxa
from planktosift.workspace.layout import Workspace

# Column of taxa.csv -> field of TaxonEntry.
_FIELD_BY_COLUMN = {
    "label": "label",
    "kind": "kind",
    "parent": "parent",
    "same_as": "same_as",
    "scientificName": "scientific_name",
    "scientificNameID": "scientific_name_id",
    "limit_per_l": "limit_per_l",
    "carbon": "carbon",
}


class TaxaEditor:
    """Edits a copy of `taxa` in memory. Methods that return a string return a message for the user."""

    def __init__(self, taxa: Taxa, stored_classes: dict[str, bool]) -> None:
        self.entries = dict(taxa.entries)
        self.taxa = Taxa(self.entries)
        self.stored_classes = stored_classes

    @property
    def catalogue(self) -> ClassCatalogue:
        return ClassCatalogue.from_classes(self.stored_classes, self.taxa)

    def list_names(self) -> set[str]:
        """Return the current names of all classes, groups and other rows."""
        row_names = map(self.taxa.get_current_name, self.entries)
        return {*self.catalogue.is_junk_by_class, *self.taxa.get_groups(), *row_names}

    def resolve_existing_name(self, user_input: str) -> str:
        name = self._resolve_name(user_input)
        if name not in (names := self.list_names()):
            raise UsageError(f"No class or group is named '{user_input}'. {suggest_name(user_input, names)}")
        return name

    def rename_class(self, old_name: str, new_name: str) -> str:
        """Rename a class or a group. `old_name` stays as an alias."""
        old_name = self.resolve_existing_name(old_name)
        new_name = normalize_name(new_name)
        for name in [*self.list_names(), *self.entries]:
            if self.taxa.get_current_name(name) != old_name and is_same_name(name, new_name):
                raise UsageError(f"The name {name} is taken. To make one class of the two, merge {old_name} into it.")
        if new_name != old_name:
            kind = self._get_kind(old_name)
            self.entries[new_name] = replace(self.taxa.get_entry(old_name), label=new_name, kind=kind)
            self.entries[old_name] = TaxonEntry(old_name, same_as=new_name)
        return f"{old_name} is now {new_name}."

    def merge_classes(self, source: str, target: str) -> str:
        """Count `source` as `target`. The row of `source` keeps its other cells, for `separate_class`."""
        source = self.resolve_existing_name(source)
        target = self.resolve_existing_name(target)
        if source == target:
            return f"They are one class already, {target}."
        source_entry = self.taxa.get_entry(source)
        target_entry = self.taxa.get_entry(target)
        # The merged class takes the lower limit, so that a merge never disables a notice.
        limits = [entry.limit_per_l for entry in (source_entry, target_entry) if entry.limit_per_l is not None]
        is_child_of_source = self.taxa.get_current_name(target_entry.parent) == source
        parent = source_entry.parent if is_child_of_source else target_entry.parent
        self.entries[target] = replace(target_entry, parent=parent, limit_per_l=min(limits, default=None))
        self.entries[source] = replace(source_entry, same_as=target)
        return f"{source} now counts as {target}." + (f" Its limit is {min(limits):g} per litre." if limits else "")

    def separate_class(self, label: str) -> str:
        """Undo the merge of `label`. Answers from after the merge keep the class that they named."""
        entry = self.entries.get(label)
        if not entry or not entry.same_as:
            merged_labels = [name for name, row in self.entries.items() if row.same_as]
            raise UsageError(f"'{label}' was not merged into another class. {suggest_name(label, merged_labels)}")
        self.entries[label] = replace(entry, same_as="")
        return f"{label} is a class of its own again."

    def update_entry(self, entry: TaxonEntry) -> str:
        """Overwrite the row of the existing class or group `entry.label`, except for its extra columns."""
        name = self.resolve_existing_name(entry.label)
        parent = entry.parent and self._resolve_name(entry.parent)
        extra_columns = self.taxa.get_entry(name).extra_columns
        self.entries[name] = replace(entry, label=name, parent=parent, same_as="", extra_columns=extra_columns)
        return f"Saved {name}."

    def set_junk(self, name: str, is_junk: bool) -> None:
        self.entries[name] = replace(self.taxa.get_entry(name), kind="junk" if is_junk else "taxon")

    def _resolve_name(self, user_input: str) -> str:
        return user_input if user_input in self.list_names() else self.catalogue.resolve_name(user_input)

    def _get_kind(self, name: str) -> str:
        catalogue = self.catalogue
        if name in catalogue:
            return "junk" if catalogue.is_junk_by_class[name] else "taxon"
        return self.taxa.get_entry(name).kind


@contextmanager
def edit_taxa(workspace: Workspace, stored_classes: dict[str, bool]) -> Generator[TaxaEditor]:
    """Lock taxa.csv, yield an editor, and write the file if the block succeeds and changes a row.

    `stored_classes` maps the labels of the model and of the answers to is_junk.
    """
    workspace.lock.parent.mkdir(exist_ok=True)
    with FileLock(workspace.lock.with_name("taxa.lock")):
        original = read_taxa(workspace)
        editor = TaxaEditor(original, stored_classes)
        yield editor
        editor.taxa.check_cycles()
        if editor.entries != original.entries:
            _write_taxa(workspace, list(editor.entries.values()))


def _write_taxa(workspace: Workspace, entries: list[TaxonEntry]) -> None:
    extra_columns = list(dict.fromkeys(column for entry in entries for column in entry.extra_columns))
    try:
        # Without the byte order mark, Excel decodes non-ASCII characters incorrectly.
        with (
            write_atomically(workspace.taxa) as temporary_path,
            temporary_path.open("w", encoding="utf-8-sig", newline="") as stream,
        ):
            writer = csv.writer(stream)
            writer.writerow([*_FIELD_BY_COLUMN, *map(escape_formula, extra_columns)])
            for entry in entries:
                values = [getattr(entry, field) for field in _FIELD_BY_COLUMN.values()]
                writer.writerow(map(_format_cell, [*values, *map(entry.extra_columns.get, extra_columns)]))
    except PermissionError as error:
        raise StorageError(f"{workspace.taxa} cannot be written. If a spreadsheet has it open, close it.") from error


def _format_cell(value: str | float | None) -> str:
    return f"{value:.15g}" if isinstance(value, float) else escape_formula(value or "")
