"""Detection of masks, thumbnails and other images that were derived from an object's image."""

import posixpath
import re
from collections import Counter

import numpy as np

from planktosift.errors import UnreadableError
from planktosift.imaging.decoding import IMAGE_SUFFIXES, decode_raw_array
from planktosift.io.filesystems import FileEntry, FileSystem
from planktosift.io.records import Diagnostic, ReadReport

_MASK_WORDS = r"masks?|blobs?|bin|binary|bw|seg|segmented|segmentations?"
_COPY_WORDS = r"thumbs?|thumbnails?|previews?|overlays?|outlines?|contours?|annotated|rawcolou?r"
_ANY_WORD = re.compile(f"{_MASK_WORDS}|{_COPY_WORDS}")
_IFCB_BLOBS = re.compile(r"_blobs?_v\d+(\.zip)?(/|$)", re.IGNORECASE)
_MASK_DIRECTORY = re.compile(rf"(^|[/_ -])({_MASK_WORDS})(\.zip)?(/|$)", re.IGNORECASE)
_COPY_DIRECTORY = re.compile(rf"(^|/)({_COPY_WORDS})(/|$)", re.IGNORECASE)
_DERIVED_NAME = re.compile(rf"(?P<stem>.+)[_. -](?:(?P<mask>{_MASK_WORDS})|{_COPY_WORDS})\.\w+", re.IGNORECASE)
_MASK_REASON = "masks, which are not objects"
_COPY_REASON = "derived from other images of the source, so they would count twice"


def claim_derived_images(filesystem: FileSystem, read_report: ReadReport) -> None:
    """Claim the derived images, and add one note for each directory of them.

    A name alone is not enough, because a class may be called `blobs`. A mask must also have at most two values, and
    any other derived image needs its original in the source.
    """
    classifier = _DerivedImageClassifier(filesystem)
    image_counts = Counter[tuple[str, str]]()
    first_paths: dict[tuple[str, str], str] = {}
    for file in filesystem.list_files(*IMAGE_SUFFIXES):
        if reason := classifier.find_reason(file):
            filesystem.claim_file(file)
            key = (posixpath.dirname(file.path), reason)
            image_counts[key] += 1
            first_paths.setdefault(key, file.path)
    for (directory, reason), count in image_counts.items():
        message = f"not used, with {count - 1:,} more in its folder: {reason}" if count > 1 else f"not used: {reason}"
        read_report.notes.append(Diagnostic(filesystem.name, first_paths[directory, reason], message))


class _DerivedImageClassifier:
    def __init__(self, filesystem: FileSystem) -> None:
        self._filesystem = filesystem
        self._root_name = posixpath.basename(filesystem.name.replace("\\", "/").rstrip("/"))
        self._has_mask_root = bool(_ANY_WORD.search(self._root_name.lower()))
        self._is_binary_by_group: dict[tuple[str, bool], bool] = {}

    def find_reason(self, file: FileEntry) -> str | None:
        """Return why `file` is not an object, or None if it is one."""
        if not (self._has_mask_root or _ANY_WORD.search(file.path.lower())):
            return None
        directory, name = posixpath.split(file.path)
        location = f"{self._root_name}/{directory}"
        if _IFCB_BLOBS.search(location):
            return _MASK_REASON
        name_match = _DERIVED_NAME.fullmatch(name)
        has_mask_name = bool(name_match and name_match["mask"])
        if (has_mask_name or _MASK_DIRECTORY.search(location)) and self._is_binary(file, (directory, has_mask_name)):
            return _MASK_REASON
        if name_match and any(
            self._filesystem.find_optional_file(directory, name_match["stem"] + suffix) for suffix in IMAGE_SUFFIXES
        ):
            return _COPY_REASON
        if _COPY_DIRECTORY.search(directory):
            paths = self._filesystem.find_paths_by_name(posixpath.splitext(name)[0])
            if any(path.lower().endswith(IMAGE_SUFFIXES) and not _COPY_DIRECTORY.search(path) for path in paths):
                return _COPY_REASON
        return None

    def _is_binary(self, file: FileEntry, group: tuple[str, bool]) -> bool:
        """Return whether the images of `group` have two values. Its first readable, non-uniform image decides."""
        if group not in self._is_binary_by_group:
            try:
                pixels = decode_raw_array(self._filesystem.read_bytes(file))
            except UnreadableError:
                return False
            value_count = len(np.unique(pixels))
            if value_count == 1:
                return True
            self._is_binary_by_group[group] = value_count == 2
        return self._is_binary_by_group[group]
