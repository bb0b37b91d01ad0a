"""Reader for label tables, which list images or objects with their labels and samples."""

import posixpath
import re
from collections.abc import Iterator
from itertools import chain

from planktosift.errors import InputError, UnreadableError
from planktosift.imaging.decoding import IMAGE_SUFFIXES
from planktosift.io.class_names import normalize_name
from planktosift.io.filesystems import FileEntry, FileSystem
from planktosift.io.readers import flowcam
from planktosift.io.readers.annotations import AnnotationIndex, create_label_conflict_warning
from planktosift.io.readers.images import create_file_crop
from planktosift.io.records import Crop, Diagnostic, ReadReport
from planktosift.io.samples.ifcb_ids import OBJECT_ID_REGEX
from planktosift.io.tables.reader import TABLE_FILE_SUFFIXES, ColumnAliases, NoHeaderError, Row, has_header, read_rows
from planktosift.io.temporary_database import create_temporary_database

PATH_COLUMN = {
    "path": ("file", "file_name", "file_path", "image", "image_path", "image_name", "image_file", "img_file_name")
}
LABEL_COLUMN = {
    "label": ("class", "category", "taxon", "class_name", "label_name", "species", "annotation", "classification")
}
SAMPLE_COLUMN = {"sample": ("sample_id",)}
MODEL_OUTPUT_COLUMNS = frozenset({"verdict", "anomaly_score", "model_version"})
"""If a table has any of these columns, a model filled in its labels."""

_EXTENDED_PATH_COLUMN = {
    "path": (*PATH_COLUMN["path"], "img", "picture", "image_id", "object_id", "roi_id", "roi", "pid", "id", "name")
}
_EXTENDED_LABEL_COLUMN = {
    "label": (*LABEL_COLUMN["label"], "labels", "taxa", "taxon_name", "scientific_name", "identification")
}
_SCORE_COLUMNS = frozenset({"score", "probability", "prob", "class_name_auto"})
_LABEL_TABLE_NAME = re.compile(r"(label|annot|class)[^/]*$", re.IGNORECASE)
# Matches the conventional names, which show that the user intends the file as a label table.
_CONVENTIONAL_PATH = re.compile(r"(.*/)?(labels?|annotations?)\.\w+", re.IGNORECASE)
_SCHEMA = "CREATE TABLE images (path TEXT PRIMARY KEY, label, label_key, sample, conflicting_label)"
_UPSERT_IMAGE = """INSERT INTO images (path, label, label_key, sample) VALUES (:path, :label, :label_key, :sample)
    ON CONFLICT (path) DO UPDATE SET label = coalesce(label, :label), label_key = coalesce(label_key, :label_key),
    conflicting_label = coalesce(conflicting_label, iif(label_key != :label_key, :label, NULL))"""


def read_crops(filesystem: FileSystem, read_report: ReadReport) -> Iterator[Crop]:
    """Yield the images that label tables list, and index the rows that match no file as annotations.

    A table that is given as the source needs only a path column. Any other needs labels too, and must be at most one
    directory deep or have a name such as labels.csv.
    """
    database = create_temporary_database(_SCHEMA)
    table_directories = set()
    for table in list(filesystem.list_files(*TABLE_FILE_SUFFIXES)):
        if table.path.count("/") > 1 and not _LABEL_TABLE_NAME.search(table.path):
            continue
        directory = posixpath.dirname(table.path)
        annotations = None
        for row, label in _read_labelled_rows(filesystem, table, read_report):
            sample = row.get("sample", "")
            try:
                file = _find_image(filesystem, directory, row["path"])
            except UnreadableError as error:
                if annotations is None:
                    annotations = AnnotationIndex(filesystem)
                annotations.add_annotation(
                    row["path"], label, file=table, location=row.location, sample=sample, unmatched_reason=str(error)
                )
                continue
            table_directories.add(directory)
            label_key = label and normalize_name(label)
            database.execute(
                _UPSERT_IMAGE, {"path": file.path, "label": label, "label_key": label_key, "sample": sample}
            )

    query = "SELECT path, label, sample, conflicting_label FROM images ORDER BY rowid"
    for path, label, sample, conflicting_label in database.execute(query):
        if conflicting_label:
            read_report.warnings.append(create_label_conflict_warning(filesystem.name, path, label, conflicting_label))
        file = filesystem.find_file("", path)
        filesystem.claim_file(file)
        yield create_file_crop(filesystem, file, None if conflicting_label else label, sample)
    filesystem.unlabelled_directories.update(table_directories)


def _find_image(filesystem: FileSystem, directory: str, reference: str) -> FileEntry:
    """Resolve `reference` relative to `directory`, or else to the only image with a matching path suffix."""
    if not reference:
        raise UnreadableError("the path is empty")
    posix_reference = reference.replace("\\", "/")
    id_match = None if filesystem.named_file else OBJECT_ID_REGEX.match(posixpath.basename(posix_reference))
    if id_match and filesystem.find_paths_by_name(f"{id_match['bin']}.roi"):
        # The row becomes an annotation of the object in the bin. This reason is shown only if there is no such object.
        raise UnreadableError(f"{reference} is not in its bin")
    try:
        return filesystem.find_file(directory, reference)
    except UnreadableError:
        folded_reference = "/" + posix_reference.removeprefix("./").casefold()
        matches = [
            path
            for path in filesystem.find_paths_by_name(folded_reference.rpartition("/")[2])
            if path.lower().endswith(IMAGE_SUFFIXES) and _has_matching_suffix(folded_reference, f"/{path.casefold()}")
        ]
        # Images below the table take precedence over those elsewhere in the source.
        matches = [path for path in matches if path.startswith(f"{directory}/")] or matches
        if len(matches) != 1 or ".." in folded_reference.split("/"):
            raise
        return filesystem.find_file("", matches[0])


