"""The columns, types and values of an object's row in an EcoTaxa import table."""

from collections.abc import Mapping
from datetime import UTC, datetime

from planktosift.exports.job import ExportedAnswer, ExportJob
from planktosift.imaging.sizes import SIZE_COLUMNS
from planktosift.io.filenames import truncate_filename
from planktosift.io.predictions import Prediction, ScoredCrop
from planktosift.io.readers.ecotaxa_metadata import parse_datetime, parse_number_cell, parse_position
from planktosift.io.records import EcotaxaRow, Sample

type Cells = dict[str, object]
type Header = tuple[tuple[str, str], ...]
"""The name and type of each column."""

TEXT_TYPE = "[t]"
NUMBER_TYPE = "[f]"
MAX_TEXT_LENGTH = 250
# EcoTaxa's limits on an object's free columns, which are those that it does not define itself.
MAX_FREE_COLUMNS_BY_TYPE = {TEXT_TYPE: 20, NUMBER_TYPE: 500}

DEPTH_COLUMNS = ("object_depth_min", "object_depth_max")
EXPORTED_SIZE_COLUMNS = [f"object_planktosift_{name}" for name in SIZE_COLUMNS]
FIXED_COLUMNS = ("object_id", "object_date", "object_time", "object_lat", "object_lon", *DEPTH_COLUMNS, "object_link")
NUMERIC_COLUMNS = {
    *EXPORTED_SIZE_COLUMNS,
    "object_lat",
    "object_lon",
    *DEPTH_COLUMNS,
    "object_planktosift_confidence",
    "object_planktosift_anomaly_score",
}
# The export generates these columns, so they are not copied from a source's row.
GENERATED_COLUMNS = {"object_id", "object_date", "object_time", *NUMERIC_COLUMNS}
GENERATED_PREFIXES = ("object_annotation", "object_planktosift")


def build_row(scored: ScoredCrop, object_id: str, image_path: str, job: ExportJob) -> tuple[Header, list[str]]:
    """Return the header and the formatted values for `scored`."""
    crop = scored.crop
    cells: Cells = {"img_file_name": image_path, "object_id": object_id}
    cells |= _build_sample_cells(job.read_report.samples.get((crop.source, crop.sample)))
    if crop.ecotaxa:
        # An object's time and depth are more precise than its sample's, and an update must not replace them.
        cells |= _copy_source_cells(crop.ecotaxa)
    cells |= _build_prediction_cells(scored.prediction)
    cells |= _build_annotation_cells(*job.resolve_prediction(scored))
    cells |= _build_size_cells(scored, job)
    declared_types = crop.ecotaxa.types if crop.ecotaxa else {}
    cells = _limit_free_columns(cells, declared_types)
    header = tuple((column, _get_column_type(column, declared_types)) for column in cells)
    return header, list(map(_format_cell, cells.values()))


def _get_column_type(column: str, declared_types: Mapping[str, str]) -> str:
    if column in NUMERIC_COLUMNS:
        return NUMBER_TYPE
    is_numeric = declared_types.get(column) == NUMBER_TYPE and not column.endswith(("_id", "_date", "_time"))
    return NUMBER_TYPE if is_numeric else TEXT_TYPE


def _limit_free_columns(cells: Cells, declared_types: Mapping[str, str]) -> Cells:
    """Drop the source's last free columns until `cells` is within MAX_FREE_COLUMNS_BY_TYPE."""
    if len(cells) <= min(MAX_FREE_COLUMNS_BY_TYPE.values()):
        return cells
    free_columns = [
        column
        for column in cells
        if column.startswith("object_") and column not in FIXED_COLUMNS and "annotation" not in column
    ]
    free_columns.sort(key=lambda column: not column.startswith("object_planktosift"))
    type_by_column = {column: _get_column_type(column, declared_types) for column in free_columns}
    excess_columns: set[str] = set()
    for column_type, max_count in MAX_FREE_COLUMNS_BY_TYPE.items():
        excess_columns.update([column for column in free_columns if type_by_column[column] == column_type][max_count:])
    return {column: value for column, value in cells.items() if column not in excess_columns}


