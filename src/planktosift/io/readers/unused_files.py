"""Reporting of the files that no reader has claimed."""

import posixpath
import re
from collections import Counter
from typing import NamedTuple

from planktosift.imaging.decoding import IMAGE_SUFFIXES
from planktosift.io.filesystems import FileSystem
from planktosift.io.records import Diagnostic, ReadReport
from planktosift.io.tables.reader import TABLE_FILE_SUFFIXES

MAX_REPORTED_FILES_PER_TYPE = 20
# Files that instruments and users store beside images, and that nobody expects to be read.
_SIDECAR_PATH = re.compile(
    r"(^|/)((readme|licen[sc]e|citation)[^/]*|hitsmisses\.txt|compute_vignette\.txt|metadata\.json|integrity\.check"
    r"|[^/]*\.(ctx|edg|md|log|pdf|md5))$",
    re.IGNORECASE,
)
_ADVICE_BY_SUFFIX = {
    **dict.fromkeys(
        TABLE_FILE_SUFFIXES, "a label table needs the columns path and label; give a sample table as --samples"
    ),
    **dict.fromkeys((".xls", ".ods", ".xlsm", ".numbers"), "save a table as .xlsx or as 'CSV UTF-8'"),
    **dict.fromkeys((".7z", ".rar", ".zst", ".gz", ".bz2", ".xz"), "unpack it, or pack it as a zip or a tar"),
    **dict.fromkeys((".avi", ".mp4", ".mov"), "cut the objects out of a video first"),
    ".mat": "IFCB annotations are named after their bin, as BIN.mat",
}


class _FileType(NamedTuple):
    suffix: str
    is_sidecar: bool


def report_unused_files(filesystem: FileSystem, read_report: ReadReport) -> None:
    """Add a note for each unclaimed sidecar file, and a warning for each other unclaimed file that is not an image.

    The files of one type beyond MAX_REPORTED_FILES_PER_TYPE share one diagnostic.
    """

    def add_diagnostic(file_type: _FileType, path: str, summary: str) -> None:
        if file_type.is_sidecar:
            read_report.notes.append(Diagnostic(filesystem.name, path, f"{summary}: a side file"))
        else:
            advice = _ADVICE_BY_SUFFIX.get(file_type.suffix, "not a kind of file that Planktosift reads")
            read_report.warnings.append(Diagnostic(filesystem.name, path, f"{summary}: {advice}"))

    file_counts = Counter[_FileType]()
    last_paths: dict[_FileType, str] = {}
    for file in filesystem.list_files_excluding(*IMAGE_SUFFIXES):
        file_type = _FileType(posixpath.splitext(file.path)[1].lower(), bool(_SIDECAR_PATH.search(file.path)))
        file_counts[file_type] += 1
        last_paths[file_type] = file.path
        if file_counts[file_type] <= MAX_REPORTED_FILES_PER_TYPE:
            add_diagnostic(file_type, file.path, "not used")
    for file_type, count in file_counts.items():
        if count > MAX_REPORTED_FILES_PER_TYPE:
            summary = f"not used, like {count - 1:,} other {file_type.suffix} files"
            add_diagnostic(file_type, last_paths[file_type], summary)
