"""A Darwin Core archive for OBIS: one event per sample, with its occurrences and their measurements."""

import csv
import io
import shutil
import tempfile
import uuid
import zipfile
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from contextlib import ExitStack
from datetime import date, datetime
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader

from planktosift.errors import InputError
from planktosift.io.outputs import create_output_file

type Record = dict[str, Any]


class _MeasurementType(NamedTuple):
    name: str
    unit: str
    code: str | None = None
    """In the NERC vocabulary P01."""
    unit_code: str | None = None
    """In the NERC vocabulary P06."""


DWC_NAMESPACE = "http://rs.tdwg.org/dwc/terms/"
OBIS_NAMESPACE = "http://rs.iobis.org/obis/terms/"
OBIS_TERMS = {"measurementTypeID", "measurementUnitID"}
NERC_URL_TEMPLATE = "http://vocab.nerc.ac.uk/collection/{}/current/{}/"
ROW_TYPE_BY_FILENAME = {
    "event.txt": DWC_NAMESPACE + "Event",
    "occurrence.txt": DWC_NAMESPACE + "Occurrence",
    "extendedmeasurementorfact.txt": OBIS_NAMESPACE + "ExtendedMeasurementOrFact",
}
COVERAGE_TERMS = ("decimalLatitude", "decimalLongitude", "eventDate")

SAMPLE_VOLUME = _MeasurementType("Sample volume", "Millilitres", "VOLXXXXX", "VVML")
# The keys are columns of counts.csv, with a placeholder for a key of DESCRIPTION_BY_BOUND.
MEASUREMENT_BY_COLUMN = {
    "adjusted{}": _MeasurementType("Count", "Dimensionless", "OCOUNT01", "UUUU"),
    "adjusted{}_per_l": _MeasurementType("Abundance", "Individuals per litre", "SDBIOL01", "UCPL"),
    "biovolume_mm3{}_per_l": _MeasurementType("Biovolume of the taxon in the sample", "Cubic millimetres per litre"),
    "carbon_ug{}_per_l": _MeasurementType("Carbon of the taxon in the sample", "Micrograms per litre"),
}
COUNT_COLUMNS = ("adjusted{}", "adjusted{}_per_l")
DESCRIPTION_BY_BOUND = {"": "", "_low": ", lower 95% bound", "_high": ", upper 95% bound"}

VALIDATED = "ValidatedByHuman"
PREDICTED = "PredictedByMachine"
IDENTIFICATION_REFERENCE = "Pu et al. 2021, Anomaly detection for in situ marine plankton images, ICCV Workshops"
MEASUREMENT_METHOD = "The sum of the objects' probabilities, with people's answers counted as certain"


class DatasetMetadata(NamedTuple):
    title: str | None = None
    creator: str | None = None


class TaxonEstimate(NamedTuple):
    """The estimate for one taxon in one sample."""

    scientific_name: str
    lsid: str
    labels: list[str]
    """The classes that have this scientific name and LSID."""
    estimates: Record
    """A row of counts.csv, and `is_present`."""


class Event(NamedTuple):
    sample: Record
    model_version: str
    taxa: list[TaxonEstimate]


class _Table:
    """A table that is buffered in a temporary file, since a zip accepts only one open member at a time."""

    def __init__(self, filename: str, row_type: str, buffer: IO[str]) -> None:
        self.filename = filename
        self.row_type = row_type
        self.buffer = buffer
        self.columns: list[str] = []
        self._writer = csv.writer(buffer, delimiter="\t", quotechar=None, quoting=csv.QUOTE_NONE, lineterminator="\n")

    def append_row(self, row: Record) -> None:
        if not self.columns:
            self.columns = list(row)
            self._writer.writerow(row)
        self._writer.writerow(map(_replace_separators, row.values()))