def _has_matching_suffix(reference: str, path: str) -> bool:
    """Return whether either path ends in the other. The extension of `path` is optional.

    A table from another computer has longer paths than the source, and a table of bare names has shorter ones.
    """
    return any(
        candidate.endswith(reference) or (candidate.count("/") > 1 and reference.endswith(candidate))
        for candidate in (path, posixpath.splitext(path)[0])
    )


def _read_labelled_rows(
    filesystem: FileSystem, table: FileEntry, read_report: ReadReport
) -> Iterator[tuple[Row, str | None]]:
    """Yield each row of `table` with its label, or nothing if `table` is not a label table."""
    is_explicit = filesystem.named_file is not None
    table_name = filesystem.name if is_explicit else f"{filesystem.name}/{table.path}"
    required = _EXTENDED_PATH_COLUMN if is_explicit else _EXTENDED_PATH_COLUMN | _EXTENDED_LABEL_COLUMN
    is_workbook = table.path.lower().endswith(".xlsx")
    head_text = "" if is_workbook else filesystem.read_head_text(table)
    if not (is_explicit or is_workbook or has_header(head_text, required)) or flowcam.is_csv_export(head_text):
        return
    is_guessed = not (is_explicit or _CONVENTIONAL_PATH.fullmatch(table.path))
    if is_guessed and (error := _find_parse_error(filesystem, table, required)):
        filesystem.claim_file(table)
        reason = f"not used: it may be a label table, but cannot be read as one. {error}"
        read_report.warnings.append(Diagnostic(filesystem.name, table.path, reason))
        return
    # R quotes every string but not a missing value, so an unquoted NA in a table from R means no label.
    has_quoted_na = '"na"' in head_text
    is_na_missing = not has_quoted_na and bool(re.search(r'^"[^\n]*"\r?\n"', head_text))
    missing_labels = ("", "#N/A", "NA") if is_na_missing else ("", "#N/A")
    na_count = 0
    try:
        with filesystem.open(table) as stream:
            rows = read_rows(stream, table_name, required, _EXTENDED_LABEL_COLUMN | SAMPLE_COLUMN)
            first_row = next(rows, None)
            if first_row is None:
                return
            filesystem.claim_file(table)
            if not _validate_columns(filesystem, table, first_row, read_report):
                return
            for row in chain([first_row], rows):
                label = row.get("label", "")
                na_count += label == "NA"
                yield row, None if label in missing_labels else label
    except NoHeaderError:
        if is_explicit:
            raise
        return
    except UnreadableError as error:
        filesystem.claim_file(table)
        filesystem.skip_file(table.path, str(error))
        return
    if na_count and not (is_na_missing or has_quoted_na):
        reason = f"NA is read as a class, in {na_count:,} row(s). If it means no label, as in R, empty those cells"
        read_report.warnings.append(Diagnostic(filesystem.name, table.path, reason))


def _find_parse_error(filesystem: FileSystem, table: FileEntry, required: ColumnAliases) -> InputError | None:
    """Parse all of `table`, so that an invalid line is found before any row is used. Return the error, or None."""
    try:
        with filesystem.open(table) as stream:
            for row in read_rows(stream, table.path, required, _EXTENDED_LABEL_COLUMN | SAMPLE_COLUMN):
                if MODEL_OUTPUT_COLUMNS.intersection(row):
                    break
    except NoHeaderError, UnreadableError:
        return None
    except InputError as error:
        return error
    return None


def _validate_columns(filesystem: FileSystem, table: FileEntry, row: Row, read_report: ReadReport) -> bool:
    """Return whether the columns of `row` are those of a label table. Report a rejected table and unused columns."""
    if MODEL_OUTPUT_COLUMNS.intersection(row):
        if filesystem.named_file:
            raise InputError(f"{filesystem.name}: holds a model's predictions, not labels. Give the images themselves.")
        reason = "a model's predictions, which are never labels"
        read_report.notes.append(Diagnostic(filesystem.name, table.path, reason))
        return False
    if not filesystem.named_file and _SCORE_COLUMNS.intersection(row):
        reason = "not used, as its scores suggest a model's labels. If a person checked them, delete the scores"
        read_report.warnings.append(Diagnostic(filesystem.name, table.path, reason))
        return False
    if not filesystem.named_file and "role" in row:
        reason = "a split file, which counts only as data.split"
        read_report.notes.append(Diagnostic(filesystem.name, table.path, reason))
        return False
    if unused_columns := [column for column in row if column not in ("path", "label", "sample")]:
        diagnostics = read_report.notes if "label" in row else read_report.warnings
        reason = f"these columns are not used: {', '.join(unused_columns)}"
        diagnostics.append(Diagnostic(filesystem.name, table.path, reason))
    return True
