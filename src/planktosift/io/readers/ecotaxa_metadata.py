"""Parsing of the sample and image metadata in a row of an EcoTaxa table."""

import math
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache

from planktosift.io.records import Crop, ReadReport, Sample
from planktosift.io.tables import values

type Cells = Mapping[str, str]

ZOOPROCESS_MISSING_VALUE = 99999
# No light microscope has smaller pixels, so a smaller value is in millimetres, regardless of the column name.
MIN_PIXEL_UM = 0.1
# A UVP has pixels of 50 to 200 micrometres.
MIN_UVP_PIXEL_UM = 1
# EcoTaxa keeps the unprocessed image of a UVP6 object at this img_rank.
UVP6_ORIGINAL_RANK = 100
_PIXEL_COLUMNS = ("process_particle_pixel_size_\u03bcm", "process_particle_pixel_size_um", "process_pixel", "acq_pixel")
_METADATA_COLUMNS = (
    *("object_date", "object_time", "object_lat", "object_lon", "object_depth_min", "object_depth_max"),
    *("sample_stationid", "sample_station", "sample_tot_vol"),
    *("acq_sub_part", "acq_volimage", "acq_instrument", "acq_id"),
    *("process_particle_pixel_size_mm", "acq_resolution_pixels_per_micron", *_PIXEL_COLUMNS),
)
_CHECKED_COLUMNS = ("object_date", "object_lat", "object_lon", "object_depth_min", "object_depth_max", "sample_tot_vol")
_MISSING_SPLIT_WARNING = (
    "not every row says what share of the haul was scanned (acq_sub_part), so it has no volume of its own"
)


def select_metadata_cells(cells: Cells) -> dict[str, str]:
    """Return the subset of `cells` that `apply_metadata` reads. A row can have hundreds of columns."""
    return {column: cells[column] for column in _METADATA_COLUMNS if column in cells}


def apply_metadata(cells: Cells, crop: Crop, read_report: ReadReport) -> None:
    """Set the pixel size and weight of `crop` from `cells`, and update its sample in `read_report`."""
    crop.pixel_um = _parse_pixel_um(cells)
    crop.weight = _parse_split_factor(cells) or 1.0
    if crop.sample:
        sample = read_report.get_or_create_sample(crop.source, crop.sample)
        update_time_and_location(sample, cells)
        _update_volume(sample, cells)
        _report_malformed_cells(sample, cells)


def parse_number_cell(cells: Cells, column: str) -> float | None:
    """Return `cells[column]` as a number, or None if it is missing, nan or malformed."""
    try:
        return float(cells.get(column, "").replace(",", ".").lower().replace("nan", ""))
    except ValueError:
        return None


def parse_position(cells: Cells) -> tuple[float, float] | tuple[None, None]:
    """Return (latitude, longitude) in decimal degrees, or (None, None) unless both are valid."""
    try:
        latitude = values.parse_angle(cells.get("object_lat", ""), "NS")
        longitude = values.parse_angle(cells.get("object_lon", ""), "EW")
    except ValueError:
        return None, None
    return latitude, longitude


def parse_datetime(cells: Cells) -> tuple[datetime, bool] | None:
    """Return the timestamp and whether its time of day is known, or None without a valid object_date.

    object_time occurs in the forms 420, 0830, 93804 and 020139.315.
    """
    try:
        date = datetime.strptime(cells.get("object_date", "").partition(".")[0].replace("-", ""), "%Y%m%d")
    except ValueError:
        return None
    time_text = cells.get("object_time", "").partition(".")[0].replace(":", "")
    if not time_text:
        return date, False
    digits = time_text.zfill(4) + "00" if len(time_text) <= 4 else time_text.zfill(6)
    try:
        return date.replace(hour=int(digits[:2]), minute=int(digits[2:4]), second=int(digits[4:])), True
    except ValueError:
        return date, False


def update_time_and_location(sample: Sample, cells: Cells) -> None:
    """Take the time, position and station from the first object that has them, and extend the depth range."""
    if sample.time is None and (parsed_datetime := parse_datetime(cells)):
        timestamp, has_time = parsed_datetime
        sample.time = timestamp.isoformat() if has_time else timestamp.date().isoformat()
    if sample.latitude is None:
        sample.latitude, sample.longitude = parse_position(cells)
    object_depths = [parse_number_cell(cells, "object_depth_min"), parse_number_cell(cells, "object_depth_max")]
    if depths := [depth for depth in (*object_depths, sample.depth_min_m, sample.depth_max_m) if depth is not None]:
        sample.depth_min_m = min(depths)
        sample.depth_max_m = max(depths)
    if sample.station is None:
        sample.station = get_station(cells)


