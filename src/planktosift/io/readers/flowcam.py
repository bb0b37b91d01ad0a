"""Reader for FlowCam runs and libraries: a .lst, .flb or CSV export lists particles, which are cut from collages."""

import io
import posixpath
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice

from planktosift.errors import UnreadableError
from planktosift.imaging.decoding import IMAGE_SUFFIXES, Pixels, decode_image
from planktosift.io.filenames import decode_filename
from planktosift.io.filesystems import FileEntry, FileSystem
from planktosift.io.readers.ecotaxa_metadata import parse_positive_number
from planktosift.io.readers.flowcam_classes import index_run_classes
from planktosift.io.readers.flowcam_summary import apply_run_summary
from planktosift.io.records import Crop, Diagnostic, ReadReport, Sample
from planktosift.io.tables.reader import detect_encoding, has_header, read_rows
from planktosift.io.tables.values import is_summary_label

LIST_SUFFIXES = (".lst", ".flb")
BOUNDING_BOX_FIELDS = ("image_x", "image_y", "image_w", "image_h")
MAX_FIELDS = 10_000
REQUIRED_COLUMNS = {
    "id": ("particle_id", "capture_id"),
    "image_x": ("image_x_px",),
    "image_y": ("image_y_px",),
    "image_w": ("image_width", "image_width_px"),
    "image_h": ("image_height", "image_height_px"),
    "collage_file": ("image_file", "filename"),
}
_OPTIONAL_COLUMNS = {"cal_const": ("calibration_factor",)}
_SCHEMA = "CREATE TABLE IF NOT EXISTS runs (name, size, checksum, source)"

type Particles = Iterator[tuple[str, Mapping[str, str] | None]]
"""The location of each particle's line, and its fields, which are None if the line is incomplete."""


def is_csv_export(head_text: str) -> bool:
    return "image" in head_text and has_header(head_text, REQUIRED_COLUMNS)


def read_crops(filesystem: FileSystem, read_report: ReadReport) -> Iterator[Crop]:
    """Yield the particles of every run and library, and claim the collages, masks and frames beside them."""
    lists = [file for file in filesystem.list_files(*LIST_SUFFIXES) if "num-fields|" in filesystem.read_head_text(file)]
    exports = _find_csv_exports(filesystem)
    library_name_counts = Counter(_get_stem(file) for file in lists if _is_library(file))
    run_by_collage: dict[str, str] = {}
    # The caller looks for annotations once, after the first crop.
    for run_name in dict.fromkeys(
        posixpath.splitext(run.path)[0] for run in (*lists, *exports) if not _is_library(run)
    ):
        index_run_classes(filesystem, run_name, read_report)
    for run in (*lists, *exports):
        filesystem.claim_file(run)
        label = _get_library_label(run, library_name_counts) if _is_library(run) else None
        try:
            particles = _read_csv_export(filesystem, run) if run in exports else _read_list(filesystem, run)
            yield from _read_run(filesystem, run, particles, read_report, label=label, run_by_collage=run_by_collage)
        except UnreadableError as error:
            filesystem.skip_file(run.path, str(error))
    if directories := {posixpath.dirname(file.path) for file in (*lists, *exports)}:
        _claim_unlisted_images(filesystem, directories, read_report)


def _find_csv_exports(filesystem: FileSystem) -> list[FileEntry]:
    if not any(filesystem.list_files(".csv")):
        return []
    image_directories = {posixpath.dirname(file.path) for file in filesystem.list_files(*IMAGE_SUFFIXES)}
    return [
        file
        for file in filesystem.list_files(".csv")
        if (filesystem.named_file or posixpath.dirname(file.path) in image_directories)
        and is_csv_export(filesystem.read_head_text(file))
    ]


def _claim_unlisted_images(filesystem: FileSystem, directories: set[str], read_report: ReadReport) -> None:
    for file in filesystem.list_files(*IMAGE_SUFFIXES):
        if posixpath.dirname(file.path) not in directories:
            continue
        if file.path.lower().endswith((".tif", ".tiff")) or "cal_image" in file.path:
            filesystem.claim_file(file)
            if "_bin." in file.path or "cal_image" in file.path or "rawfile" in file.path:
                read_report.notes.append(Diagnostic(filesystem.name, file.path, "a FlowCam's mask or whole frame"))
            else:
                reason = "not used: no FlowCam list names this collage"
                read_report.warnings.append(Diagnostic(filesystem.name, file.path, reason))


def _get_stem(file: FileEntry) -> str:
    return posixpath.splitext(posixpath.basename(file.path))[0]


def _is_library(file: FileEntry) -> bool:
    return file.path.lower().endswith(".flb")


def _get_library_label(library: FileEntry, library_name_counts: Counter[str]) -> str:
    """Return the file name of `library`, or its directory name if several libraries share that file name."""
    stem = _get_stem(library)
    directory_name = posixpath.basename(posixpath.dirname(library.path))
    return decode_filename(directory_name if library_name_counts[stem] > 1 and directory_name else stem)


