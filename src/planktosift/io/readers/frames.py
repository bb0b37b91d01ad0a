"""Detection of images that are not single objects: raw, calibration and background frames, collages and masks."""

import heapq
import posixpath
import re
from collections import Counter
from contextlib import suppress
from functools import cache

from planktosift.errors import InputError, UnreadableError
from planktosift.imaging.decoding import IMAGE_SUFFIXES, decode_image, read_dimensions
from planktosift.imaging.frame_detection import is_collage, is_full_frame
from planktosift.io.filesystems import FileEntry, FileSystem
from planktosift.io.records import Diagnostic, ReadReport

# Frames are the largest files of a source, so checking a few files is enough.
MAX_CHECKED_FILES = 8
MAX_CHECKED_PIXELS = 25_000_000
_PLANKTOSCOPE_FRAME_PATH = re.compile(r"(?P<root>(?:.*/)?)(?:img|clean)/(?P<run>\d{4}-\d\d-\d\d/[^/]+/[^/]+)/")
_PLANKTOSCOPE_RESULT_PATH = re.compile(r"((?:.*/)?)(?:objects/\d{4}-\d\d-\d\d|export/ecotaxa)/")
_FRAME_PATH = re.compile(
    r"(?:^|/)(?:(?P<calibration>cal_image_\d+)|(?P<raw>rawfile_\d+)|(?P<background>background)"
    r"|(?P<collage>[^/]*_\d{6}(?P<mask>_bin)?)(?=\.tif))\.\w+$|(?:^|/)(?:img|clean)/\d{4}-",
    re.IGNORECASE,
)
_MISSING_LIST_REASON = "a FlowCam collage, and the .lst, .flb or CSV export that lists its particles is not there"
_RAW_FRAME_REASON = (
    "a whole FlowCam frame, from which particles cannot be cut with certainty. Export the particles' own images"
)


def claim_instrument_frames(filesystem: FileSystem, read_report: ReadReport) -> None:
    """Claim and report the frames, collages and masks that an instrument's file layout identifies."""

    @cache
    def find_processed_roots() -> set[str]:
        paths = (file.path for file in filesystem.list_files(include_claimed=True))
        return {match[1] for match in map(_PLANKTOSCOPE_RESULT_PATH.match, paths) if match}

    @cache
    def is_planktoscope_run(root: str, run: str) -> bool:
        return root in find_processed_roots() or bool(
            filesystem.find_optional_file(f"{root}img/{run}", "metadata.json")
        )

    def claim_file(file: FileEntry, diagnostics: list[Diagnostic], reason: str) -> None:
        filesystem.claim_file(file)
        diagnostics.append(Diagnostic(filesystem.name, file.path, reason))

    for file in filesystem.list_files(*IMAGE_SUFFIXES):
        match = _FRAME_PATH.search(file.path)
        if not match:
            continue
        directory, name = posixpath.split(file.path)
        if match["calibration"] or match["mask"]:
            claim_file(file, read_report.notes, "a FlowCam's mask or calibration frame")
        elif match["raw"]:
            claim_file(file, filesystem.skipped, _RAW_FRAME_REASON)
        elif match["background"] and filesystem.find_optional_file(directory, "HitsMisses.txt"):
            claim_file(file, read_report.notes, "a Pi-10's background frame")
        elif match["collage"] and (
            "_lib_images_" in name or filesystem.find_optional_file(directory, f"{match['collage']}_bin.tif")
        ):
            claim_file(file, filesystem.skipped, _MISSING_LIST_REASON)
        elif (layout := _PLANKTOSCOPE_FRAME_PATH.match(file.path)) and is_planktoscope_run(
            layout["root"], layout["run"]
        ):
            reason = "a PlanktoScope's whole frame. Its objects are read from objects/ or export/"
            claim_file(file, read_report.notes, reason)


def check_no_frames(filesystem: FileSystem) -> None:
    """Raise `InputError` if one of the largest unclaimed images is a frame or a collage, by its pixels."""
    dimensions_by_file: dict[FileEntry, tuple[int, int]] = {}
    for file in heapq.nlargest(MAX_CHECKED_FILES, filesystem.list_files(*IMAGE_SUFFIXES), key=lambda file: file.size):
        with suppress(UnreadableError):
            dimensions_by_file[file] = read_dimensions(filesystem.read_bytes(file))
    size_counts = Counter(dimensions_by_file.values())
    # In a large source, two crops may have the same dimensions by chance.
    min_recurring_count = 3 if len(dimensions_by_file) == MAX_CHECKED_FILES else 2
    for file, size in dimensions_by_file.items():
        if size[0] * size[1] > MAX_CHECKED_PIXELS:
            continue
        try:
            image = decode_image(filesystem.read_bytes(file))
        except UnreadableError:
            continue
        if is_collage(image):
            description = "a collage"
        elif is_full_frame(image, size_counts[size] >= min_recurring_count):
            description = "a whole frame"
        else:
            continue
        raise InputError(
            f"{filesystem.name}: {file.path} looks like {description}, and would count as one object. "
            "Cut the objects out with the instrument's software, or move such images away. "
            "If each image is one object, list them in a table with the columns path and label."
        )
