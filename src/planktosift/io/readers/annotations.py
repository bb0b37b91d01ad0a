"""An index of labels that refer to object ids instead of files.

They come from IFCB .mat files, from EcoTaxa exports without images, and from rows of label tables.
"""

import json
import posixpath
import re
import sqlite3
from collections.abc import Iterator, Mapping

from planktosift.io.class_names import normalize_name
from planktosift.io.filesystems import FileEntry, FileSystem
from planktosift.io.readers import ecotaxa_metadata
from planktosift.io.records import Crop, Diagnostic, ReadReport
from planktosift.io.samples.ifcb_ids import OBJECT_ID_REGEX

MAX_REPORTED_ROWS = 20
_SCHEMA = """CREATE TABLE IF NOT EXISTS annotations (
    key TEXT, label, sample, source, file, location, reason, cells, used DEFAULT 0
); CREATE INDEX IF NOT EXISTS annotations_by_key ON annotations (key)"""
_INSERT_ANNOTATION = """INSERT INTO annotations (key, label, sample, source, file, location, reason, cells)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?)"""
_IMAGE_SUFFIX = re.compile(r"\.(png|jpe?g|tiff?|bmp)$")


class AnnotationIndex:
    """The annotations of a source and of the archives in it. The index is false while it is empty."""

    def __init__(self, filesystem: FileSystem) -> None:
        self._filesystem = filesystem
        self._database = filesystem.shared_database
        self._database.executescript(_SCHEMA)

    def __bool__(self) -> bool:
        return bool(self._database.execute("SELECT 1 FROM annotations").fetchone())

    def add_annotation(
        self,
        object_id: str,
        label: str | None,
        *,
        file: FileEntry,
        location: str,
        sample: str = "",
        unmatched_reason: str = "",
        cells: Mapping[str, str] | None = None,
    ) -> None:
        """Record that `file` gives `label` and `sample` to `object_id`. `cells` are those of an EcoTaxa row.

        If no object matches, `unmatched_reason` is reported for `location`.
        """
        key = _get_lookup_key(object_id)
        cells_json = json.dumps(cells) if cells else None
        row = (key, label or None, sample, self._filesystem.name, file.path, location, unmatched_reason, cells_json)
        self._database.execute(_INSERT_ANNOTATION, row)

    def has_annotation(self, file: FileEntry) -> bool:
        return bool(self._find_rows(file.path))

    def annotate_crop(self, crop: Crop, read_report: ReadReport) -> None:
        """Set the label, sample and EcoTaxa metadata of `crop`. Conflicting labels leave it unlabelled."""
        rows = self._find_rows(crop.id)
        self._database.executemany("UPDATE annotations SET used = 1 WHERE rowid = ?", ([row["rowid"]] for row in rows))
        if rows and self._has_ambiguous_name(crop):
            reason = f"{rows[0]['file']} gives only its name, which other images have too. Give its path there"
            read_report.warnings.append(Diagnostic(crop.source, crop.id, reason))
            return
        crop.sample = crop.sample or next((row["sample"] for row in rows if row["sample"]), "")
        if crop.original and not crop.ecotaxa and (cells := next((row["cells"] for row in rows if row["cells"]), None)):
            ecotaxa_metadata.apply_metadata(json.loads(cells), crop, read_report)
        labels = list(dict.fromkeys(filter(None, [crop.label, *(row["label"] for row in rows)])))
        crop.label = labels[0] if len(set(map(normalize_name, labels))) == 1 else None
        if labels and not crop.label:
            read_report.warnings.append(create_label_conflict_warning(crop.source, crop.id, *labels[:2]))

    def get_unmatched_diagnostics(self) -> Iterator[Diagnostic]:
        """Yield a diagnostic for each annotation that matched no object, or one for a file of which none matched."""
        totals_query = """SELECT source, file, sum(used) AS used_count, count(*) AS row_count
            FROM annotations GROUP BY source, file"""
        unmatched_query = """SELECT location, reason FROM annotations
            WHERE NOT used AND source = ? AND file = ? ORDER BY rowid"""
        for source, path, used_count, row_count in self._database.execute(totals_query).fetchall():
            rows = self._database.execute(unmatched_query, (source, path)).fetchall()
            diagnostics = [Diagnostic(source, row["location"], row["reason"]) for row in rows if row["reason"]]
            if diagnostics and (used_count or len(diagnostics) <= MAX_REPORTED_ROWS):
                yield from diagnostics
            elif rows:
                reason = f"{len(rows):,} of its {row_count:,} labels are for objects that are not in the source"
                yield Diagnostic(source, path, f"{reason}. Give the folder that holds both")

    def _find_rows(self, object_id: str) -> list[sqlite3.Row]:
        keys = _get_lookup_key(object_id), _get_lookup_key(object_id.rpartition("/")[2])
        return self._database.execute("SELECT rowid, * FROM annotations WHERE key IN (?, ?)", keys).fetchall()

    def _has_ambiguous_name(self, crop: Crop) -> bool:
        name = posixpath.basename(crop.id)
        if not crop.original or OBJECT_ID_REGEX.match(name):
            return False
        return len(self._filesystem.find_paths_by_name(name)) > 1


def create_label_conflict_warning(source: str, object_id: str, first_label: str, second_label: str) -> Diagnostic:
    return Diagnostic(source, object_id, f"listed as both {first_label} and {second_label}, so it has no label")


def _get_lookup_key(name: str) -> str:
    """Normalise an id or path. Directories are kept, unless the last component is an IFCB object id."""
    name = name.replace("\\", "/")
    if match := OBJECT_ID_REGEX.fullmatch(_IMAGE_SUFFIX.sub("", name.rpartition("/")[2])):
        name = match[0]
    return _IMAGE_SUFFIX.sub("", name.casefold())
