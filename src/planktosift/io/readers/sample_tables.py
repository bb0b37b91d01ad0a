"""Discovery of the sample tables inside a source."""

import re
from itertools import takewhile
from pathlib import Path

from planktosift.errors import InputError, UnreadableError
from planktosift.io.filesystems import FileEntry, FileSystem
from planktosift.io.readers.flowcam_summary import is_run_summary
from planktosift.io.readers.label_table import LABEL_COLUMN, PATH_COLUMN
from planktosift.io.records import Diagnostic, ReadReport
from planktosift.io.s3 import is_s3_url
from planktosift.io.samples.columns import OPTIONAL_COLUMNS, REQUIRED_COLUMNS
from planktosift.io.samples.table import SampleTable, parse_sample_table
from planktosift.io.tables.reader import TABLE_FILE_SUFFIXES, NoHeaderError, has_header, read_rows

# Matches a file with "sample" in its name, at the root of a source or one directory below it.
_SAMPLE_TABLE_PATH = re.compile(r"([^/]*/)?[^/]*sample[^/]*", re.IGNORECASE)
# Matches the conventional names, which show that the user intends the file as a sample table.
_CONVENTIONAL_PATH = re.compile(
    r"(.*/)?(zooscan_)?samples?([ _-]?(table|sheet|list|metadata|header(_table)?))?\.\w+", re.IGNORECASE
)
_METADATA_COLUMNS = frozenset({"vol", "volume", *OPTIONAL_COLUMNS})


def resolve_sample_table(
    filesystem: FileSystem, explicit_table: SampleTable | None, read_report: ReadReport
) -> SampleTable | None:
    """Return `explicit_table`, or else the merged sample tables of `filesystem`. Their files are claimed.

    An invalid table raises `InputError` if it has a conventional name. Any other is only reported.
    """
    merged_table = None
    # Conventional names come first, so that they take precedence in a conflict.
    for file in sorted(filesystem.list_files(*TABLE_FILE_SUFFIXES), key=lambda file: not _has_conventional_name(file)):
        if explicit_table and _is_at_location(filesystem, file, explicit_table.location):
            filesystem.claim_file(file)
            continue
        if not _is_candidate_table(filesystem, file):
            continue
        if explicit_table:
            reasons = ["not used, as another sample table is given"]
        else:
            try:
                table = _read_candidate_table(filesystem, file)
                if table is None:
                    continue
                merged_table = merged_table.merge(table) if merged_table else table
                reasons = [diagnostic.reason for diagnostic in table.diagnostics]
            except InputError as error:
                if _has_conventional_name(file):
                    raise
                reasons = [f"not used: it resembles a sample table, but cannot be read as one. {error}"]
        # A table that also has labels stays unclaimed, for the label table reader.
        if not has_header(filesystem.read_head_text(file), PATH_COLUMN | LABEL_COLUMN):
            filesystem.claim_file(file)
        read_report.warnings += [Diagnostic(filesystem.name, file.path, reason) for reason in reasons]
    return merged_table or explicit_table


def _has_conventional_name(file: FileEntry) -> bool:
    return bool(_CONVENTIONAL_PATH.fullmatch(file.path))


def _is_at_location(filesystem: FileSystem, file: FileEntry, location: str) -> bool:
    absolute_location = location if is_s3_url(location) else Path(location).expanduser().resolve().as_posix()
    return absolute_location == filesystem.root + file.path


def _is_candidate_table(filesystem: FileSystem, file: FileEntry) -> bool:
    if filesystem.named_file or not _SAMPLE_TABLE_PATH.fullmatch(file.path) or "ecotaxa" in file.path.lower():
        return False
    if is_run_summary(filesystem, file):
        return False
    return file.path.lower().endswith(".xlsx") or has_header(filesystem.read_head_text(file), REQUIRED_COLUMNS)


def _read_candidate_table(filesystem: FileSystem, file: FileEntry) -> SampleTable | None:
    try:
        with filesystem.open(file) as stream:
            rows = read_rows(stream, f"{filesystem.name}/{file.path}", REQUIRED_COLUMNS, OPTIONAL_COLUMNS)
            # Other tables, such as predictions, have a sample column but no sample metadata.
            table = parse_sample_table(takewhile(lambda row: row.keys() & _METADATA_COLUMNS, rows), file.path)
    except NoHeaderError:
        return None
    except UnreadableError as error:
        filesystem.claim_file(file)
        filesystem.skip_file(file.path, str(error))
        return None
    return table if table.metadata else None
