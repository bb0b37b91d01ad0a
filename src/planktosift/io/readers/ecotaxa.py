"""Reader for EcoTaxa archives and directories (ZooScan, UVP, PlanktoScope): TSV tables with one row for each image."""

import posixpath
import sqlite3
from collections.abc import Iterator, Mapping
from typing import IO

from planktosift.errors import UnreadableError
from planktosift.imaging.decoding import IMAGE_SUFFIXES
from planktosift.io.filesystems import ArchiveFileSystem, FileEntry, FileSystem
from planktosift.io.readers.annotations import AnnotationIndex
from planktosift.io.readers.ecotaxa_metadata import (
    apply_metadata,
    parse_enlargement,
    parse_number_cell,
    select_metadata_cells,
)
from planktosift.io.readers.images import create_file_crop
from planktosift.io.records import Crop, Diagnostic, EcotaxaRow, ReadReport
from planktosift.io.tables.reader import Row, detect_encoding, has_header, read_rows
from planktosift.io.temporary_database import create_temporary_database

REQUIRED_COLUMNS = {"object_id": ()}
TYPE_MARKERS = ("[t]", "[f]")
STATUSES = ("validated", "predicted", "dubious", "unclassified", "nan", "na", "")
_BEST_ROWS_SCHEMA = "CREATE TABLE best_rows (id TEXT PRIMARY KEY, row_index, is_missing, rank) WITHOUT ROWID"
_UPSERT_BEST_ROW = """INSERT INTO best_rows (id, row_index, is_missing, rank)
    VALUES (:id, :row_index, :is_missing, :rank)
    ON CONFLICT (id) DO UPDATE SET row_index = :row_index, is_missing = :is_missing, rank = :rank
    WHERE (:is_missing, :rank) < (is_missing, rank)"""
_OBJECTS_SCHEMA = """CREATE TABLE IF NOT EXISTS ecotaxa_objects (
    id TEXT, sample, size, label, source, table_path, PRIMARY KEY (id, sample, size)
) WITHOUT ROWID"""


def read_crops(filesystem: FileSystem, read_report: ReadReport) -> Iterator[Crop]:
    """Yield one crop for each object of each EcoTaxa table, and skip the unlisted images below those tables."""
    best_rows = create_temporary_database(_BEST_ROWS_SCHEMA)
    filesystem.shared_database.execute(_OBJECTS_SCHEMA)
    directories = set()
    for table in find_tables(filesystem):
        filesystem.claim_file(table)
        try:
            with filesystem.open(table) as stream:
                for row in _read_best_rows(filesystem, table, stream, best_rows):
                    if crop := _create_crop(filesystem, table, row, read_report):
                        directories.add(posixpath.dirname(table.path))
                        yield crop
        except UnreadableError as error:
            filesystem.skip_file(table.path, str(error))
    if not directories:
        return
    prefixes = tuple(f"{directory}/" if directory else "" for directory in directories)
    for file in filesystem.list_files(*IMAGE_SUFFIXES):
        if file.path.startswith(prefixes):
            filesystem.claim_file(file)
            filesystem.skip_file(file.path, "no row of the EcoTaxa table lists it")


def find_tables(filesystem: FileSystem) -> list[FileEntry]:
    return [file for file in filesystem.list_files(".tsv", ".txt", ".csv") if _is_ecotaxa_table(filesystem, file)]


def index_annotations(filesystem: FileSystem) -> None:
    """Claim each table that was exported without images, and index its rows to label the objects with the same ids."""
    for table in find_tables(filesystem):
        try:
            if _is_imageless_table(filesystem, table):
                filesystem.claim_file(table)
                annotations = AnnotationIndex(filesystem)
                for row in _read_object_rows(filesystem, table):
                    annotations.add_annotation(
                        row["object_id"],
                        EcotaxaRow(row, {}).validated_label,
                        file=table,
                        location=row.location,
                        sample=_get_sample_name(row),
                        cells=select_metadata_cells(row),
                    )
        except UnreadableError as error:
            filesystem.claim_file(table)
            filesystem.skip_file(table.path, str(error))


def _is_ecotaxa_table(filesystem: FileSystem, file: FileEntry) -> bool:
    name = posixpath.basename(file.path).lower()
    if not (filesystem.named_file or name.endswith(".tsv") or "ecotaxa" in name):
        return False
    head_text = filesystem.read_head_text(file)
    if "object_id" not in head_text or not ("img_file_name" in head_text or "object_annotation" in head_text):
        return False
    # Notes and logs may mention the column names outside a header.
    return bool(filesystem.named_file) or has_header(head_text, REQUIRED_COLUMNS)


def _is_imageless_table(filesystem: FileSystem, table: FileEntry) -> bool:
    """Return whether `table` was exported without images. It may still list the file names on the EcoTaxa server."""
    if "img_file_name" not in filesystem.read_head_text(table):
        return True
    if isinstance(filesystem, ArchiveFileSystem) and not any(filesystem.list_files(*IMAGE_SUFFIXES)):
        return True
    if filesystem.named_file:
        return False
    matches_other_files = False
    for row in _read_object_rows(filesystem, table):
        if filesystem.find_optional_file(posixpath.dirname(table.path), row.get("img_file_name", "")):
            return False
        matches_other_files = matches_other_files or bool(filesystem.find_paths_by_name(row["object_id"]))
    return matches_other_files


