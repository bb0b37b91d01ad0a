"""The volume and time of a FlowCam run, from RUN_run_summary.txt or RUN_summary.csv, and its settings in RUN.ctx."""

import posixpath
import re
from collections.abc import Iterator
from itertools import product

from planktosift.errors import UnreadableError
from planktosift.io.filesystems import FileEntry, FileSystem
from planktosift.io.records import DILUTION_WARNING, Sample
from planktosift.io.tables import values

SUMMARY_SUFFIXES = ("_run_summary.txt", "_summary.csv", "_run_summary.csv", "_summary.txt")
# The "processed" and "aspirated" volumes are larger, and include water that was not imaged.
_IMAGED_VOLUME = re.compile(
    r'^[\s"]*(?:fluid|sample) volume imaged[ (]*(?P<key_unit>\w?l)?\)?"?[:,;\t][\s"]*'
    r'(?P<number>\d+(?:[.,]\d+)?(?:e[+-]?\d+)?)[ ",;]*(?P<value_unit>[^\s",;]*)',
    re.IGNORECASE | re.MULTILINE,
)
_START_TIME = re.compile(r'^[\s"]*start(?: time)?"?[:,;\t][\s"]*(\d[^\r\n",;]+)', re.IGNORECASE | re.MULTILINE)
_DILUTION_ENABLED = re.compile(r"^\s*UseDilutionCalculation\s*=\s*(1|true)\s*$", re.IGNORECASE | re.MULTILINE)
_UNIT_DILUTION = re.compile(r"^\s*SampleDilution\s*=\s*1([.,]0*)?\s*$", re.IGNORECASE | re.MULTILINE)
_ML_PER_UNIT = {"ml": 1, "ul": 1e-3, "l": 1e3}


def is_run_summary(filesystem: FileSystem, file: FileEntry) -> bool:
    """Return whether `file` has the name of a summary, and lies beside its run or declares an imaged volume."""
    runs = (file.path.removesuffix(suffix) for suffix in SUMMARY_SUFFIXES if file.path.endswith(suffix))
    return any(
        filesystem.find_optional_file("", f"{run}.lst") or _IMAGED_VOLUME.search(filesystem.read_head_text(file))
        for run in runs
    )


def apply_run_summary(filesystem: FileSystem, run_name: str, sample: Sample) -> None:
    """Set the volume and time of `sample` from its summary files. `run_name` is the list's path without its suffix."""
    for file in find_run_files(filesystem, run_name, *SUMMARY_SUFFIXES):
        text = _read_ascii(filesystem, file)
        if text is None:
            continue
        if volume_ml := _parse_imaged_volume_ml(text):
            sample.volume_ml = volume_ml
            sample.volume_from = "run summary"
        elif not sample.volume_ml:
            sample.warnings.append(f"{file.path} states no imaged volume with a unit, so it has no volume")
        if match := _START_TIME.search(text):
            start_time = match[1].strip()
            try:
                sample.time = values.parse_timestamp(start_time, values.infer_day_first([start_time]))
            except ValueError:
                sample.warnings.append(f"the start in {file.path}, {start_time}, is no certain date")
    for file in find_run_files(filesystem, run_name, ".ctx"):
        text = _read_ascii(filesystem, file) or ""
        # The direction of the ratio SampleDilution is not documented, so it is not applied.
        if _DILUTION_ENABLED.search(text) and not _UNIT_DILUTION.search(text) and sample.volume_ml:
            sample.imaged_ml = sample.volume_ml
            sample.volume_ml = None
            sample.volume_from = None
            sample.warnings.append(DILUTION_WARNING)


def find_run_files(filesystem: FileSystem, run_name: str, *suffixes: str) -> Iterator[FileEntry]:
    """Claim and yield the files beside the run `run_name` that have its name and one of `suffixes`."""
    directory, stem = posixpath.split(run_name)
    stems = dict.fromkeys([stem, re.sub(r"_(data|export)$", "", stem)])
    for prefix, suffix in product(stems, suffixes):
        if file := filesystem.find_optional_file(directory, prefix + suffix):
            filesystem.claim_file(file)
            yield file


def _read_ascii(filesystem: FileSystem, file: FileEntry) -> str | None:
    try:
        content = filesystem.read_bytes(file)
    except UnreadableError as error:
        filesystem.skip_file(file.path, str(error))
        return None
    # The micro sign is the only non-ASCII character, and its last byte is 0xB5 in both UTF-8 and Latin-1.
    return content.replace(b"\xb5", b"u").replace(b"\0", b"").decode("ascii", "ignore")


def _parse_imaged_volume_ml(text: str) -> float | None:
    match = _IMAGED_VOLUME.search(text)
    if match and (ml_per_unit := _ML_PER_UNIT.get((match["key_unit"] or match["value_unit"]).casefold())):
        return float(match["number"].replace(",", ".")) * ml_per_unit
    return None
