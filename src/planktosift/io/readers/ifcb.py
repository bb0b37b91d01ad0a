"""Reader for Imaging FlowCytobot bins: NAME.adc lists the objects, NAME.roi has their pixels, NAME.hdr the metadata."""

import posixpath
import threading
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from typing import IO, Any, NamedTuple

import cv2
import numpy as np

from planktosift.errors import UnreadableError
from planktosift.imaging.decoding import Pixels, check_pixel_count
from planktosift.io.filesystems import FileEntry, FileSystem
from planktosift.io.readers.ifcb_header import Header
from planktosift.io.readers.ifcb_volume import Volume, compute_new_schema_volume, compute_old_schema_volume
from planktosift.io.records import Crop, Diagnostic, ReadReport
from planktosift.io.samples.ifcb_ids import parse_bin_time

SUFFIXES = (".adc", ".hdr", ".roi")
EXCLUDED_DIRECTORY_NAMES = {"skip", "bad", "beads"}
# The zero-based .adc column of x, by schema. The next four columns are y, width, height and the byte offset.
X_COLUMN_INDEX = {"old": 9, "new": 13}
# A .roi may have a few bytes after its last image. More than this is an image that the .adc does not list.
MAX_TRAILING_BYTES = 256
MIN_STITCH_OVERLAP_PIXELS = 3
_SCHEMA = "CREATE TABLE IF NOT EXISTS bins (name TEXT PRIMARY KEY, stem) WITHOUT ROWID"


class Roi(NamedTuple):
    """A region of interest: its 1-based .adc line, its rectangle in the camera frame and its offset in the .roi."""

    number: int
    trigger: int
    x: int
    y: int
    width: int
    height: int
    start_offset: int

    @property
    def byte_count(self) -> int:
        return self.width * self.height

    @property
    def end_offset(self) -> int:
        return self.start_offset + self.width * self.height


def get_read_bin_names(filesystem: FileSystem) -> set[str]:
    """Return the names of the bins that have been read so far from the source that contains `filesystem`."""
    filesystem.shared_database.execute(_SCHEMA)
    return {row["name"] for row in filesystem.shared_database.execute("SELECT name FROM bins")}


def read_crops(filesystem: FileSystem, read_report: ReadReport) -> Iterator[Crop]:
    """Yield the objects of every bin. Each bin is one sample, and is read once however many copies there are."""
    files = list(filesystem.list_files(*SUFFIXES))
    for file in files:
        filesystem.claim_file(file)
    database = filesystem.shared_database
    database.execute(_SCHEMA)
    for stem in dict.fromkeys(posixpath.splitext(file.path)[0] for file in files):
        *directories, bin_name = stem.split("/")
        if excluded_names := EXCLUDED_DIRECTORY_NAMES.intersection(map(str.lower, directories)):
            reason = f"a bin in a folder named {min(excluded_names)}, which is not data"
            read_report.notes.append(Diagnostic(filesystem.name, stem, reason))
            continue
        try:
            if duplicate := database.execute("SELECT stem FROM bins WHERE name = ?", [bin_name]).fetchone():
                raise UnreadableError(f"the same bin as {duplicate['stem']}")
            yield from _read_bin(filesystem, stem, read_report)
            database.execute("INSERT INTO bins (name, stem) VALUES (?, ?)", [bin_name, stem])
        except UnreadableError as error:
            filesystem.skip_file(stem, str(error))


def _read_bin(filesystem: FileSystem, stem: str, read_report: ReadReport) -> Iterator[Crop]:
    directory, bin_name = posixpath.split(stem)
    schema, start_time = _parse_schema_and_time(bin_name)
    try:
        adc_file, hdr_file, roi_file = (filesystem.find_file(directory, bin_name + suffix) for suffix in SUFFIXES)
    except UnreadableError as error:
        raise UnreadableError(f"{error}; the bin may still be arriving") from error
    header = Header(filesystem.read_bytes(hdr_file).decode("latin-1"))
    if header.is_bead_run():
        reason = "a run of calibration beads, which is not counted"
        read_report.warnings.append(Diagnostic(filesystem.name, stem, reason))
        return
    adc_rows = [line.split(",") for line in filesystem.read_bytes(adc_file).decode("latin-1").rstrip().splitlines()]
    rois = _parse_rois(adc_rows, X_COLUMN_INDEX[schema])
    if schema == "old":
        volume = compute_old_schema_volume(adc_rows, bin_name, start_time)
    else:
        volume = compute_new_schema_volume(adc_rows, header)

    expected_size = max((roi.end_offset for roi in rois), default=0)
    if not expected_size <= roi_file.size <= expected_size + MAX_TRAILING_BYTES:
        truncated_suffix = ".roi" if roi_file.size < expected_size else ".adc"
        warning = f"its {truncated_suffix} is cut short, so objects are missing and it has no volume"
        volume = Volume(None, None, [warning])
    sample = read_report.get_or_create_sample(filesystem.name, bin_name)
    sample.time = start_time.isoformat()
    sample.volume_ml = volume.ml
    sample.volume_from = volume.source
    sample.warnings = volume.warnings
    header.apply_location(sample, start_time)

    roi_reader = _RoiReader(filesystem, roi_file)
    for parts in _group_overlapping_rois(rois) if schema == "old" else ([roi] for roi in rois):
        roi = parts[0]
        yield Crop(
            id=f"{bin_name}_{roi.number:05}",
            source=filesystem.name,
            load=partial(roi_reader.load_image, parts),
            sample=bin_name,
            container_path=adc_file.path,
            stored_bytes=roi.byte_count if filesystem.is_picklable and roi.end_offset <= roi_file.size else 0,
        )