def _read_list(filesystem: FileSystem, run: FileEntry) -> Particles:
    """Parse a .lst or .flb: a version line, `num-fields|N`, N field definitions, and then one line a particle."""
    with io.TextIOWrapper(filesystem.open(run), "utf-8-sig", errors="replace") as lines:
        try:
            field_count = min(int(list(islice(lines, 2))[1].partition("|")[2]), MAX_FIELDS)
        except (ValueError, IndexError) as error:
            raise UnreadableError("its second line is not num-fields|N") from error
        fields = [line.partition("|")[0].strip() for line in islice(lines, field_count)]
        if missing_fields := [field for field in REQUIRED_COLUMNS if field not in fields]:
            raise UnreadableError(f"has no field {missing_fields[0]}")
        for line_number, line in enumerate(lines, field_count + 3):
            if line.strip():
                cells = line.rstrip("\n").split("|")
                particle = dict(zip(fields, cells, strict=True)) if len(cells) == field_count else None
                yield f"{run.path}, line {line_number}", particle


def _read_csv_export(filesystem: FileSystem, run: FileEntry) -> Particles:
    with filesystem.open(run) as stream:
        for row in read_rows(stream, run.path, REQUIRED_COLUMNS, _OPTIONAL_COLUMNS, detect_encoding(stream)):
            yield row.location, row


def _register_run(filesystem: FileSystem, run: FileEntry) -> None:
    """Record `run` as read. Raise `UnreadableError` if another filesystem of the source had an identical file."""
    database = filesystem.shared_database
    database.execute(_SCHEMA)
    row = (posixpath.basename(run.path), run.size, filesystem.compute_checksum(run), filesystem.name)
    query = "SELECT source FROM runs WHERE name = ? AND size = ? AND checksum = ? AND source != ?"
    if duplicate := database.execute(query, row).fetchone():
        raise UnreadableError(f"the same run as in {duplicate['source']}")
    database.execute("INSERT INTO runs (name, size, checksum, source) VALUES (?, ?, ?, ?)", row)


def _read_run(
    filesystem: FileSystem,
    run: FileEntry,
    particles: Particles,
    read_report: ReadReport,
    *,
    label: str | None,
    run_by_collage: dict[str, str],
) -> Iterator[Crop]:
    """Yield a crop for each of `particles`. A library has a `label`, and is not a sample.

    `run_by_collage` maps each collage path to the list that first used it, and is updated.
    """
    run_name = posixpath.splitext(run.path)[0]
    directory = posixpath.dirname(run.path)
    _register_run(filesystem, run)
    sample = Sample(run_name, filesystem.name)
    apply_run_summary(filesystem, run_name, sample)
    collage = None
    has_crops = False
    library_id_counts = Counter[str]()
    for location, particle in particles:
        if particle and is_summary_label(particle["id"]):
            reason = f"the row '{particle['id']}' is not used, as it summarises other rows"
            read_report.warnings.append(Diagnostic(filesystem.name, location, reason))
            continue
        try:
            if particle is None:
                raise ValueError("incomplete line")
            bounding_box = [int(float(particle[field].replace(",", "."))) for field in BOUNDING_BOX_FIELDS]
            if collage is None or collage.name != particle["collage_file"]:
                file = filesystem.find_file(directory, particle["collage_file"])
                if run_by_collage.setdefault(file.path, run.path) != run.path and not has_crops:
                    reason = f"lists particles that are read from {run_by_collage[file.path]}"
                    read_report.notes.append(Diagnostic(filesystem.name, run.path, reason))
                    return
                filesystem.claim_file(file)
                collage = _Collage(filesystem, particle["collage_file"], file)
        except (ValueError, OverflowError, UnreadableError) as error:
            filesystem.skip_file(location, str(error) if isinstance(error, UnreadableError) else "damaged or cut short")
            sample.unreadable += 1
            continue
        crop_id = f"{run_name}_{particle['id'].removesuffix('.0')}"
        if label:
            # A library collects particles from many runs, so their ids may repeat.
            library_id_counts[crop_id] += 1
            if library_id_counts[crop_id] > 1:
                crop_id += f"~{library_id_counts[crop_id]}"
        elif not has_crops:
            read_report.samples[filesystem.name, run_name] = sample
        has_crops = True
        yield Crop(
            id=crop_id,
            source=filesystem.name,
            load=partial(collage.extract_crop, *bounding_box),
            sample="" if label else run_name,
            label=label,
            container_path=run.path,
            pixel_um=parse_positive_number(particle, "cal_const"),
        )
    if not label:
        read_report.samples.setdefault((filesystem.name, run_name), sample)


class _Collage:
    """A collage that is decoded once, on first use, and freed with the last crop that references it."""

    def __init__(self, filesystem: FileSystem, name: str, file: FileEntry) -> None:
        self.name = name
        self._filesystem = filesystem
        self._file = file
        self._lock = threading.Lock()
        self._pixels: Pixels | None = None
        self._error_message = ""

    def extract_crop(self, x: int, y: int, width: int, height: int) -> Pixels:
        with self._lock:
            if self._pixels is None and not self._error_message:
                try:
                    self._pixels = decode_image(self._filesystem.read_bytes(self._file))
                except UnreadableError as error:
                    self._error_message = f"{self.name}: {error}"
        if self._pixels is None:
            raise UnreadableError(self._error_message)
        crop = self._pixels[y : y + height, x : x + width]
        if min(x, y) < 0 or min(width, height) < 1 or crop.shape[:2] != (height, width):
            raise UnreadableError(f"lies outside {self.name}")
        return crop.copy()