def write_dwc_archive(
    events: Iterable[Event], duplicate_names: Container[str], output: str, dataset: DatasetMetadata, method: str
) -> str:
    """Write `events` to the zip `output`, and return a summary.

    A sample whose name is in `duplicate_names` gets its source as a prefix. `method` is the methods text for eml.xml.
    """
    totals = Counter[str]()
    # The minimum and the maximum of each of COVERAGE_TERMS.
    coverage: list[Record] = []
    with create_output_file(output, ".zip") as path, ExitStack() as stack:
        tables = [
            _Table(
                filename,
                row_type,
                stack.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8", newline="", dir=path.parent)),
            )
            for filename, row_type in ROW_TYPE_BY_FILENAME.items()
        ]
        event_table, occurrence_table, measurement_table = tables
        for event in events:
            sample = event.sample
            is_duplicate = sample["sample"] in duplicate_names
            event_id = f"{sample['source']}:{sample['sample']}" if is_duplicate else sample["sample"]
            event_row = _build_event_row(event_id, sample)
            event_table.append_row(event_row)
            coverage = [
                {term: extremum(row[term] for row in (*coverage, event_row)) for term in COVERAGE_TERMS}
                for extremum in (min, max)
            ]
            lacks_time_zone = "T" in sample["time"] and not datetime.fromisoformat(sample["time"]).tzinfo
            totals.update(events=1, without_volume=not sample["volume_ml"], without_time_zone=lacks_time_zone)
            if sample["volume_ml"]:
                measurement_table.append_row(_build_measurement_row(event_id, None, SAMPLE_VOLUME, sample["volume_ml"]))
            for occurrence_row, estimates in _iter_occurrences(event_id, event, dataset):
                occurrence_table.append_row(occurrence_row)
                totals[occurrence_row["occurrenceStatus"]] += 1
                for row in _iter_measurement_rows(event_id, occurrence_row["occurrenceID"], estimates):
                    measurement_table.append_row(row)
        metadata = {"dataset": dataset, "method": method, "coverage": coverage, "event_count": totals["events"]}
        _write_zip(path, tables, metadata)
    return _format_summary(totals, output)


def _format_summary(totals: Counter[str], output: str) -> str:
    summary = (
        f"Wrote {totals['events']:,} events, {totals['present']:,} presences and {totals['absent']:,} absences to "
        f"{output}."
    )
    if count := totals["without_volume"]:
        summary += f" {count:,} samples have counts only, as their volume is not known or objects were skipped."
    if count := totals["without_time_zone"]:
        summary += f" {count:,} times have no zone, so OBIS will read them as local time."
    return summary


def _build_event_row(event_id: str, sample: Record) -> Record:
    if missing_fields := [field for field in ("time", "latitude", "longitude") if sample[field] is None]:
        raise InputError(
            f"The sample {sample['sample']} has no {' or '.join(missing_fields)}. Give it with --samples CSV."
        )
    return {
        "eventID": event_id,
        "eventDate": sample["time"].replace("+00:00", "Z"),
        "locationID": sample["station"],
        "decimalLatitude": sample["latitude"],
        "decimalLongitude": sample["longitude"],
        "geodeticDatum": "EPSG:4326",
        "minimumDepthInMeters": sample["depth_min_m"],
        "maximumDepthInMeters": sample["depth_max_m"],
        "sampleSizeValue": sample["volume_ml"],
        "sampleSizeUnit": sample["volume_ml"] and "millilitre",
    }


def _iter_occurrences(event_id: str, event: Event, dataset: DatasetMetadata) -> Iterator[tuple[Record, Record]]:
    """Yield each occurrence row of `event` with its part of the taxon's estimates."""
    lsid_counts = Counter(taxon.lsid for taxon in event.taxa)
    for taxon in event.taxa:
        taxon_key = taxon.lsid.rpartition(":")[2]
        if lsid_counts[taxon.lsid] > 1:
            taxon_key += f":{taxon.scientific_name}"
        for status, estimates in _split_by_status(taxon.estimates).items():
            ids = {"eventID": event_id, "occurrenceID": f"{event_id}:{taxon_key}:{status}"}
            yield ids | _build_occurrence_row(taxon, estimates, status, event.model_version, dataset), estimates


def _split_by_status(estimates: Record) -> dict[str, Record]:
    """Split `estimates` into VALIDATED and PREDICTED parts that sum to it. The latter carries the interval."""
    validated_count = estimates["by_people"]
    total_count = estimates["adjusted"]
    if not validated_count or validated_count >= total_count:
        return {VALIDATED if validated_count else PREDICTED: estimates}
    validated = dict.fromkeys(estimates) | {"is_present": True}
    predicted = dict(estimates)
    for template in COUNT_COLUMNS:
        if (total := estimates[template.format("")]) is not None:
            validated_part = float(f"{total * validated_count / total_count:.5g}")
            validated[template.format("")] = validated_part
            for column in map(template.format, DESCRIPTION_BY_BOUND):
                predicted[column] = float(f"{max(estimates[column] - validated_part, 0):.5g}")
    return {VALIDATED: validated, PREDICTED: predicted}