def _parse_schema_and_time(bin_name: str) -> tuple[str, datetime]:
    if start_time := parse_bin_time(bin_name):
        return "new" if bin_name.startswith("D") else "old", start_time
    raise UnreadableError("not named as IFCB bins are, such as D20130526T095207_IFCB013 or IFCB5_2012_028_081515")


def _parse_rois(adc_rows: list[list[str]], x_column_index: int) -> list[Roi]:
    """Return the ROIs that have an image. A row without an image still uses up its ROI number."""
    rois = []
    for line_number, cells in enumerate(adc_rows, 1):
        try:
            roi = Roi(line_number, *map(int, map(float, [cells[0], *cells[x_column_index : x_column_index + 5]])))
        except (ValueError, TypeError, OverflowError) as error:
            raise UnreadableError(f"line {line_number} of its .adc is damaged or cut short") from error
        if min(roi.width, roi.height, roi.start_offset) < 0:
            raise UnreadableError(f"line {line_number} of its .adc has a negative size")
        if roi.width and roi.height:
            rois.append(roi)
    return rois


def _group_overlapping_rois(rois: list[Roi]) -> Iterator[list[Roi]]:
    """Yield the one or two ROIs of each object. Old instruments can split an object into two consecutive ROIs."""
    index = 0
    while index < len(rois):
        parts = rois[index : index + 2]
        if len(parts) == 2 and not _is_same_object(*parts):
            del parts[1]
        yield parts
        index += len(parts)


def _is_same_object(first: Roi, second: Roi) -> bool:
    overlap_x = min(first.x + first.width, second.x + second.width) - max(first.x, second.x)
    overlap_y = min(first.y + first.height, second.y + second.height) - max(first.y, second.y)
    is_consecutive = second.number == first.number + 1 and second.trigger == first.trigger
    return is_consecutive and min(overlap_x, overlap_y) >= MIN_STITCH_OVERLAP_PIXELS


class _RoiReader:
    """Reads a .roi, which is opened on first use and closed with the last crop that references this reader."""

    def __init__(self, filesystem: FileSystem, file: FileEntry) -> None:
        self._filesystem = filesystem
        self._file = file
        self._lock = threading.Lock()
        self._stream: IO[bytes] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _RoiReader, (self._filesystem, self._file)

    def __del__(self) -> None:
        if self._stream:
            self._stream.close()

    def load_image(self, parts: list[Roi]) -> Pixels:
        """Stitch `parts` into one (height, width) image. Gaps get the mean of the pixels that border them."""
        if len(parts) == 1:
            return self._read_roi(parts[0])
        left = min(roi.x for roi in parts)
        top = min(roi.y for roi in parts)
        width = max(roi.x + roi.width for roi in parts) - left
        height = max(roi.y + roi.height for roi in parts) - top
        check_pixel_count(width, height)
        image = np.zeros((height, width), np.uint8)
        gap_mask = np.ones((height, width), np.uint8)
        for roi in parts:
            region = np.s_[roi.y - top : roi.y - top + roi.height, roi.x - left : roi.x - left + roi.width]
            image[region] = self._read_roi(roi)
            gap_mask[region] = 0
        if gap_mask.any():
            border_mask = cv2.dilate(gap_mask, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))) > gap_mask
            image[gap_mask > 0] = round(image[border_mask].mean())
        return image

    def _read_roi(self, roi: Roi) -> Pixels:
        check_pixel_count(roi.width, roi.height)
        if roi.end_offset > self._file.size:
            raise UnreadableError("lies past the end of the .roi")
        with self._lock:
            self._stream = self._stream or self._filesystem.open(self._file)
            self._stream.seek(roi.start_offset)
            content = self._stream.read(roi.byte_count)
        if len(content) < roi.byte_count:
            raise UnreadableError("lies past the end of the .roi")
        return np.frombuffer(content, np.uint8).reshape(roi.height, roi.width)
