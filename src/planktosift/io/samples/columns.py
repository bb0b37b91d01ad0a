"""Header aliases and row parsing for sample tables: hand-written, IFCB Dashboard, Darwin Core and ZooProcess."""

import re
from collections.abc import Sequence
from typing import Any

from planktosift.io.samples import position_columns, time_columns, volume_columns
from planktosift.io.samples.cells import RowParser, TableFormat, combine_aliases
from planktosift.io.tables import values
from planktosift.io.tables.reader import Row

_METRE_UNITS = "m - in_m metres meters"

REQUIRED_COLUMNS = {"sample": ("sample_id", "sample_name", "bin", "bin_id", "pid", "event_id", "run", "run_name")}
OPTIONAL_COLUMNS = {
    **time_columns.COLUMNS,
    **position_columns.COLUMNS,
    **volume_columns.COLUMNS,
    "depth_m": combine_aliases("depth sample_depth", _METRE_UNITS),
    "depth_min_m": combine_aliases("depth_min min_depth minimum_depth zmin", f"{_METRE_UNITS} in_meters"),
    "depth_max_m": combine_aliases("depth_max max_depth maximum_depth zmax", f"{_METRE_UNITS} in_meters"),
    "station": ("site", "station_id", "station_name", "site_name", "location_id"),
    "pixel_um": combine_aliases("pixel pixel_size", "um microns"),
    "sample_type": (),
    "skip": (),
}
_ZOOPROCESS_COLUMNS = {"scientificprog", "nettype", "netmesh"}
_ZOOPROCESS_MISSING_VALUE = re.compile(r"-?99999(\.0*)?")


def infer_table_format(rows: Sequence[Row]) -> TableFormat:
    """Infer the formats from the columns that are read, and the decimal mark from the others if those leave it open."""
    text_columns = {*time_columns.COLUMNS, "sample", "station", "sample_type"}
    numeric_cells = []
    unused_cells = []
    for row in rows:
        for column in row.keys() - text_columns:
            if column in OPTIONAL_COLUMNS or column == "vol":
                numeric_cells.append(row[column])
            elif re.fullmatch(r"-?\d+,\d+|-?\d+\.\d+", row[column]):
                unused_cells.append(row[column])
    return TableFormat(
        decimal_mark=values.infer_decimal_mark(numeric_cells)
        or values.infer_decimal_mark(numeric_cells + unused_cells),
        day_first=values.infer_day_first(row.get(column, "") for row in rows for column in time_columns.COLUMNS),
    )


def check_columns(row: Row) -> None:
    """Raise `InputError` if the header of `row` leaves the volume ambiguous."""
    if not _is_zooprocess_row(row):
        volume_columns.check_volume_columns(row)


def is_skipped(row: Row) -> bool:
    """Return whether `row` is marked as skip, or is a run of calibration beads."""
    return row.get("skip", "").lower() in ("1", "true", "yes", "y", "x") or "bead" in row.get("sample_type", "").lower()


def find_unused_columns(rows: Sequence[Row]) -> list[str]:
    columns = dict.fromkeys(name for row in rows for name in row if name not in OPTIONAL_COLUMNS and name != "sample")
    if rows and _is_zooprocess_row(rows[0]):
        return [name for name in columns if name != "vol"] + (["depth"] if "depth_m" in rows[0] else [])
    return list(columns)


def parse_sample_row(row: Row, table_format: TableFormat) -> dict[str, Any]:
    """Return the `Sample` fields that `row` declares, and the other keys of `volume_columns.parse_volumes`.

    The keys are stored in the history.
    """
    parser = RowParser(row, OPTIONAL_COLUMNS, table_format)
    is_zooprocess = _is_zooprocess_row(row)
    if is_zooprocess:
        parser.cells = _convert_zooprocess_cells(parser.cells | {"haul_m3": row["vol"]})
    metadata = {
        "time": time_columns.parse_time(parser),
        "station": parser.cells.get("station"),
        "pixel_um": parser.parse_positive_number("pixel_um", "pixel size"),
        "haul_ml": parser.parse_positive_number("haul_m3", "volume", 1e6),
    }
    for axis, hemispheres in position_columns.HEMISPHERES_BY_AXIS.items():
        if is_zooprocess:
            metadata[axis] = parser.parse_cell(axis, _parse_zooprocess_angle, hemispheres)
        else:
            metadata[axis] = position_columns.parse_coordinate(parser, axis)
    for column in ("depth_min_m", "depth_max_m"):
        metadata[column] = parser.parse_number(column if column in parser.cells else "depth_m")
    return {name: value for name, value in metadata.items() if value is not None} | volume_columns.parse_volumes(parser)


def _is_zooprocess_row(row: Row) -> bool:
    return "vol" in row and len(_ZOOPROCESS_COLUMNS.intersection(row)) > 1


def _convert_zooprocess_cells(cells: dict[str, str]) -> dict[str, str]:
    """Drop missing values and `depth`, which is that of the sea floor, and convert dates from YYYYMMDD-HHMM."""
    cells = {name: text for name, text in cells.items() if text and not _ZOOPROCESS_MISSING_VALUE.fullmatch(text)}
    cells.pop("depth_m", None)
    if cells.get("haul_m3", "").lower() in values.MISSING_VALUES:
        cells.pop("haul_m3", None)
    if "date" in cells:
        cells["date"] = re.sub(r"^(\d{8})-(\d\d)(\d\d)", r"\1 \2:\3", re.sub(r"-9{4}$", "", cells["date"]))
    return cells


def _parse_zooprocess_angle(text: str, hemispheres: str) -> float:
    """Convert ZooProcess's DD.MMmm (degrees and minutes, with west positive) to decimal degrees."""
    encoded_angle = values.parse_angle(text, hemispheres)
    degrees, fraction = divmod(abs(encoded_angle), 1)
    if round(fraction, 8) >= 0.6:
        raise ValueError("ZooProcess writes degrees and minutes as DD.MMmm, and these minutes are 60 or more")
    angle = round(degrees + fraction / 0.6, 7)
    return -angle if (encoded_angle < 0) != (hemispheres == "EW") else angle
