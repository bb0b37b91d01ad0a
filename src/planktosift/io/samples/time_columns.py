"""The time of a sample table's row, from date and time columns that may be local, UTC or both."""

import re
from datetime import UTC, datetime, timedelta, timezone

from planktosift.io.samples.cells import RowParser, combine_aliases
from planktosift.io.tables import values

_TIME_NAMES = "time datetime timestamp sample_time sampling_time event_time start_time"
_DATE_NAMES = "date sample_date sampling_date event_date"

COLUMNS = {
    "time": combine_aliases(_TIME_NAMES, "-"),
    "time_local": (*combine_aliases(_TIME_NAMES, "local lt"), *combine_aliases("local", _TIME_NAMES)),
    "time_utc": (*combine_aliases(_TIME_NAMES, "utc gmt"), *combine_aliases("utc gmt", f"{_TIME_NAMES} -")),
    "date": combine_aliases(_DATE_NAMES, "- yyyymmdd"),
    "date_local": (*combine_aliases(_DATE_NAMES, "local lt"), *combine_aliases("local", _DATE_NAMES)),
    "date_utc": (*combine_aliases(_DATE_NAMES, "utc gmt"), *combine_aliases("utc gmt", _DATE_NAMES)),
    "year": (),
    "month": (),
    "day": (),
}
MIN_UTC_OFFSET = timedelta(hours=-12)
MAX_UTC_OFFSET = timedelta(hours=14)
_UTC_OFFSET_STEP = timedelta(minutes=15)
_DOTTED_TIME = re.compile(r"\d\d?\.\d+(\.\d\d)?")
_DATE_IN_TEXT = re.compile(r"\d[-/.]\d\d?[-/.]\d|\d{8}|\d[ -][A-Za-z]{3,9}[ -]\d|[A-Za-z]{3} \d\d?,? \d{4}")


def parse_time(parser: RowParser) -> str | None:
    """Return the time of the row in ISO 8601, preferring UTC. A local date is never joined to a UTC time."""
    cells = _assign_zones(parser)
    utc_time = _parse_zone(parser, cells, "utc")
    local_time = _parse_zone(parser, cells, "local")
    if utc_time and "T" in utc_time:
        timestamp = datetime.fromisoformat(utc_time)
        return timestamp.replace(tzinfo=timestamp.tzinfo or UTC).isoformat()
    if local_time and "T" in local_time:
        if "time_utc" not in cells:
            return local_time
        same_day_utc = _parse_zone(parser, cells | {"date_utc": local_time.partition("T")[0]}, "utc")
        return _add_utc_offset(local_time, same_day_utc or local_time)
    for column, date in (("time_utc", utc_time), ("time_local", local_time)):
        if column in cells and not date:
            problem = "one of its date and time is local, and the other UTC. Give both in one zone"
            if not (utc_time or local_time):
                problem = f"the time '{cells[column]}' has no date: write it as YYYY-MM-DD HH:MM"
            raise parser.create_error(problem)
    return utc_time or local_time


def _assign_zones(parser: RowParser) -> dict[str, str]:
    """Return the row's cells as date_utc, time_utc, date_local and time_local.

    A column that names no zone is UTC if the table has a UTC column and no local one. Otherwise it is local.
    """
    cells = dict(parser.cells)
    columns = set(parser.row)
    if {"year", "month", "day"} <= cells.keys():
        cells.setdefault("date", f"{cells['year']}-{cells['month']:0>2}-{cells['day']:0>2}")
    has_local_column = any(f"{kind}_local" in columns or {kind, f"{kind}_utc"} <= columns for kind in ("date", "time"))
    default_zone = "utc" if {"date_utc", "time_utc"} & columns and not has_local_column else "local"
    for kind in ("date", "time"):
        if kind in cells:
            cells.setdefault(f"{kind}_{default_zone}", cells[kind])
    return cells


def _parse_zone(parser: RowParser, cells: dict[str, str], zone: str) -> str | None:
    """Parse the date and time of `zone`. Return None if it has no date."""
    date = cells.get(f"date_{zone}", "")
    time = cells.get(f"time_{zone}", "")
    if _DATE_IN_TEXT.search(time) and not (date and _DOTTED_TIME.fullmatch(time)):
        # The date column is redundant if the time column holds a full timestamp.
        text = time
    elif date:
        text = f"{date} {parser.parse_text('time', time, _normalize_time_of_day, None)}".strip()
    else:
        return None
    return parser.parse_text("time", text, values.parse_timestamp, parser.table_format.day_first)


def _normalize_time_of_day(text: str, _: None) -> str:
    """Insert the colons in HHMM or HHMMSS, whose leading zero a spreadsheet may have dropped."""
    if match := re.fullmatch(r"(\d\d?)(\d\d)(\d\d)?", text):
        return ":".join(filter(None, match.groups()))
    if re.fullmatch(r"[\d.,]+", text):
        raise ValueError("write the time of day as HH:MM")
    return text


def _add_utc_offset(local_time: str, same_day_utc: str) -> str:
    """Add to `local_time` the offset that the UTC time of day implies, if exactly one time zone fits."""
    timestamp = datetime.fromisoformat(local_time)
    difference = timestamp.replace(tzinfo=None) - datetime.fromisoformat(same_day_utc).replace(tzinfo=None)
    candidates = (difference + timedelta(days=days) for days in (-1, 0, 1))
    offsets = [offset for offset in candidates if MIN_UTC_OFFSET <= offset <= MAX_UTC_OFFSET]
    if timestamp.tzinfo or len(offsets) != 1 or offsets[0] % _UTC_OFFSET_STEP:
        return local_time
    return timestamp.replace(tzinfo=timezone(offsets[0])).isoformat()
