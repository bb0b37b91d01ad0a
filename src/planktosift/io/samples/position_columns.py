"""The position of a sample table's row: decimal degrees, or degrees, minutes, seconds and hemisphere in columns."""

import re

from planktosift.io.samples.cells import RowParser, combine_aliases
from planktosift.io.tables import values

HEMISPHERES_BY_AXIS = {"latitude": "NS", "longitude": "EW"}
_NEGATED_COLUMN_BY_AXIS = {"latitude": "latitude_s", "longitude": "longitude_w"}
_WHOLE_DEGREES = re.compile(r"[NSEW]?\s*[-+\u2212]?\d+([.,]0*)?\s*[°º]?\s*[NSEW]?", re.IGNORECASE)


def _build_axis_columns(axis: str, names: str, positive: str, negative: str) -> dict[str, tuple[str, ...]]:
    """Return the header aliases of `axis`. `positive` and `negative` are the names of its hemispheres."""
    letters = positive[0] + negative[0]
    return {
        axis: combine_aliases(names, f"- dd dec decimal decimal_degrees {positive[0]} {positive}"),
        f"{axis}_degrees": combine_aliases(names, f"deg degree degrees deg_{positive[0]} degrees_{positive}"),
        _NEGATED_COLUMN_BY_AXIS[axis]: combine_aliases(names, f"{negative[0]} {negative} deg_{negative[0]}"),
        f"{axis}_minutes": combine_aliases(names, "min mins minute minutes decimal_minutes dec_min"),
        f"{axis}_seconds": combine_aliases(names, "sec secs second seconds"),
        f"{axis}_hemisphere": (*combine_aliases(names, f"hem hemi hemisphere dir direction ref {letters}"), letters),
    }


COLUMNS = {
    **_build_axis_columns("latitude", "latitude lat decimal_latitude", "north", "south"),
    **_build_axis_columns("longitude", "longitude lon long lng decimal_longitude", "east", "west"),
}


def parse_coordinate(parser: RowParser, axis: str) -> float | None:
    """Return the latitude or longitude, as `axis` says, in decimal degrees. A decimal column wins over split ones."""
    cells = parser.cells
    negated_column = _NEGATED_COLUMN_BY_AXIS[axis]
    column = next((name for name in (negated_column, axis, f"{axis}_degrees") if name in cells), None)
    if column is None:
        if f"{axis}_minutes" in cells and not _has_maximum_column(parser):
            raise parser.create_error(f"the {axis} has minutes and no degrees. Write decimal degrees")
        return None
    text = cells[column]
    is_decimal_column = column == axis and f"{axis}_degrees" in parser.row
    if f"{axis}_minutes" in parser.row and not is_decimal_column and not _has_maximum_column(parser):
        text = _append_minutes(parser, axis, text)
    hemispheres = HEMISPHERES_BY_AXIS[axis]
    hemisphere = cells.get(f"{axis}_hemisphere", "")[:1].upper()
    is_redundant = hemisphere in text.upper() or (hemisphere == hemispheres[1] and text.startswith(("-", "\u2212")))
    if not is_redundant:
        text = f"{text} {hemisphere}"
    parse = _parse_negated_angle if column == negated_column else values.parse_angle
    return parser.parse_text(axis, text, parse, hemispheres)


def _has_maximum_column(parser: RowParser) -> bool:
    """Return whether the table has a column such as lat_max, in which case lat_min is a minimum and not minutes."""
    return any(re.fullmatch(r"(lat|lon|lng)[a-z]*[\W_]*max(imum)?", column) for column in parser.row)


def _append_minutes(parser: RowParser, axis: str, degrees_text: str) -> str:
    """Join whole degrees to their minutes and seconds. The sign of the degrees applies to the sum."""
    if not _WHOLE_DEGREES.fullmatch(degrees_text):
        return degrees_text
    if f"{axis}_minutes" not in parser.cells:
        raise parser.create_error(f"the {axis} has whole degrees and no minutes. Write 0 if there are none")
    letter = re.sub(r"[^NSEW]", "", degrees_text.upper())
    degrees = re.sub(r"[.,]0*|[NSEW°º\s]", "", degrees_text.upper())
    parts = (degrees, parser.cells[f"{axis}_minutes"], parser.cells.get(f"{axis}_seconds"), letter)
    return " ".join(filter(None, parts))


def _parse_negated_angle(text: str, hemispheres: str) -> float:
    """Parse a cell under a header such as 'Longitude (°W)'. A hemisphere letter in `text` overrides the header."""
    angle = values.parse_angle(text, hemispheres)
    if angle < 0 and hemispheres[1] not in text.upper():
        raise ValueError(
            f"under a header that says {hemispheres[1]}, a minus could mean either side. Correct the header"
        )
    return angle if re.search("[A-Za-z](?![+-]?\\d+$)", text) else -angle
