"""Typed access to the cells of a sample table's row, with errors that name the line and the column."""

import re
from collections.abc import Callable, Iterable
from itertools import product
from typing import NamedTuple

from planktosift.errors import InputError
from planktosift.io.tables import values
from planktosift.io.tables.reader import Row

_MISSING_NUMBER = re.compile(r"[-\u2212]9{3,5}([.,]0*)?")


def combine_aliases(names: str, units: str) -> tuple[str, ...]:
    """Append each of the space-separated `units` to each of `names`. The unit `-` means no unit.

    No separator is needed, because header matching ignores spaces and punctuation.
    """
    return tuple(name + unit.strip("-") for name, unit in product(names.split(), units.split()))


class TableFormat(NamedTuple):
    """The number and date formats, which only the table as a whole determines. None means ambiguous."""

    decimal_mark: str | None
    day_first: bool | None


class RowParser:
    """Parses the cells of `row`. Each method returns None for a missing value, or raises `InputError`.

    `cells` has the text of those of `columns` whose value is not missing.
    """

    def __init__(self, row: Row, columns: Iterable[str], table_format: TableFormat) -> None:
        self.row = row
        self.table_format = table_format
        self.cells = {column: row[column] for column in columns if column in row and not _is_missing(row[column])}

    def parse_number(self, column: str) -> float | None:
        return self.parse_cell(column, values.parse_number, self.table_format.decimal_mark)

    def parse_positive_number(self, column: str, quantity_name: str, scale: float = 1) -> float | None:
        value = self.parse_number(column)
        if value is None:
            return None
        if value <= 0:
            raise self.create_error(f"the {quantity_name} is {self.cells[column]}. Leave it empty if it is not known")
        return value * scale

    def parse_cell[Value, Option](
        self, column: str, parse: Callable[[str, Option], Value], option: Option
    ) -> Value | None:
        return self.parse_text(column, self.cells[column], parse, option) if column in self.cells else None

    def parse_text[Value, Option](
        self, quantity_name: str, text: str, parse: Callable[[str, Option], Value], option: Option
    ) -> Value:
        """Return `parse(text, option)`, where `text` may combine several cells."""
        try:
            return parse(text, option)
        except ValueError as error:
            raise self.create_error(f"cannot read the {quantity_name} '{text}': {error}") from error

    def create_error(self, message: str) -> InputError:
        return InputError(f"{self.row.location}: {message}.")


def _is_missing(text: str) -> bool:
    return text.lower() in values.MISSING_VALUES or bool(_MISSING_NUMBER.fullmatch(text))