def _format_cell(value: object) -> str:
    return " ".join(str(value).replace("\t", " ").splitlines())[:MAX_TEXT_LENGTH]


def _drop_missing(cells: Cells) -> Cells:
    return {column: value for column, value in cells.items() if value is not None}


def _build_time_cells(timestamp: datetime, has_time: bool, prefix: str = "object") -> Cells:
    """Return the date and time cells, in UTC as EcoTaxa stores them."""
    if timestamp.tzinfo:
        timestamp = timestamp.astimezone(UTC)
    return {f"{prefix}_date": f"{timestamp:%Y%m%d}", f"{prefix}_time": f"{timestamp:%H%M%S}" if has_time else None}


def _build_sample_cells(sample: Sample | None) -> Cells:
    if sample is None:
        return {}
    cells: Cells = {
        "sample_id": sample.name if len(sample.name) <= MAX_TEXT_LENGTH else truncate_filename(sample.name),
        "sample_volume_ml": sample.volume_ml,
        "object_lat": sample.latitude,
        "object_lon": sample.longitude,
        "object_depth_min": sample.depth_min_m,
        "object_depth_max": sample.depth_max_m,
    }
    if sample.time:
        cells |= _build_time_cells(datetime.fromisoformat(sample.time), has_time="T" in sample.time)
    return _drop_missing(cells)


def _copy_source_cells(row: EcotaxaRow) -> Cells:
    """Return the cells to keep from the source's `row`. Without a type line, only ids, time and position are kept."""
    levels = ["object", *(level for level in ("sample", "acq", "process") if row.cells.get(f"{level}_id"))]
    cells: Cells = {}
    for column, text in row.cells.items():
        if column in GENERATED_COLUMNS or column.startswith(GENERATED_PREFIXES):
            continue
        if column.partition("_")[0] not in levels or not (row.types or column.endswith("_id")):
            continue
        if _get_column_type(column, row.types) == NUMBER_TYPE:
            number = parse_number_cell(row.cells, column)
            cells[column] = "" if number is None else f"{number:.15g}"
        else:
            cells[column] = text
    latitude, longitude = parse_position(row.cells)
    fixed_cells: Cells = {"object_lat": latitude, "object_lon": longitude}
    fixed_cells |= {column: parse_number_cell(row.cells, column) for column in DEPTH_COLUMNS}
    if parsed_time := parse_datetime(row.cells):
        fixed_cells |= _build_time_cells(*parsed_time)
    return cells | _drop_missing(fixed_cells)


def _build_size_cells(scored: ScoredCrop, job: ExportJob) -> Cells:
    pixel_um = scored.crop.pixel_um or job.default_pixel_um
    if not (pixel_um and scored.sizes and scored.sizes.area):
        return {}
    sizes = scored.sizes.to_micrometres(pixel_um)
    return {column: round(size, 3) for column, size in zip(EXPORTED_SIZE_COLUMNS, sizes, strict=True)}


def _build_annotation_cells(prediction: Prediction, answer: ExportedAnswer | None) -> Cells:
    if prediction.verdict == "unknown":
        # With a category, the object would be counted as its nearest class.
        return {"object_annotation_category": "", "object_annotation_status": ""}
    cells: Cells = {"object_annotation_category": prediction.label, "object_annotation_status": "predicted"}
    if answer:
        cells |= {"object_annotation_status": "validated", "object_annotation_person_name": answer.author}
        cells |= _build_time_cells(answer.time, has_time=True, prefix="object_annotation")
    return cells


def _build_prediction_cells(prediction: Prediction) -> Cells:
    return {
        "object_planktosift_verdict": prediction.verdict,
        "object_planktosift_label": prediction.label,
        "object_planktosift_confidence": prediction.confidence,
        "object_planktosift_anomaly_score": prediction.anomaly_score,
        "object_planktosift_model": prediction.model_version,
    }
