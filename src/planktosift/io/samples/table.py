"""Sample tables, which add time, position, depth, volume and pixel size to samples."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from planktosift.errors import InputError
from planktosift.io.class_names import normalize_name
from planktosift.io.records import DILUTION_WARNING, VOLUME_FROM_TABLE, Diagnostic, Sample
from planktosift.io.samples import columns
from planktosift.io.tables.reader import Row, read_table
from planktosift.io.tables.values import is_summary_label

# A declared volume that differs from the instrument's by this factor may have another unit or another meaning.
VOLUME_WARNING_RATIO = 1.5
_WORD_SEPARATOR = re.compile(r"[\W_]")
_MISSING_SPLIT_WARNING = "it has no volume, as no EcoTaxa table says what share of the haul was scanned (acq_sub_part)"
_UNKNOWN_FACTOR_WARNING = (
    "it has no volume, as the sample table does not say how far it was concentrated. "
    "Give both filtered_l and concentrate_ml, or concentration_factor"
)
_MISSING_IMAGED_WARNING = (
    "it has no volume, as the imaged volume is not known. Give it as volume_ml, beside the concentration or dilution"
)
_VOLUME_WARNINGS = (DILUTION_WARNING, _MISSING_SPLIT_WARNING, _UNKNOWN_FACTOR_WARNING, _MISSING_IMAGED_WARNING)
_VOLUME_KEYS = ("volume_ml", "volume_from", "volume_factor")


@dataclass(frozen=True)
class SampleTable:
    metadata: dict[str, dict[str, Any]]
    """The declared `Sample` fields and `volume_factor`, keyed by sample name."""
    haul_volumes_ml: dict[str, float] = field(default_factory=dict)
    """Volumes that apply only if the scanned fraction of the haul is known."""
    skipped: set[str] = field(default_factory=set)
    """The names of the samples that the `skip` column excludes."""
    diagnostics: list[Diagnostic] = field(default_factory=list)
    location: str = ""

    def match_name(self, sample_name: str) -> str | None:
        """Return the name in this table that matches the longest path suffix of `sample_name`, in any letter case.

        A run named RUN/RUN also matches through its directory, without the last component.
        """
        parts = sample_name.split("/")
        paths = [parts, parts[:-1]] if len(parts) > 1 and parts[-1] == parts[-2] else [parts]
        return self._find_first_name("/".join(path[start:]) for path in paths for start in range(len(path)))

    def match_path(self, path: str) -> str:
        """Return the sample whose name is a prefix of the file name in `path`, or else a parent directory; or ''."""
        *directories, filename = path.split("/")
        filename_prefixes = [filename[: match.start()] for match in _WORD_SEPARATOR.finditer(filename)]
        parent_paths = ["/".join(directories[: index + 1]) for index in range(1, len(directories))]
        return self._find_first_name(reversed([*directories, *parent_paths, *filename_prefixes])) or ""

    def apply_metadata(self, sample: Sample) -> None:
        """Update `sample` from its row. Declared values override those that the instrument recorded."""
        name = self.match_name(sample.name)
        if name is None:
            return
        for field_name, value in self.metadata[name].items():
            if field_name not in _VOLUME_KEYS:
                setattr(sample, field_name, value)
        _apply_volume(sample, self.metadata[name], self.haul_volumes_ml.get(name))

    def merge(self, other: SampleTable) -> SampleTable:
        """Return the union of this table and `other`. Raise `InputError` if they disagree about a sample."""
        for name, metadata in other.metadata.items():
            if self.metadata.get(name, metadata) != metadata:
                raise InputError(
                    f"{other.location}: another table gives {name} other values. Choose one with --samples."
                )
        return SampleTable(
            metadata=self.metadata | other.metadata,
            haul_volumes_ml=self.haul_volumes_ml | other.haul_volumes_ml,
            skipped=self.skipped | other.skipped,
            diagnostics=self.diagnostics + other.diagnostics,
        )

    @cached_property
    def _name_by_key(self) -> dict[str, str | None]:
        """The sample name for each normalised name, or None where several samples share it."""
        name_by_key: dict[str, str | None] = {}
        for name in self.metadata:
            key = normalize_name(name)
            name_by_key[key] = None if key in name_by_key else name
        return name_by_key

    def _find_first_name(self, candidates: Iterable[str]) -> str | None:
        for candidate in candidates:
            if name := candidate if candidate in self.metadata else self._name_by_key.get(normalize_name(candidate)):
                return name
        return None


def _apply_volume(sample: Sample, metadata: dict[str, Any], haul_ml: float | None) -> None:
    """Set the volume that `sample` represents, or none and a warning. Applying the same row again changes nothing."""
    factor = metadata.get("volume_factor")
    if haul_ml and sample.splits:
        _compare_volumes(sample, haul_ml, sample.volume_ml)
        _set_volume(sample, haul_ml)
    elif declared_ml := metadata.get("volume_ml"):
        _compare_volumes(sample, declared_ml, None if factor and sample.has_table_volume else sample.volume_ml)
        sample.imaged_ml = declared_ml
        _set_volume(sample, declared_ml * (factor or 1))
    elif "volume_ml" in metadata:
        sample.imaged_ml = sample.imaged_ml or sample.volume_ml
        _set_volume(sample, None, _UNKNOWN_FACTOR_WARNING)
    elif factor:
        if not sample.has_table_volume:
            sample.imaged_ml = sample.imaged_ml or sample.volume_ml
        if sample.imaged_ml:
            _set_volume(sample, sample.imaged_ml * factor)
        elif not sample.volume_ml:
            _set_volume(sample, None, _MISSING_IMAGED_WARNING)
    elif haul_ml and _MISSING_SPLIT_WARNING not in sample.warnings:
        sample.warnings.append(_MISSING_SPLIT_WARNING)


def _set_volume(sample: Sample, volume_ml: float | None, warning: str = "") -> None:
    """Set the volume, and replace any earlier reason for a missing volume by `warning`."""
    sample.volume_ml = volume_ml
    sample.volume_from = VOLUME_FROM_TABLE if volume_ml else None
    sample.warnings = [text for text in sample.warnings if text not in _VOLUME_WARNINGS]
    if warning:
        sample.warnings.append(warning)


def _compare_volumes(sample: Sample, declared_ml: float, recorded_ml: float | None) -> None:
    if recorded_ml and not 1 / VOLUME_WARNING_RATIO < declared_ml / recorded_ml < VOLUME_WARNING_RATIO:
        sample.warnings.append(
            f"the sample table's {declared_ml:.5g} ml is used, though its own files give {recorded_ml:.5g} ml"
        )


def read_sample_table(location: str) -> SampleTable:
    return parse_sample_table(read_table(location, columns.REQUIRED_COLUMNS, columns.OPTIONAL_COLUMNS), location)


def parse_sample_table(rows: Iterable[Row], location: str = "") -> SampleTable:
    """Build a table from `rows`. `location` names the table in diagnostics."""
    table = SampleTable({}, location=location)
    sample_rows: list[Row] = []
    for row in rows:
        if sample_rows and is_summary_label(row["sample"]):
            reason = f"the row '{row['sample']}' is not used, as it summarises other rows ({row.location})"
            table.diagnostics.append(Diagnostic(location, location, reason))
        else:
            sample_rows.append(row)
    if sample_rows:
        columns.check_columns(sample_rows[0])
    table_format = columns.infer_table_format(sample_rows)
    for row in sample_rows:
        # The IFCB Dashboard identifies a bin by its URL.
        name = row["sample"].rpartition("/")[2] if "://" in row["sample"] else row["sample"]
        if not name:
            raise InputError(f"{row.location}: the sample has no name. Fill it in or delete the row.")
        if columns.is_skipped(row):
            table.skipped.add(name)
            metadata = {}
        else:
            metadata = columns.parse_sample_row(row, table_format)
        if haul_ml := metadata.pop("haul_ml", None):
            table.haul_volumes_ml[name] = haul_ml
        if table.metadata.setdefault(name, metadata) != metadata:
            raise InputError(f"{row.location}: {name} is listed above with other values. Keep one row.")
    if unused_columns := columns.find_unused_columns(sample_rows):
        reason = (
            f"these columns are not used: {', '.join(unused_columns)}. "
            "Planktosift reads time, latitude, longitude, depth_m, volume_ml, filtered_l, concentrate_ml, "
            "concentration_factor, dilution_factor, station and pixel_um"
        )
        table.diagnostics.append(Diagnostic(location, location, reason))
    return table
