"""Read taxa.csv. Models, answers and counts keep their stored labels, which this table maps to current names."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field

from planktosift.errors import InputError, suggest_name
from planktosift.io.tables.reader import Row, read_table
from planktosift.io.tables.values import MISSING_VALUES, infer_decimal_mark, parse_number
from planktosift.workspace.layout import Workspace

# Normalized column name -> accepted aliases.
REQUIRED_COLUMNS = {"label": ("class", "category")}
OPTIONAL_COLUMNS = {
    "kind": (),
    "parent": ("group",),
    "same_as": ("sameas",),
    "scientificname": ("scientific_name",),
    "scientificnameid": ("scientific_name_id", "aphiaid", "aphia_id", "lsid"),
    "limit_per_l": ("limit",),
    "carbon": (),
}
CLASS_KINDS = ("taxon", "junk")
KINDS = (*CLASS_KINDS, "group")
CARBON_FORMULAS = ("diatom", "protist")
LSID_PREFIX = "urn:lsid:marinespecies.org:taxname:"


@dataclass(frozen=True)
class TaxonEntry:
    """One row of taxa.csv. An empty cell is "" or None."""

    label: str
    kind: str = ""
    """One of KINDS. If it is empty, the model or the answers determine the kind."""
    parent: str = ""
    same_as: str = ""
    scientific_name: str = ""
    scientific_name_id: str = ""
    """A WoRMS LSID, set if and only if `scientific_name` is."""
    limit_per_l: float | None = None
    carbon: str | float | None = None
    """One of CARBON_FORMULAS, which are functions of biovolume, or picograms per object."""
    extra_columns: Mapping[str, str] = field(default_factory=dict, compare=False)
    """Cells of user-defined columns."""


@dataclass(frozen=True)
class Taxa:
    entries: Mapping[str, TaxonEntry] = field(default_factory=dict)
    """By label, including the labels that were renamed or merged."""

    def get_current_name(self, label: str) -> str:
        return [label, *self._follow_links(label, "same_as", lambda entry: entry.same_as)][-1]

    def get_aliases(self, name: str) -> list[str]:
        """Return the labels that were renamed to `name` or merged into it."""
        return [label for label in self.entries if label != name and self.get_current_name(label) == name]

    def get_entry(self, label: str) -> TaxonEntry:
        """Return the row of the current name of `label`, or an empty entry."""
        name = self.get_current_name(label)
        return self.entries.get(name, TaxonEntry(name))

    def resolve_classes(self, stored_classes: Mapping[str, bool]) -> dict[str, bool]:
        """Convert a map from stored label to is_junk to current names, in the same order. A row's kind overrides."""
        is_junk_by_class: dict[str, bool] = {}
        for label, is_junk in stored_classes.items():
            entry = self.get_entry(label)
            if entry.kind in CLASS_KINDS:
                is_junk_by_class.setdefault(entry.label, entry.kind == "junk")
            else:
                is_junk_by_class.setdefault(entry.label, stored_classes.get(entry.label, is_junk))
        return is_junk_by_class

    def get_ancestors(self, label: str) -> list[str]:
        """Return the groups that contain `label`, the innermost first."""

        def get_parent(entry: TaxonEntry) -> str:
            return entry.parent and self.get_current_name(entry.parent)

        return list(self._follow_links(self.get_current_name(label), "parent", get_parent))

    def get_groups(self, classes: Collection[str] | None = None) -> dict[str, list[str]]:
        """Map each parent to the current names of its descendants.

        With `classes`, only those are members, and a parent that is one of them is a member of its own group.
        """
        groups: dict[str, list[str]] = {}
        names = dict.fromkeys(map(self.get_current_name, self.entries if classes is None else classes))
        for name in names:
            for parent in self.get_ancestors(name):
                groups.setdefault(parent, [parent] if classes is not None and parent in names else []).append(name)
        return groups

    def describe_unmatched_rows(self, classes: Collection[str]) -> list[str]:
        """Return a warning for each non-empty row whose label is neither one of `classes` nor a group."""
        names = set(map(self.get_current_name, classes)) | self.get_groups().keys()
        return [
            f"taxa.csv: no model or answer has a class '{label}', so its row has no effect yet. "
            + suggest_name(label, names)
            for label, entry in self.entries.items()
            if self.get_current_name(label) not in names and entry != TaxonEntry(label)
        ]

    def check_cycles(self) -> None:
        """Raise InputError if the column `same_as` or `parent` forms a cycle."""
        for label in self.entries:
            self.get_ancestors(label)

    def _follow_links(self, label: str, column: str, get_link: Callable[[TaxonEntry], str]) -> Iterator[str]:
        path = [label]
        while (entry := self.entries.get(path[-1])) and (next_label := get_link(entry)):
            if next_label in path:
                cycle = " > ".join([*path[path.index(next_label) :], next_label])
                raise InputError(f"The column {column} goes round in a circle ({cycle}). Empty one of them.")
            path.append(next_label)
            yield next_label


