"""A zip of images and tables for import into EcoTaxa."""

import codecs
import csv
import io
import posixpath
import shutil
import tempfile
import zipfile
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from typing import IO

from planktosift.errors import InputError, UnreadableError
from planktosift.exports.ecotaxa_rows import MAX_TEXT_LENGTH, Header, build_row
from planktosift.exports.job import ExportJob, encode_crop
from planktosift.io.filenames import UniqueNames, encode_filename, truncate_filename
from planktosift.io.outputs import create_output_file
from planktosift.io.predictions import ScoredCrop
from planktosift.io.readers.images import ImageFile
from planktosift.io.records import Crop

# Leaves room for the suffix that makes an id unique.
MAX_ID_LENGTH = MAX_TEXT_LENGTH - 10
# A person has set these, and importing a prediction as an update would overwrite them.
REVIEWED_STATUSES = ("validated", "dubious")
ACCEPTED_SUFFIXES = (".png", ".jpg", ".jpeg")
# EcoTaxa cannot render the images of a UVP6 without this file.
VIGNETTE_SETTINGS_FILE = "compute_vignette.txt"


def write_objects(scored_crops: Iterable[ScoredCrop], output: str, job: ExportJob) -> str:
    for name in job.is_junk_by_class:
        if len(name) > MAX_TEXT_LENGTH:
            raise InputError(
                f"The class '{name}' is over EcoTaxa's {MAX_TEXT_LENGTH} characters. Rename it with "
                "`planktosift taxa rename`."
            )
    object_ids = UniqueNames()
    image_paths = UniqueNames()
    reviewed_count = renamed_count = 0
    searched_directories: set[tuple[str, str]] = set()
    # Each distinct header gets its own table, since an import as an update clears the fields whose cells are empty.
    table_by_header: dict[Header, IO[str]] = {}
    with create_output_file(output, ".zip") as path, zipfile.ZipFile(path, "w") as archive, ExitStack() as stack:
        for scored in scored_crops:
            crop = scored.crop
            if crop.ecotaxa and crop.ecotaxa.status in REVIEWED_STATUSES:
                reviewed_count += 1
                continue
            object_id = object_ids.allocate_name(
                crop.id if len(crop.id) <= MAX_ID_LENGTH else truncate_filename(crop.id)
            )
            renamed_count += object_id != crop.id
            content, suffix = encode_crop(crop, ACCEPTED_SUFFIXES)
            image_path = _allocate_image_path(crop, object_id, suffix, image_paths)
            archive.writestr(image_path, content)
            settings = _read_vignette_settings(crop, searched_directories)
            if settings and VIGNETTE_SETTINGS_FILE not in archive.NameToInfo:
                archive.writestr(VIGNETTE_SETTINGS_FILE, settings)

            header, values = build_row(scored, object_id, image_path, job)
            if header not in table_by_header:
                table_by_header[header] = stack.enter_context(
                    tempfile.TemporaryFile("w+", encoding="utf-8", newline="")
                )
                csv.writer(table_by_header[header], "excel-tab").writerows(zip(*header, strict=True))
            csv.writer(table_by_header[header], "excel-tab").writerow(values)
        if not table_by_header:
            raise InputError(
                f"There is nothing to export: {reviewed_count:,} objects are validated or dubious already."
            )
        _add_tables(archive, table_by_header.values())
    summary = f"Wrote {object_ids.count:,} objects to {output}."
    if reviewed_count:
        summary += (
            f" Left out {reviewed_count:,} that are validated or dubious, so that importing cannot overwrite them."
        )
    if renamed_count:
        summary += f" Gave {renamed_count:,} a new id with ~ in it, as theirs was taken or too long."
    return summary


def _add_tables(archive: zipfile.ZipFile, tables: Iterable[IO[str]]) -> None:
    # An EcoTaxa import can be set to skip a table whose name it has imported before.
    timestamp = f"{datetime.now(UTC):%Y%m%d_%H%M%S}"
    for number, table in enumerate(tables, 1):
        table.seek(0)
        member = zipfile.ZipInfo(f"ecotaxa_planktosift_{timestamp}_{number}.tsv", archive.filelist[0].date_time)
        member.compress_type = zipfile.ZIP_DEFLATED
        with io.TextIOWrapper(archive.open(member, "w", force_zip64=True), "utf-8", newline="") as stream:
            stream.write(codecs.BOM_UTF8.decode())
            shutil.copyfileobj(table, stream)


def _allocate_image_path(crop: Crop, object_id: str, suffix: str, image_paths: UniqueNames) -> str:
    """Return the image's path in the archive: its original one if that is safe, else one derived from `object_id`.

    EcoTaxa identifies an image by its object's id and its file name, so the path must be equal in every export.
    """
    original_path = crop.ecotaxa.cells["img_file_name"].replace("\\", "/") if crop.ecotaxa else ""
    parts = original_path.removeprefix("./").split("/")
    if original_path.lower().endswith(suffix) and all(part and encode_filename(part) == part for part in parts):
        return image_paths.allocate_name("/".join(parts)[: -len(suffix)]) + original_path[-len(suffix) :]
    stem = truncate_filename(encode_filename(object_id.removesuffix(suffix)))
    return image_paths.allocate_name(f"images/{stem}") + suffix


def _read_vignette_settings(crop: Crop, searched_directories: set[tuple[str, str]]) -> bytes | None:
    """Return VIGNETTE_SETTINGS_FILE from the crop's directory or its source's root, once for each directory."""
    if not (crop.ecotaxa and isinstance(file := crop.original, ImageFile)):
        return None
    image_directory = posixpath.dirname(file.path)
    if (crop.source, image_directory) not in searched_directories:
        searched_directories.add((crop.source, image_directory))
        for directory in (image_directory, ""):
            with suppress(UnreadableError):
                return file.filesystem.read_bytes(file.filesystem.find_file(directory, VIGNETTE_SETTINGS_FILE))
    return None
