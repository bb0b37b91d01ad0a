"""The rows of a count table: the models' classes and the answered ones, as taxa.csv names and groups them."""

import sqlite3
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from planktosift.labels.catalogue import ClassCatalogue


class CountClasses:
    """Maps labels to the columns of a probability matrix, which are the taxa, the junk classes and `unknown`."""

    def __init__(self, catalogue: ClassCatalogue, answers: Mapping[str, str]) -> None:
        """`answers` maps an image digest to a person's label."""
        self.table = catalogue.taxa
        self.answers = answers
        self.taxa = list(catalogue.taxon_names)
        self.junk = list(catalogue.junk_names)
        self.unknown = _make_unique("unknown", " (rejected)", [*self.taxa, *self.junk])
        self.columns = [*self.taxa, *self.junk, self.unknown]
        members_by_parent = self.table.get_groups(self.taxa)
        self.group_names = {_make_unique(name, " (all)", self.columns): name for name in sorted(members_by_parent)}
        """Each group's name in taxa.csv, by the name of its row. They differ if a class has the same name."""
        self.groups = {row_name: members_by_parent[name] for row_name, name in self.group_names.items()}
        self._index_by_name = {name: index for index, name in enumerate(self.columns)}

    @cached_property
    def kinds(self) -> dict[str, str]:
        """The kind of each row: the columns, and then the groups."""
        names_by_kind = {"taxon": self.taxa, "junk": self.junk, "unknown": [self.unknown], "group": self.groups}
        return {name: kind for kind, names in names_by_kind.items() for name in names}

    @cached_property
    def membership(self) -> NDArray[np.float32]:
        """Indicator matrix of shape (columns, groups)."""
        is_member = [[name in members for members in self.groups.values()] for name in self.columns]
        return np.array(is_member, np.float32).reshape(len(self.columns), -1)

    @cached_property
    def carbon(self) -> list[float | str | None]:
        """Each column's carbon in taxa.csv: picograms per object, a formula's name, or None."""
        return [self.table.get_entry(name).carbon for name in self.columns]

    def get_answer(self, row: sqlite3.Row) -> str | None:
        """Return a person's label for an object, from the answer log or else from EcoTaxa."""
        return self.answers.get(row["digest"], row["validated"])

    def get_column_indices(self, labels: Iterable[str | None]) -> NDArray[np.intp]:
        """Return the column of each former or current label, or -1 for None and for an unknown label."""
        labels = list(labels)
        index_by_label = {
            label: self._index_by_name.get(self.table.get_current_name(label), -1) if label else -1
            for label in set(labels)
        }
        return np.array([index_by_label[label] for label in labels], np.intp)

    def get_label_columns(self, labels: Iterable[str | None]) -> NDArray[np.intp]:
        """Return the column of each label, with that of `unknown` for None and for an unknown label."""
        return self.get_column_indices(labels) % len(self.columns)


def _make_unique(name: str, suffix: str, used_names: Collection[str]) -> str:
    while name in used_names:
        name += suffix
    return name
