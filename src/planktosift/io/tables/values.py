"""Parsers for hand-typed numbers, coordinates and times. Each raises `ValueError` with the remedy as its message."""

import math
import re
from collections.abc import Iterable
from datetime import datetime

from dateutil import parser

MISSING_VALUES = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-"})
_ANGLE = re.compile(
    r"(?P<prefix>[NSEW])?\s*(?P<sign>[+-])?(?P<degrees>\d+(?:\.\d+)?)\s*[°º]?"
    r"(?:(?<=[°º\s])\s*(?P<minutes>\d+(?:\.\d+)?)\s*['\u2032\u2019]?"
    r"(?:(?<=['\u2032\u2019\s])\s*(?P<seconds>\d+(?:\.\d+)?)\s*(?:\"|\u2033|\u201d|'')?)?)?\s*(?P<suffix>[NSEW])?"
)
_SCIENTIFIC_NOTATION = re.compile(r"[+-]?\d+(\.\d+)?E[+-]?\d\d?")
_DAY_MONTH_DATE = re.compile(r"(?<![\d:/.-])(\d{1,2})([/. -]) ?(\d{1,2})\2 ?(\d{4}|\d\d)(?![\d:])")
_YEAR_FIRST_DATE = re.compile(r"(?<!\d)(?:18|19|2[01])\d\d(?:[/. -](?P<month>\d\d?)[/. -]\d|[01]\d[0-3]\d)")
_MONTH_NAME = re.compile(r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
# dateutil reverses the sign of such an offset, as POSIX time zone names do.
_NAMED_OFFSET = re.compile(r"\(?(?:UTC?|GMT|Z)\s*([+-])\s*(\d\d?)(?::?(\d\d))?\)?\s*$", re.IGNORECASE)
_TIMESTAMP_REMEDY = "write it as YYYY-MM-DD, or YYYY-MM-DD HH:MM:SS with Z or an offset such as +02:00"


def is_summary_label(text: str) -> bool:
    """Return whether `text`, the key cell of a row, marks a total or an average that a spreadsheet user has added."""
    return bool(re.fullmatch(r"((grand |sub-?)?totals?|sum|mean|average)\s*:?", text, re.IGNORECASE))


def infer_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark that `cells` use, or None if they conflict or are all ambiguous, as 1,234 is."""
    decimal_marks = set()
    for cell in cells:
        if not re.fullmatch(r"[+-]?[1-9]\d{0,2}([.,]\d{3})+", cell) and (marks := re.findall(r"[.,](?=\d)", cell)):
            decimal_marks.add(marks[-1])
    return decimal_marks.pop() if len(decimal_marks) == 1 else None


def parse_number(text: str, decimal_mark: str | None) -> float:
    """Parse a finite number, which may have thousands separators. `decimal_mark` is '.', ',' or None if unknown."""
    text = re.sub(r"[\s']", "", text).replace("\u2212", "-")
    if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text) and decimal_mark is None:
        raise ValueError("its comma could mark decimals or thousands. Write it with a decimal point and no grouping")
    thousands_separator = "." if decimal_mark == "," else ","
    if re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}(\{thousands_separator}\d{{3}})+([.,]\d+)?", text):
        text = text.replace(thousands_separator, "")
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError("write a plain number, without a unit")
    return value


def parse_angle(text: str, hemispheres: str) -> float:
    """Parse decimal degrees, or degrees, minutes and seconds, to decimal degrees. `hemispheres` is 'NS' or 'EW'."""
    text = text.upper().replace(",", ".").replace("\u2212", "-").strip()
    match = _ANGLE.fullmatch(f"{float(text):.12f}" if _SCIENTIFIC_NOTATION.fullmatch(text) else text)
    hemisphere = match and (match["prefix"] or match["suffix"])
    if not match or (hemisphere and (hemisphere not in hemispheres or match["sign"] == "-")):
        raise ValueError(f"write decimal degrees, negative for {hemispheres[1]}")
    degrees, minutes, seconds = (float(match[group] or 0) for group in ("degrees", "minutes", "seconds"))
    if (minutes and degrees % 1) or (seconds and minutes % 1):
        raise ValueError("only the last of degrees, minutes and seconds may have decimals")
    angle = degrees + minutes / 60 + seconds / 3600
    max_angle = 90 if hemispheres == "NS" else 180
    if angle > max_angle or max(minutes, seconds) >= 60:
        raise ValueError(f"it must be within {max_angle} degrees")
    return -angle if match["sign"] == "-" or hemisphere == hemispheres[1] else angle


def infer_day_first(cells: Iterable[str]) -> bool | None:
    """Return whether `cells` write 1 February as 01/02, or None if their dates conflict or are all ambiguous."""
    day_first_values = set()
    for match in filter(None, map(_find_day_month_date, cells)):
        if int(match[1]) > 12 or match[2] == ".":
            day_first_values.add(True)
        if int(match[3]) > 12:
            day_first_values.add(False)
    return day_first_values.pop() if len(day_first_values) == 1 else None


def parse_timestamp(text: str, day_first: bool | None) -> str:
    """Convert `text` to an ISO 8601 date, or date and time, with a UTC offset if `text` has one.

    `day_first` is the result of `infer_day_first` for the table.
    """
    text = _NAMED_OFFSET.sub(_format_offset, text.replace("\u2212", "-"))
    date_match = _find_day_month_date(text)
    if date_match:
        _check_field_order(date_match, day_first)
    elif not _has_known_field_order(text):
        raise ValueError(_TIMESTAMP_REMEDY)
    try:
        # A component that `text` omits comes from the default, and therefore differs between the two results.
        first, second = (
            parser.parse(text, default=default, dayfirst=bool(date_match and day_first), tzinfos=_require_utc_offset)
            for default in (datetime(2000, 1, 1, 0), datetime(2004, 3, 3, 1))
        )
    except ValueError, OverflowError:
        first, second = datetime.min, datetime.max
    if first.date() != second.date() or not 1800 < first.year < 2200:
        raise ValueError(_TIMESTAMP_REMEDY)
    return first.isoformat() if first == second else first.date().isoformat()


def _format_offset(match: re.Match[str]) -> str:
    return f"{match[1]}{match[2]:0>2}:{match[3] or '00'}"


def _find_day_month_date(text: str) -> re.Match[str] | None:
    """Match a numeric date that does not start with a four-digit year, anywhere in `text`."""
    return None if _YEAR_FIRST_DATE.match(text) else _DAY_MONTH_DATE.search(text)


def _check_field_order(date_match: re.Match[str], day_first: bool | None) -> None:
    """Raise `ValueError` if the numeric date in `date_match` has more than one reading."""
    first, separator, second, year = date_match.groups()
    if day_first is None and int(first) != int(second):
        raise ValueError("its day and month could be either way round. Write it as YYYY-MM-DD")
    may_start_with_year = len(first) == len(year) == 2 and int(year) <= 31 and separator != "."
    if may_start_with_year and day_first is not False and first != year:
        raise ValueError("its day and year could be either way round. Write it as YYYY-MM-DD")


def _has_known_field_order(text: str) -> bool:
    """Return whether `text` has a month name, or is in year-month-day order. dateutil guesses at any other form."""
    if match := _YEAR_FIRST_DATE.search(text):
        return int(match["month"] or 1) <= 12 or bool(_MONTH_NAME.search(text))
    return bool(_MONTH_NAME.search(text))


def _require_utc_offset(zone_name: str | None, offset_seconds: int | None) -> int | None:
    if zone_name and offset_seconds is None:
        raise ValueError(zone_name)
    return offset_seconds
