"""A tolerant table reader: .xlsx or CSV with any common separator, any header case, blank rows and title lines."""

import codecs
import csv
import io
import re
import unicodedata
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import islice
from typing import IO, NamedTuple

from planktosift.errors import InputError
from planktosift.io.filesystems import open_filesystem
from planktosift.io.filesystems.base import normalize_unicode
from planktosift.io.tables.writer import unescape_formula
from planktosift.io.tables.xlsx import is_workbook, read_sheets

TABLE_FILE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
SEPARATORS = "\t,;|"
MAX_HEADER_LINE_NUMBER = 20
MAX_LINE_CHARACTERS = 2**20

type ColumnAliases = Mapping[str, Sequence[str]]
"""Maps each canonical column name to the other header names that are accepted for it."""


class NoHeaderError(InputError):
    """The file has no header with the required columns."""


class _Header(NamedTuple):
    line_number: int
    separator: str
    columns: list[str]


class Row(Mapping[str, str]):
    """The cells of one row, keyed by column name. `location` names the table and line, for error messages.

    A cell is cleaned on access, because instruments write hundreds of columns that are never read.
    """

    __slots__ = ("_cells", "_column_indices", "location")

    def __init__(self, location: str, column_indices: dict[str, int], cells: list[str]) -> None:
        self.location = location
        self._column_indices = column_indices
        self._cells = cells

    def __getitem__(self, column: str) -> str:
        index = self._column_indices[column]
        if index >= len(self._cells):
            return ""
        return unescape_formula(normalize_unicode(self._cells[index].replace("\0", "").strip()))

    def __iter__(self) -> Iterator[str]:
        return iter(self._column_indices)

    def __len__(self) -> int:
        return len(self._column_indices)


def is_predictions_table(head_text: str) -> bool:
    """Return whether `head_text`, the lower-case start of a file, has the header of a predictions table."""
    return has_header(head_text, {"verdict": (), "anomaly_score": ("model_version",)})


def has_header(head_text: str, required: ColumnAliases) -> bool:
    """Return whether `head_text` has a header with the `required` columns, even an invalid header.

    `head_text` is the ASCII at the start of a file, so unrelated tables may have any encoding.
    """
    try:
        _find_header(iter(head_text.splitlines()), "", required, required)
    except InputError as error:
        return not isinstance(error, NoHeaderError)
    return True


def normalize_column_name(text: str) -> str:
    """Convert a header cell to snake case: 'Volume (ml)' becomes volume_ml."""
    return "_".join(re.sub(r"[()\[\]]", " ", text).casefold().split())


def detect_encoding(stream: IO[bytes]) -> str:
    """Return `utf-8-sig` or `latin-1`. EcoTaxa and FlowCam tables use either, and do not declare which."""
    try:
        for _ in codecs.iterdecode(iter(lambda: stream.read(2**20), b""), "utf-8"):
            pass
    except UnicodeDecodeError:
        return "latin-1"
    return "utf-8-sig"


def read_table(location: str, required: ColumnAliases, optional: ColumnAliases | None = None) -> Iterator[Row]:
    """Yield the rows of the table at `location`, a path or an S3 URL. See `read_rows`."""
    filesystem = open_filesystem(location, open_archive=False)
    if filesystem.named_file is None:
        raise InputError(f"{location} is a folder, where a table is needed.")
    with filesystem.open(filesystem.named_file) as stream:
        yield from read_rows(stream, location, required, optional)


def read_rows(
    stream: IO[bytes],
    name: str,
    required: ColumnAliases,
    optional: ColumnAliases | None = None,
    encoding: str = "utf-8-sig",
) -> Iterator[Row]:
    """Yield the non-blank rows of the CSV table or workbook in `stream`. `name` is used in error messages.

    Columns in `required` and `optional` are keyed by their canonical names, and others by `normalize_column_name`.
    Raise `NoHeaderError` if no header has every `required` column.
    """
    if not is_workbook(stream):
        with _open_lines(stream, name, encoding) as lines:
            yield from _parse_rows(lines, name, required, optional)
        return
    has_matching_sheet = False
    for title, lines in read_sheets(stream, name):
        with suppress(NoHeaderError):
            yield from _parse_rows(lines, f"{name}, sheet {title}", required, optional)
            has_matching_sheet = True
    if not has_matching_sheet:
        raise NoHeaderError(f"{name}: no sheet has a header with the columns {', '.join(required)}. Add one.")