def read_taxa(workspace: Workspace) -> Taxa:
    """Read the workspace's taxa.csv. A missing file gives an empty table."""
    return read_taxa_table(str(workspace.taxa)) if workspace.taxa.exists() else Taxa()


def read_taxa_table(location: str) -> Taxa:
    """Read a table from a path or an S3 URL. Only the column `label` is required."""
    rows = list(read_table(location, REQUIRED_COLUMNS, OPTIONAL_COLUMNS))
    decimal_mark = infer_decimal_mark(row.get(column, "") for row in rows for column in ("limit_per_l", "carbon"))
    entries: dict[str, TaxonEntry] = {}
    for row in rows:
        try:
            entry = parse_entry(row, decimal_mark)
        except InputError as error:
            raise InputError(f"{row.location}: {error}") from error
        if entries.setdefault(entry.label, entry) != entry:
            raise InputError(f"{row.location}: {entry.label} is listed above as another taxon. Keep one row.")
    taxa = Taxa(entries)
    try:
        taxa.check_cycles()
    except InputError as error:
        raise InputError(f"{location}: {error}") from error
    return taxa


def parse_entry(row: Row | Mapping[str, str], decimal_mark: str | None) -> TaxonEntry:
    """Parse cells by normalized column name. `decimal_mark` is None if the table does not determine it."""
    label = row["label"]
    cells = {column: row.get(column, "") for column in OPTIONAL_COLUMNS}
    if not label:
        raise InputError("the label is empty. Fill it in or delete the row.")
    kind = cells["kind"].casefold()
    if kind not in ("", *KINDS):
        raise InputError(f"'{cells['kind']}' is no kind. {suggest_name(kind, KINDS)}")
    scientific_name = cells["scientificname"]
    identifier = cells["scientificnameid"]
    id_match = re.fullmatch(rf"(?:{re.escape(LSID_PREFIX)})?(\d+)(?:[.,]0+)?", identifier, re.IGNORECASE)
    if (scientific_name or identifier) and not (scientific_name and id_match):
        raise InputError(f"{label} needs both a scientificName and a WoRMS id, such as {LSID_PREFIX}1080 or 1080.")
    return TaxonEntry(
        label=label,
        kind=kind,
        parent=cells["parent"],
        same_as="" if cells["same_as"] == label else cells["same_as"],
        scientific_name=scientific_name,
        scientific_name_id=LSID_PREFIX + id_match[1] if id_match else "",
        limit_per_l=_parse_amount(cells["limit_per_l"], decimal_mark, f"the limit_per_l of {label}"),
        carbon=_parse_carbon(cells["carbon"].casefold(), decimal_mark, label),
        extra_columns={column: row[column] for column in row if column not in REQUIRED_COLUMNS | OPTIONAL_COLUMNS},
    )


def _parse_carbon(text: str, decimal_mark: str | None, label: str) -> str | float | None:
    if text in CARBON_FORMULAS:
        return text
    return _parse_amount(text, decimal_mark, f"the carbon of {label} (diatom, protist or picograms)")


def _parse_amount(text: str, decimal_mark: str | None, cell_description: str) -> float | None:
    """Parse a non-negative number, or return None for a missing value."""
    if text.casefold() in MISSING_VALUES:
        return None
    try:
        amount = parse_number(text, decimal_mark)
    except ValueError as error:
        raise InputError(f"{cell_description} is '{text}': {error}.") from error
    if amount < 0:
        raise InputError(f"{cell_description} is '{text}': it cannot be below 0.")
    return amount
