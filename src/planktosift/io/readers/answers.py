"""Reader for a file of answers: a table of ids and labels, or an EcoTaxa export with or without images."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from planktosift.errors import InputError
from planktosift.io.filesystems import FileEntry, FileSystem, open_filesystem
from planktosift.io.readers import ecotaxa
from planktosift.io.readers.label_table import LABEL_COLUMN, MODEL_OUTPUT_COLUMNS, PATH_COLUMN
from planktosift.io.records import EcotaxaRow, ReadReport
from planktosift.io.tables.reader import NoHeaderError, Row, detect_encoding, read_rows

_ID_COLUMN = {"id": ("object_id", "path", *PATH_COLUMN["path"])}
_ANSWER_COLUMN = {"answer": ()}
_LABEL_COLUMN = {"label": (*LABEL_COLUMN["label"], "class_name")}
_IFCB_IMAGE = re.compile(r"(?:.*[/\\])?((?:D\d{8}T\d{6}_IFCB\d+|IFCB\d+_\d{4}_\d{3}_\d{6})_)0*(\d+)(?:\.png)?", re.I)


class AnswerRecord(NamedTuple):
    location: str
    """The file and line, for error messages."""
    id: str
    label: str
    source: str = ""
    has_image: bool = False
    is_typed: bool = False
    """Whether the label is free text, and not a selection from a list."""
    is_from_queue: bool = False
    """Whether `ask` or `queue` wrote the row."""
    predicted_by: str | None = None
    """The version of the model that prefilled `label`. A person may have edited it since."""


def normalize_object_id(object_id: str) -> str:
    """Give an IFCB object the same id in its bin and as a PNG file. Other ids are returned unchanged."""
    match = _IFCB_IMAGE.fullmatch(object_id)
    return f"{match[1]}{match[2]:0>5}" if match else object_id


def read_answers(location: str) -> list[AnswerRecord]:
    """Return one answer for each object at `location`. Raise `InputError` if there are none, or if two conflict."""
    filesystem = open_filesystem(location)
    if not ecotaxa.find_tables(filesystem) and filesystem.named_file:
        answers = list(_read_table_answers(filesystem, filesystem.named_file))
        expected_content = "row with an answer"
    else:
        answers = list(_read_ecotaxa_answers(filesystem))
        expected_content = "validated object"
    if not answers:
        raise InputError(
            f"{location}: holds no {expected_content}. Give a table of id and label, or an EcoTaxa export."
        )
    answer_by_object: dict[tuple[str, str], AnswerRecord] = {}
    for answer in answers:
        first_answer = answer_by_object.setdefault((answer.source, normalize_object_id(answer.id)), answer)
        if first_answer.label.casefold() != answer.label.casefold():
            raise InputError(f"{answer.location}: {answer.id} is listed above as {first_answer.label}. Keep one row.")
    return list(answer_by_object.values())


def _read_table_answers(filesystem: FileSystem, table: FileEntry) -> Iterator[AnswerRecord]:
    for row in _read_answer_rows(filesystem, table):
        answer = _parse_answer_row(row)
        if not answer.label:
            continue
        if not answer.id:
            raise InputError(f"{row.location}: the id is empty. Fill it in or delete the row.")
        yield answer


def _read_answer_rows(filesystem: FileSystem, table: FileEntry) -> Iterator[Row]:
    with filesystem.open(table) as stream:
        try:
            yield from read_rows(stream, filesystem.name, _ID_COLUMN | _ANSWER_COLUMN, _LABEL_COLUMN)
        except NoHeaderError:
            yield from read_rows(stream, filesystem.name, _ID_COLUMN | _LABEL_COLUMN)


def _parse_answer_row(row: Row) -> AnswerRecord:
    has_model_output = not MODEL_OUTPUT_COLUMNS.isdisjoint(row)
    uses_answer_column = row.get("answer") or ("answer" in row and not has_model_output)
    return AnswerRecord(
        location=row.location,
        id=row["id"],
        label=row["answer"] if uses_answer_column else row.get("label", ""),
        source=row.get("source", ""),
        is_typed=True,
        is_from_queue="reason" in row,
        predicted_by=row.get("model_version", "") if has_model_output and not uses_answer_column else None,
    )


def _read_ecotaxa_answers(filesystem: FileSystem) -> Iterator[AnswerRecord]:
    """Yield the validated objects that have an image, then those that have none."""
    tables = ecotaxa.find_tables(filesystem)
    ids_with_images = set()
    for crop in ecotaxa.read_crops(filesystem, ReadReport()):
        ids_with_images.add(crop.id)
        if crop.label:
            yield AnswerRecord(filesystem.name, crop.id, crop.label, crop.source, has_image=True)
    for table in tables:
        with filesystem.open(table) as stream:
            for row in read_rows(stream, table.path, ecotaxa.REQUIRED_COLUMNS, encoding=detect_encoding(stream)):
                if (label := EcotaxaRow(row, {}).validated_label) and row["object_id"] not in ids_with_images:
                    yield AnswerRecord(row.location, row["object_id"], label)