def _report_malformed_cells(sample: Sample, cells: Cells) -> None:
    """Warn once for each metadata column in which a row of `sample` has a value that cannot be parsed."""
    for column in _CHECKED_COLUMNS:
        if _is_malformed(column, cells.get(column, "")):
            warning = f"a value of {column} cannot be read, and is not used. Correct it in the EcoTaxa table"
            if warning not in sample.warnings:
                sample.warnings.append(warning)


@lru_cache(1024)
def _is_malformed(column: str, text: str) -> bool:
    number = parse_number_cell({column: text}, column)
    if text.lower() in values.MISSING_VALUES or number == ZOOPROCESS_MISSING_VALUE:
        return False
    if column == "object_date":
        return parse_datetime({column: text}) is None
    if column in ("object_lat", "object_lon"):
        return parse_position({"object_lat": "0", "object_lon": "0", column: text})[0] is None
    return number is None


def get_station(cells: Cells) -> str | None:
    station = cells.get("sample_stationid") or cells.get("sample_station", "")
    return None if station.lower() in values.MISSING_VALUES else station


def parse_enlargement(cells: Cells) -> float:
    """Return the factor by which EcoTaxa enlarges the image of a UVP6 row on import, or 1 for any other row.

    ZooProcess uses the same column for the length of the scale bar.
    """
    scale = parse_positive_number(cells, "process_scale") or 1
    if scale == 1 or parse_number_cell(cells, "img_rank") == UVP6_ORIGINAL_RANK:
        return 1
    instrument = f"{cells.get('acq_instrument')} {cells.get('acq_id')}".lower()
    return scale if "uvp6" in instrument or "process_scalebarsize_mm" in cells else 1


def _update_volume(sample: Sample, cells: Cells) -> None:
    """Set the volume of a ZooScan sample, provided that every row has a split factor.

    The volume that other instruments record depends on how the sample was concentrated, so it is not used.
    """
    split_factor = _parse_split_factor(cells)
    haul_m3 = parse_positive_number(cells, "sample_tot_vol")
    if not split_factor and (haul_m3 or sample.splits) and _MISSING_SPLIT_WARNING not in sample.warnings:
        sample.warnings.append(_MISSING_SPLIT_WARNING)
        sample.volume_ml = None
        sample.volume_from = None
    if split_factor and haul_m3 and not sample.splits and _MISSING_SPLIT_WARNING not in sample.warnings:
        sample.volume_ml = haul_m3 * 1e6
        sample.volume_from = "sample_tot_vol"
    if split_factor and split_factor not in sample.splits:
        sample.splits = sorted([*sample.splits, split_factor])


def _parse_split_factor(cells: Cells) -> float | None:
    """Return the number of parts into which the fraction was split. One part was scanned."""
    split_factor = parse_positive_number(cells, "acq_sub_part")
    return split_factor if split_factor and split_factor >= 1 else None


def _parse_pixel_um(cells: Cells) -> float | None:
    """Return the pixel size in micrometres. Instruments write micrometres or millimetres in the same columns."""
    if pixel_mm := parse_positive_number(cells, "process_particle_pixel_size_mm"):
        return round(pixel_mm * 1000, 6)
    if pixels_per_um := parse_positive_number(cells, "acq_resolution_pixels_per_micron"):
        return 1 / pixels_per_um
    for column in _PIXEL_COLUMNS:
        if size := parse_positive_number(cells, column):
            is_uvp = "acq_volimage" in cells or "uvp" in f"{cells.get('acq_instrument')} {cells.get('acq_id')}".lower()
            is_millimetres = size < (MIN_UVP_PIXEL_UM if is_uvp else MIN_PIXEL_UM)
            return round(size * 1000, 6) if is_millimetres else size
    return None


def parse_positive_number(cells: Cells, column: str) -> float | None:
    """Return `cells[column]` if it is a finite number above 0, and not ZooProcess's missing value."""
    value = parse_number_cell(cells, column) if column in cells else None
    return value if value and 0 < value < math.inf and value != ZOOPROCESS_MISSING_VALUE else None