def _read_object_rows(filesystem: FileSystem, table: FileEntry) -> Iterator[Row]:
    with filesystem.open(table) as stream:
        rows = read_rows(stream, table.path, REQUIRED_COLUMNS, encoding=detect_encoding(stream))
        yield from (row for row in rows if row["object_id"].lower() not in ("", *TYPE_MARKERS))


def _get_sample_name(cells: Mapping[str, str]) -> str:
    # EcoTaxa's tools write nan for a missing sample_id.
    name = cells.get("sample_id", "")
    return "" if name == "nan" else name


def _read_best_rows(
    filesystem: FileSystem, table: FileEntry, stream: IO[bytes], best_rows: sqlite3.Connection
) -> Iterator[EcotaxaRow]:
    """Yield, for each object, the row with the lowest img_rank among those whose image exists.

    The rows of one object may be far apart, so this takes two passes, with `best_rows` as temporary storage.
    """
    table_name = filesystem.name if filesystem.named_file else table.path
    directory = posixpath.dirname(table.path)
    encoding = detect_encoding(stream)
    column_types: dict[str, str] = {}

    def enumerate_rows() -> Iterator[tuple[int, Row]]:
        for row_index, row in enumerate(read_rows(stream, table_name, REQUIRED_COLUMNS, encoding=encoding)):
            if "img_file_name" not in row:
                raise UnreadableError("has no images (no column img_file_name). Export from EcoTaxa with images")
            if row["object_id"].lower() in TYPE_MARKERS:
                column_types.update({column: marker.lower() for column, marker in row.items()})
            else:
                yield row_index, row

    best_rows.execute("DELETE FROM best_rows")
    for row_index, row in enumerate_rows():
        if not row["object_id"]:
            filesystem.skip_file(row.location, "the object_id is empty")
            continue
        try:
            filesystem.claim_file(filesystem.find_file(directory, row["img_file_name"]))
            is_missing = False
        except UnreadableError:
            is_missing = True
        rank = parse_number_cell(row, "img_rank") or 0
        best_rows.execute(
            _UPSERT_BEST_ROW, {"id": row["object_id"], "row_index": row_index, "is_missing": is_missing, "rank": rank}
        )

    best_indices = (index for (index,) in best_rows.execute("SELECT row_index FROM best_rows ORDER BY row_index"))
    next_index = next(best_indices, None)
    for row_index, row in enumerate_rows():
        if row_index == next_index:
            next_index = next(best_indices, None)
            yield EcotaxaRow(row, column_types)


def _create_crop(filesystem: FileSystem, table: FileEntry, row: EcotaxaRow, read_report: ReadReport) -> Crop | None:
    """Return the crop of `row`, or None if its image is missing or its object has already been read."""
    object_id = row.cells["object_id"]
    sample_name = _get_sample_name(row.cells)
    label = row.validated_label
    try:
        file = filesystem.find_file(posixpath.dirname(table.path), row.cells["img_file_name"])
    except UnreadableError as error:
        filesystem.skip_file(object_id, str(error))
        if sample_name:
            read_report.get_or_create_sample(filesystem.name, sample_name).unreadable += 1
        return None

    database = filesystem.shared_database
    previous_objects = database.execute("SELECT * FROM ecotaxa_objects WHERE id = ?", [object_id]).fetchall()
    for previous in previous_objects:
        if previous["sample"] == sample_name and previous["size"] == file.size:
            filesystem.skip_file(object_id, f"in {table.path} is the same object as in {previous['table_path']}")
            if label and label != previous["label"]:
                reason = f"its label in {table.path}, {label}, is not used"
                read_report.warnings.append(Diagnostic(filesystem.name, object_id, reason))
            return None
    database.execute(
        "INSERT INTO ecotaxa_objects (id, sample, size, label, source, table_path) VALUES (?, ?, ?, ?, ?, ?)",
        [object_id, sample_name, file.size, label, filesystem.name, table.path],
    )

    if row.status not in STATUSES:
        reason = f"'{row.status}' is not a status, so it has no label"
        read_report.warnings.append(Diagnostic(filesystem.name, object_id, reason))
    crop = create_file_crop(filesystem, file, label)
    crop.id = object_id
    crop.sample = sample_name
    crop.ecotaxa = row
    crop.container_path = table.path
    if any(previous["source"] == filesystem.name for previous in previous_objects):
        # Another instrument has used this id, so the table path is added to keep (source, id) unique.
        crop.source = f"{filesystem.name.rstrip('/')}/{table.path}"
    apply_metadata(row.cells, crop, read_report)
    enlargement = parse_enlargement(row.cells)
    if crop.pixel_um and enlargement != 1 and not _is_uvp6_import_table(filesystem, table):
        crop.pixel_um /= enlargement
    return crop


def _is_uvp6_import_table(filesystem: FileSystem, table: FileEntry) -> bool:
    """Return whether `table` lists raw images. Their archive has the settings with which EcoTaxa will enlarge them."""
    return bool(filesystem.find_optional_file(posixpath.dirname(table.path), "compute_vignette.txt"))