def _parse_rows(
    lines: Iterator[str], name: str, required: ColumnAliases, optional: ColumnAliases | None
) -> Iterator[Row]:
    aliases = {**required, **(optional or {})}
    header_line_number, separator, columns = _find_header(lines, name, required, aliases)
    column_indices = {column: index for index, column in enumerate(columns) if column}
    key_column = next(iter(required))
    key_index = column_indices[key_column]
    key_header_names = set(map(_get_header_key, (key_column, *required[key_column])))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=False)
    last_line_number = header_line_number
    try:
        for cells in reader:
            first_line_number = last_line_number + 1
            last_line_number = header_line_number + reader.line_num
            location = f"{name}, line {first_line_number}"
            # A table that was copied from Markdown ends in a code fence.
            if "".join(cells).strip() in ("", "```"):
                continue
            key_cell = cells[key_index] if key_index < len(cells) else ""
            if _get_header_key(key_cell) in key_header_names and _is_repeated_header(cells, columns, aliases, location):
                continue
            if "".join(cells[len(columns) :]).strip():
                raise InputError(
                    f"{location}: more cells than columns. Put quotes round a value that holds {separator!r}."
                )
            # An unclosed quote would silently absorb the following rows into one cell.
            if last_line_number > first_line_number and any(
                "\n" in cell and cell.count(separator) >= len(columns) - 1 for cell in cells
            ):
                raise InputError(f"{location}: a quote opens and does not close on this line.")
            yield Row(location, column_indices, cells)
    except csv.Error as error:
        raise InputError(f"{name}, line {last_line_number + 1}: {error}. Check its quotes.") from error


@contextmanager
def _open_lines(stream: IO[bytes], name: str, encoding: str) -> Generator[Iterator[str]]:
    stream.seek(0)
    text_stream = io.TextIOWrapper(stream, encoding, newline="")

    def read_lines() -> Iterator[str]:
        while line := text_stream.readline(MAX_LINE_CHARACTERS):
            if len(line) == MAX_LINE_CHARACTERS:
                raise InputError(f"{name}: a line is longer than the limit of {len(line):,} characters.")
            yield line

    try:
        yield read_lines()
    except UnicodeError as error:
        raise InputError(f"{name}: not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    finally:
        if not stream.closed:
            text_stream.detach()


@lru_cache(1024)
def _get_header_key(name: str) -> str:
    """Return the comparison key of a header cell, which is equal for 'Volume (m³)', 'volume_m3' and 'VolumeM3'."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name.replace("º", "")).casefold()).replace("\u03bc", "u")


def _resolve_column_names(cells: list[str], aliases: ColumnAliases) -> list[str]:
    """Normalise the header `cells`, and give the first matching alias of each column its canonical name."""
    names = list(map(normalize_column_name, cells))
    keys = list(map(_get_header_key, cells))
    for column, other_names in aliases.items():
        available_keys = [key for key, name in zip(keys, names, strict=True) if name == column or name not in aliases]
        candidate_keys = map(_get_header_key, (column, *other_names))
        if matched_key := next((key for key in candidate_keys if key in available_keys), None):
            names = [column if key == matched_key else name for key, name in zip(keys, names, strict=True)]
    return names


def _is_repeated_header(cells: list[str], columns: list[str], aliases: ColumnAliases, location: str) -> bool:
    """Return whether `cells` repeat the header `columns`, as in concatenated files. Raise on a different header."""
    names = _resolve_column_names(cells, aliases)
    if list(filter(None, names)) == list(filter(None, columns)):
        return True
    if len(aliases.keys() & names) > 1:
        raise InputError(f"{location}: a second header has other columns than the first. Make the two alike.")
    return False


def _find_header(lines: Iterator[str], name: str, required: ColumnAliases, aliases: ColumnAliases) -> _Header:
    """Consume `lines` up to and including the first one that has the `required` columns."""
    for line_number, line in enumerate(islice(lines, MAX_HEADER_LINE_NUMBER), 1):
        for separator in sorted(SEPARATORS, key=line.count, reverse=True):
            try:
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            except csv.Error:
                continue
            columns = _resolve_column_names(cells, aliases)
            if set(required) <= set(columns):
                if duplicates := [column for column in aliases if columns.count(column) > 1]:
                    raise InputError(
                        f"{name}, line {line_number}: two columns are named '{duplicates[0]}'. Rename one."
                    )
                return _Header(line_number, separator, columns)
    raise NoHeaderError(
        f"{name}: no header with the columns {', '.join(required)} in its first {MAX_HEADER_LINE_NUMBER} lines. "
        "Add one, and save the table as 'CSV UTF-8'."
    )
