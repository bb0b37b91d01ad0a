"""Class scores for the IFCB Dashboard, in one HDF5 file per bin."""

import re
import sqlite3
import unicodedata
from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import h5py
import numpy as np

from planktosift.errors import InputError
from planktosift.exports.job import ExportJob
from planktosift.io.database import insert_rows
from planktosift.io.outputs import create_output_directory
from planktosift.io.predictions import ScoredCrop
from planktosift.io.samples.ifcb_ids import BIN_PATTERN, OBJECT_ID_REGEX
from planktosift.io.temporary_database import create_temporary_database

ASCII_DTYPE = h5py.string_dtype("ascii")
UTF8_DTYPE = h5py.string_dtype()
SCHEMA = """CREATE TABLE objects (
    bin, roi_number, is_unknown, is_validated, anomaly_score, probabilities, PRIMARY KEY (bin, roi_number)
) WITHOUT ROWID"""


def write_objects(scored_crops: Iterable[ScoredCrop], output: str, job: ExportJob) -> str:
    # The images extracted from one bin may be in many directories, so objects are grouped by bin in a database.
    connection = create_temporary_database(SCHEMA)
    with create_output_directory(output, must_be_empty=False) as output_directory:
        skipped_count = _insert_objects(connection, scored_crops, job)
        object_count = connection.total_changes
        empty_bins = {
            sample.name
            for sample in job.read_report.get_counted_samples()
            if not sample.objects and re.fullmatch(BIN_PATTERN, sample.name)
        }
        if not (empty_bins or object_count):
            raise InputError("There is no IFCB object to export. Give raw bins, or images named BIN_NUMBER.png.")
        cursor = connection.execute("SELECT * FROM objects ORDER BY bin, roi_number")
        for bin_name, rows in groupby(cursor, itemgetter("bin")):
            _write_bin(output_directory / f"{bin_name}_class.h5", job, list(rows))
            empty_bins.discard(bin_name)
        for bin_name in empty_bins:
            _write_bin(output_directory / f"{bin_name}_class.h5", job, [])
        bin_count = len(list(output_directory.iterdir()))
    summary = f"Wrote the class scores of {object_count:,} objects in {bin_count:,} bins to {output}."
    if skipped_count:
        summary += f" Left out {skipped_count:,} objects that are not from an IFCB."
    return summary


def _insert_objects(connection: sqlite3.Connection, scored_crops: Iterable[ScoredCrop], job: ExportJob) -> int:
    """Insert each IFCB object with its probabilities by current class. Return the number of other objects."""
    classes = list(job.is_junk_by_class)
    # Model classes x current classes. It sums the probabilities of merged classes.
    merge_matrix = np.eye(len(classes))[[classes.index(job.resolve_name(name)) for name in job.model_classes]]
    skipped_count = 0
    for scored in scored_crops:
        if not (match := OBJECT_ID_REGEX.match(scored.crop.id.rpartition("/")[2])):
            skipped_count += 1
            continue
        prediction, answer = job.resolve_prediction(scored)
        if answer:
            probabilities = np.equal(classes, prediction.label).astype(float)
        else:
            probabilities = scored.probabilities @ merge_matrix
        row = {
            "bin": match["bin"],
            "roi_number": int(match["number"]),
            "is_unknown": prediction.verdict == "unknown",
            "is_validated": bool(answer),
            "anomaly_score": prediction.anomaly_score,
            "probabilities": probabilities.tobytes(),
        }
        insert_rows(connection, "objects", [row], "INSERT OR IGNORE")
    return skipped_count


def _write_bin(path: Path, job: ExportJob, rows: list[sqlite3.Row]) -> None:
    """Write one bin. The Dashboard reads only scores, so an unknown object has 1 in an extra column and 0 elsewhere."""
    classes = list(job.is_junk_by_class)
    probabilities = np.frombuffer(b"".join(row["probabilities"] for row in rows)).reshape(len(rows), len(classes))
    is_unknown = np.array([row["is_unknown"] for row in rows], bool)
    unknown_label = "unknown"
    while unknown_label in classes:
        unknown_label += "_rejected"
    labels = [*classes, unknown_label]
    ascii_labels = np.array(to_ascii_labels(labels), object)
    scores = np.column_stack([probabilities * ~is_unknown[:, None], is_unknown])
    with h5py.File(path, "w") as file:
        file["output_scores"] = scores
        file["roi_numbers"] = np.array([row["roi_number"] for row in rows], np.int32)
        file["anomaly_scores"] = np.array([row["anomaly_score"] for row in rows], float)
        file["validated"] = np.array([row["is_validated"] for row in rows], np.uint8)
        file.create_dataset("class_labels", data=ascii_labels, dtype=ASCII_DTYPE)
        file.create_dataset("class_labels_utf8", data=labels, dtype=UTF8_DTYPE)
        file.create_dataset("class_name", data=ascii_labels[scores.argmax(1)], dtype=ASCII_DTYPE)
        file.create_dataset("class_name_auto", data=ascii_labels[probabilities.argmax(1)], dtype=ASCII_DTYPE)
        file.create_dataset("classifier_name", data=[f"planktosift {job.model_version}"], dtype=ASCII_DTYPE)


def to_ascii_labels(labels: list[str]) -> list[str]:
    """Strip the accents from each label that stays unique without them, and escape any other non-ASCII character."""
    stripped_labels = list(map(_strip_accents, labels))
    return [
        (stripped if stripped_labels.count(stripped) == 1 else label).encode("ascii", "backslashreplace").decode()
        for label, stripped in zip(labels, stripped_labels, strict=True)
    ]


def _strip_accents(text: str) -> str:
    return "".join(
        character for character in unicodedata.normalize("NFKD", text) if not unicodedata.combining(character)
    )
