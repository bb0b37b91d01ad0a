"""Conversion of the sheets of an .xlsx workbook to tab-separated lines."""

import csv
import io
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from datetime import datetime, time
from typing import IO, Any

from planktosift.errors import InputError

MAX_UNCOMPRESSED_BYTES = 2**29


def is_workbook(stream: IO[bytes]) -> bool:
    stream.seek(0)
    return stream.read(4) == b"PK\x03\x04"


def read_sheets(stream: IO[bytes], name: str) -> Iterator[tuple[str, Iterator[str]]]:
    """Yield the title and lines of each visible sheet in `stream`. A formula cell gives its cached value."""
    for sheet in _translate_errors(_load_visible_sheets(stream, name), name):
        # Some programs write incorrect sheet dimensions, which would hide rows.
        sheet.reset_dimensions()
        yield sheet.title, map(_format_line, _translate_errors(sheet.iter_rows(values_only=True), name))


def _load_visible_sheets(stream: IO[bytes], name: str) -> Iterator[Any]:
    import openpyxl

    if sum(member.file_size for member in zipfile.ZipFile(stream).infolist()) > MAX_UNCOMPRESSED_BYTES:
        raise InputError(f"{name}: unpacks to over {MAX_UNCOMPRESSED_BYTES // 2**20} MB. Save it as 'CSV UTF-8'.")
    with warnings.catch_warnings(action="ignore"):  # openpyxl warns about styles, which are not read.
        workbook = openpyxl.load_workbook(stream, read_only=True, data_only=True)
    yield from (sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible")


def _translate_errors[Item](items: Iterator[Item], name: str) -> Iterator[Item]:
    """Yield `items`, and convert the errors that openpyxl raises for a damaged workbook to `InputError`."""
    try:
        yield from items
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, TypeError, SyntaxError, OSError) as error:
        raise InputError(f"{name}: not an .xlsx workbook, or a damaged one. Save it again.") from error


def _format_line(cells: tuple[Any, ...]) -> str:
    line = io.StringIO()
    csv.writer(line, delimiter="\t").writerow(map(_format_cell, cells))
    return line.getvalue()


def _format_cell(cell: Any) -> str:
    if isinstance(cell, datetime):
        return cell.date().isoformat() if cell.time() == time() else cell.isoformat()
    if isinstance(cell, float):
        return str(int(cell) if cell.is_integer() else cell)
    return "" if cell is None else str(cell)
