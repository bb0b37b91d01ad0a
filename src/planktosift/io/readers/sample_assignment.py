"""Assignment of a sample to each crop whose reader gave it none, and application of the sample table."""

import posixpath
from collections.abc import Iterator
from datetime import datetime, timedelta

from planktosift.io.readers import ecotaxa_metadata
from planktosift.io.records import Crop, ReadReport, Sample
from planktosift.io.samples.file_names import MixedDirectoryDetector, parse_measurement_name
from planktosift.io.samples.ifcb_ids import parse_bin_name
from planktosift.io.samples.sample_keys import parse_time_from_name
from planktosift.io.samples.table import SampleTable

# Rows without a sample_id that follow each other within this time belong to one cast, even across midnight.
MAX_CAST_GAP = timedelta(hours=3)


class SampleAssigner:
    """Assigns the samples of one filesystem's crops.

    `is_stream` is whether the crops go to the history. There every directory is a sample, whatever its name, and a
    sample without a recorded time gets the one in its name when it is loaded.
    """

    def __init__(self, read_report: ReadReport, sample_table: SampleTable | None, *, is_stream: bool) -> None:
        self._read_report = read_report
        self._sample_table = sample_table
        self._is_stream = is_stream
        self._mixed_directories = MixedDirectoryDetector()
        self._latest_casts: dict[str, tuple[str, datetime]] = {}

    def assign_samples(self, crops: Iterator[Crop]) -> Iterator[Crop]:
        """Register the sample of each crop, apply the sample table, and drop the crops of the samples that it skips."""
        table = self._sample_table
        previous_sample = None
        row_name = None
        for crop in crops:
            if not crop.sample and crop.original:
                self._infer_sample(crop, crop.original.path)
            if crop.sample:
                sample = self._read_report.get_or_create_sample(crop.source, crop.sample)
                if sample is not previous_sample:
                    self._set_time_from_name(sample, crop)
                    if table:
                        table.apply_metadata(sample)
                        row_name = table.match_name(sample.name)
                    previous_sample = sample
                if table and row_name:
                    if row_name in table.skipped:
                        continue
                    crop.pixel_um = table.metadata[row_name].get("pixel_um") or crop.pixel_um
                sample.pixel_um = sample.pixel_um or crop.pixel_um
            yield crop
        self._read_report.warnings += self._mixed_directories.iter_warnings()

    def _infer_sample(self, crop: Crop, path: str) -> None:
        """Take the sample from the sample table, or else from the crop's EcoTaxa row or the file name in `path`."""
        crop.sample = self._sample_table.match_path(path) if self._sample_table else ""
        if crop.ecotaxa:
            crop.sample = crop.sample or self._infer_cast_name(crop, crop.ecotaxa.cells)
            if crop.sample:
                sample = self._read_report.get_or_create_sample(crop.source, crop.sample)
                ecotaxa_metadata.update_time_and_location(sample, crop.ecotaxa.cells)
            return
        crop.sample = crop.sample or parse_measurement_name(path)
        if not crop.sample and (self._is_stream or crop.label is None):
            self._mixed_directories.add_crop(crop)

    def _infer_cast_name(self, crop: Crop, cells: ecotaxa_metadata.Cells) -> str:
        """Return DATE/STATION for a row without a sample_id, or '' if it has no date, station or position.

        The table's directory or archive stands in for a missing station. A sample table can omit the date.
        """
        station = ecotaxa_metadata.get_station(cells)
        parsed_time = ecotaxa_metadata.parse_datetime(cells)
        if not (station or parsed_time) and ecotaxa_metadata.parse_position(cells)[0] is None:
            return ""
        source_name = posixpath.basename(crop.source.replace("\\", "/").rstrip("/"))
        site = station or posixpath.dirname(crop.container_path) or posixpath.splitext(source_name)[0]
        if not parsed_time:
            return site
        timestamp = parsed_time[0]
        name, previous_timestamp = self._latest_casts.get(site, ("", datetime.min))
        if abs(timestamp - previous_timestamp) > MAX_CAST_GAP:
            name = f"{timestamp.date()}/{site}"
        self._latest_casts[site] = (name, timestamp)
        return name

    def _set_time_from_name(self, sample: Sample, crop: Crop) -> None:
        """Set the time of a sample that is named by the instrument's file names."""
        if self._is_stream or sample.time or not crop.original:
            return
        if sample.name in (parse_bin_name(crop.original.path), parse_measurement_name(crop.original.path)):
            sample.time = parse_time_from_name(sample.name)
