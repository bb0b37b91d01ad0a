"""Reader for the BIN.mat annotation files of ifcb-analysis."""

import posixpath
import re

import numpy as np

from planktosift.errors import UnreadableError
from planktosift.io.filesystems import FileEntry, FileSystem
from planktosift.io.readers.annotations import AnnotationIndex
from planktosift.io.samples.ifcb_ids import BIN_PATTERN


def index_ifcb_annotations(filesystem: FileSystem) -> None:
    """Claim each BIN.mat of `filesystem`, and add its labels to the annotation index."""
    for file in filesystem.list_files(".mat"):
        bin_name = posixpath.splitext(posixpath.basename(file.path))[0]
        if not re.fullmatch(BIN_PATTERN, bin_name):
            continue
        filesystem.claim_file(file)
        try:
            annotations = AnnotationIndex(filesystem)
            for roi_number, label in _read_manual_labels(filesystem, file):
                annotations.add_annotation(f"{bin_name}_{roi_number:05}", label, file=file, location=file.path)
        except UnreadableError as error:
            filesystem.skip_file(file.path, str(error))


def _read_manual_labels(filesystem: FileSystem, file: FileEntry) -> list[tuple[int, str]]:
    """Return (ROI number, label) pairs from the manual column of `classlist`, the only one that a person fills in."""
    from scipy.io import loadmat

    with filesystem.open(file) as stream:
        try:
            variables = loadmat(stream, variable_names=["classlist", "class2use_manual"])
            rows = np.asarray(variables["classlist"], float)
            cells = variables["class2use_manual"].ravel()
            classes = [str(np.ravel(cell)[0]).strip() if np.size(cell) else "" for cell in cells]
            labels = [(int(roi_number), classes[int(index) - 1]) for roi_number, index in rows[:, :2] if index >= 1]
        except NotImplementedError as error:
            raise UnreadableError("saved in MATLAB's format 7.3. Save it with -v7") from error
        # SciPy raises many exception types for a damaged file.
        except Exception as error:
            raise UnreadableError("damaged, or without the classlist and class2use_manual of annotations") from error
    return [(roi_number, label) for roi_number, label in labels if label and label.lower() != "unclassified"]
