"""CSV output, with protection against formula injection in spreadsheets."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path

_FORMULA_PREFIX = re.compile(r"'*[=+\-@\t\r]")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return "'" + text if _FORMULA_PREFIX.match(text) else text


def unescape_formula(text: str) -> str:
    """Invert `escape_formula`."""
    return text[1:] if text.startswith("'") and _FORMULA_PREFIX.match(text) else text


def format_csv_cell(text: str) -> str:
    """Escape and quote `text` exactly as `write_csv` does."""
    text = escape_formula(text)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def write_csv(path: Path, header: Iterable[str], rows: Iterable[Iterable[object]], bom: bool = False) -> None:
    """Write `header` and `rows` as UTF-8. `bom` adds the byte order mark that Excel needs for non-ASCII text."""
    with path.open("w", encoding="utf-8-sig" if bom else "utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(header)
        writer.writerows([escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