def _build_occurrence_row(
    taxon: TaxonEstimate, estimates: Record, status: str, model_version: str, dataset: DatasetMetadata
) -> Record:
    is_present = estimates["is_present"]
    count = estimates["adjusted"] if is_present else 0
    low, high = estimates["adjusted_low"], estimates["adjusted_high"]
    remarks = [] if is_present else ["Not shown to be present."]
    if low is not None and high is not None:
        remarks.append(f"95% interval: {low:g} to {high:g}.")
    model_name = f"Planktosift model {model_version}"
    return {
        "basisOfRecord": "MachineObservation",
        "occurrenceStatus": "present" if is_present else "absent",
        "scientificName": taxon.scientific_name,
        "scientificNameID": taxon.lsid,
        "verbatimIdentification": " | ".join(sorted(taxon.labels)),
        "identificationVerificationStatus": status,
        "identifiedBy": dataset.creator if status == VALIDATED else model_name,
        "identificationReferences": IDENTIFICATION_REFERENCE,
        "identificationRemarks": f"{model_name}. {MEASUREMENT_METHOD}." if status == PREDICTED else None,
        # An individualCount of 0 means absence.
        "individualCount": round(count) or (None if is_present else 0),
        "organismQuantity": count,
        "organismQuantityType": "individuals",
        "occurrenceRemarks": " ".join(remarks),
    }


def _iter_measurement_rows(event_id: str, occurrence_id: str, estimates: Record) -> Iterator[Record]:
    """Yield a row for each known value. An absence gets only the upper bounds of its count and abundance."""
    for template, measurement_type in MEASUREMENT_BY_COLUMN.items():
        for bound in DESCRIPTION_BY_BOUND:
            value = estimates[template.format(bound)]
            if value is not None and (estimates["is_present"] or (bound == "_high" and template in COUNT_COLUMNS)):
                yield _build_measurement_row(event_id, occurrence_id, measurement_type, value, bound)


def _build_measurement_row(
    event_id: str, occurrence_id: str | None, measurement_type: _MeasurementType, value: float, bound: str = ""
) -> Record:
    name, unit, code, unit_code = measurement_type
    return {
        "eventID": event_id,
        "occurrenceID": occurrence_id,
        "measurementType": name + DESCRIPTION_BY_BOUND[bound],
        # With the code, a bound would be read as the measurement itself.
        "measurementTypeID": NERC_URL_TEMPLATE.format("P01", code) if code and not bound else None,
        "measurementValue": np.format_float_positional(value, trim="-"),
        "measurementUnit": unit,
        "measurementUnitID": unit_code and NERC_URL_TEMPLATE.format("P06", unit_code),
        "measurementMethod": occurrence_id and MEASUREMENT_METHOD,
    }


def _write_zip(path: Path, tables: list[_Table], metadata: Record) -> None:
    templates = Environment(
        loader=PackageLoader(__package__, ""), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    context = metadata | {
        "tables": tables,
        "get_term_url": lambda column: (OBIS_NAMESPACE if column in OBIS_TERMS else DWC_NAMESPACE) + column,
        "package_id": uuid.uuid4(),
        "today": date.today(),
    }
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for table in tables:
            needs_zip64 = table.buffer.tell() > zipfile.ZIP64_LIMIT / 2
            member = archive.open(table.filename, "w", force_zip64=needs_zip64)
            with io.TextIOWrapper(member, "utf-8", newline="") as stream:
                table.buffer.seek(0)
                shutil.copyfileobj(table.buffer, stream)
        for name in ("meta.xml", "eml.xml"):
            archive.writestr(name, templates.get_template(name).render(context))


def _replace_separators(value: object) -> object:
    """Replace tabs and line breaks with spaces. Tables are unquoted, which all readers of the format parse alike."""
    if isinstance(value, str) and not value.isprintable():
        return " ".join(value.replace("\t", " ").splitlines())
    return value
