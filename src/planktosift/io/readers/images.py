"""Reader for individual image files, which are labelled by their class directories."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from planktosift.errors import UnreadableError
from planktosift.imaging.decoding import IMAGE_SUFFIXES, Pixels, convert_array, decode_raw_array
from planktosift.io.class_directories import AmbiguousLevelError, PathParts, infer_class_names
from planktosift.io.filesystems import FileEntry, FileSystem
from planktosift.io.readers import frames
from planktosift.io.readers.annotations import AnnotationIndex
from planktosift.io.readers.bit_depth import get_source_bit_depth
from planktosift.io.readers.derived_images import claim_derived_images
from planktosift.io.readers.duplicates import DuplicateDetector
from planktosift.io.readers.ifcb import get_read_bin_names
from planktosift.io.records import Crop, Diagnostic, ReadReport
from planktosift.io.samples.ifcb_ids import parse_bin_name
from planktosift.io.tables.reader import has_header

UNSUPPORTED_SUFFIXES = (".gif", ".webp", ".heic", ".avif", ".jp2", ".pgm", ".ppm")
MAX_PREFETCH_BYTES = 2**20
VERDICTS = ("taxon", "junk", "unknown")
EXPORT_TABLE_NAME = "predictions.csv"
_MODEL_SORTED_REASON = (
    "the folders beside it were sorted by a model, so their names are no labels. Correct them by hand, "
    "and move the class folders that you have checked into your library"
)


@dataclass(slots=True)
class ImageFile:
    """The `OriginalFile` of an image in a filesystem. Pickling drops `bit_depth` and the prefetched content."""

    filesystem: FileSystem
    file: FileEntry
    path: str
    is_remote: bool
    bit_depth: int | None = None
    _content: bytes | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_image_file, (self.filesystem, *self.file)

    def read(self) -> bytes:
        return self.filesystem.read_bytes(self.file) if self._content is None else self._content

    def prefetch(self) -> None:
        if self.file.size <= MAX_PREFETCH_BYTES:
            # The later call to `read` raises the error again, and it is reported then.
            with suppress(UnreadableError):
                self._content = self._content or self.filesystem.fetch_bytes(self.file)

    def load_pixels(self) -> Pixels:
        array = decode_raw_array(self.read())
        if array.dtype == np.uint8:
            return convert_array(array)
        return convert_array(array, get_source_bit_depth(self.filesystem) if self.bit_depth is None else self.bit_depth)


def _unpickle_image_file(filesystem: FileSystem, *file_fields: Any) -> ImageFile:
    file = FileEntry(*file_fields)
    return ImageFile(filesystem, file, file.path, filesystem.is_remote)


def create_file_crop(filesystem: FileSystem, file: FileEntry, label: str | None, sample: str = "") -> Crop:
    """Return the crop of the image `file`. `sample` defaults to the IFCB bin in its file name, if there is one."""
    original = ImageFile(filesystem, file, file.path, filesystem.is_remote)
    return Crop(
        id=file.path,
        source=filesystem.name,
        load=original.load_pixels,
        sample=sample or parse_bin_name(file.path),
        label=label,
        original=original,
        container_path=file.path,
        stored_bytes=file.size if filesystem.is_picklable else 0,
    )


def read_crops(
    filesystem: FileSystem, read_report: ReadReport, duplicate_detector: DuplicateDetector, class_level: str
) -> Iterator[Crop]:
    """Yield a crop for each unclaimed image, labelled by its directory at `class_level`."""
    frames.claim_instrument_frames(filesystem, read_report)
    if not filesystem.named_file:
        claim_derived_images(filesystem, read_report)
        frames.check_no_frames(filesystem)
    bin_names = get_read_bin_names(filesystem)
    class_by_directory = _infer_directory_classes(filesystem, read_report, class_level)
    for file in filesystem.list_files(*IMAGE_SUFFIXES):
        crop = create_file_crop(filesystem, file, class_by_directory.get(_get_parent_parts(file.path)))
        if crop.sample in bin_names:
            filesystem.skip_file(file.path, "extracted from a bin that is read too, so it would count twice")
        elif not duplicate_detector.skip_if_duplicate(filesystem, file):
            yield crop
    for file in filesystem.list_files(*UNSUPPORTED_SUFFIXES):
        filesystem.claim_file(file)
        filesystem.skip_file(file.path, "not a PNG, JPEG, TIFF or BMP image")


def _get_parent_parts(path: str) -> PathParts:
    return tuple(path.split("/")[:-1])


def _infer_directory_classes(filesystem: FileSystem, read_report: ReadReport, class_level: str) -> dict[PathParts, str]:
    """Map image directories to classes, except where a table labels the images or a model has sorted them.

    An image that such a table omits is still an object, but has no label.
    """
    annotations = AnnotationIndex(filesystem)
    if annotations and any(map(annotations.has_annotation, filesystem.list_files(*IMAGE_SUFFIXES))):
        return {}
    excluded_roots = {tuple(path.split("/")) if path else () for path in filesystem.unlabelled_directories}
    for table_path in _find_export_tables(filesystem):
        read_report.label_errors.append(Diagnostic(filesystem.name, table_path, _MODEL_SORTED_REASON))
        excluded_roots.add(() if table_path.startswith("../") else _get_parent_parts(table_path))
    image_directories = {_get_parent_parts(file.path) for file in filesystem.list_files(*IMAGE_SUFFIXES)}
    class_directories = {
        parts for parts in image_directories if not any(parts[:end] in excluded_roots for end in range(len(parts) + 1))
    }
    try:
        return infer_class_names(class_directories, class_level)
    except AmbiguousLevelError as error:
        read_report.label_errors.append(Diagnostic(filesystem.name, filesystem.name, str(error)))
        return {}


def _find_export_tables(filesystem: FileSystem) -> Iterator[str]:
    """Yield the path of each table that `export folders` wrote beside its verdict directories.

    The source may itself be one of those directories.
    """
    for file in filesystem.list_files(".csv", include_claimed=True):
        is_candidate = file.path.rpartition("/")[2] == EXPORT_TABLE_NAME
        if is_candidate and has_header(filesystem.read_head_text(file), {"verdict": (), "copy": ()}):
            yield file.path
    root = Path(filesystem.root)
    if not filesystem.is_remote and root.name in VERDICTS and (root.parent / EXPORT_TABLE_NAME).is_file():
        yield f"../{EXPORT_TABLE_NAME}"
