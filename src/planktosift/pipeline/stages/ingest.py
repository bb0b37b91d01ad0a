"""Decode the labelled images once, into a packed array."""

import logging
from collections.abc import Iterator
from functools import partial
from itertools import islice

from planktosift.config.class_checks import check_trainable
from planktosift.config.params import Params
from planktosift.datasets import DATASETS
from planktosift.imaging.decoding import decode_image
from planktosift.imaging.preprocessing import Preprocessing
from planktosift.io.atomic import write_atomically
from planktosift.io.inspection import check_labelled, check_readable
from planktosift.io.json_files import write_json
from planktosift.io.readers import read_sources
from planktosift.io.records import Crop, ReadReport, format_diagnostics
from planktosift.labels.log import open_log
from planktosift.pipeline.adopted_bundle import read_adopted_bundle
from planktosift.training_data.artifacts import write_table_if_changed
from planktosift.training_data.pack import (
    PROBE_IMAGE_COUNT,
    pack_crops,
    resolve_preprocessing,
    resolve_source_location,
    select_probe_crops,
)
from planktosift.training_data.stream_sample import open_stream_sources
from planktosift.workspace.layout import Workspace

logger = logging.getLogger(__name__)

NO_LIBRARY_NOTE = (
    "There is no library, so the test images are answers. They were chosen, often for being rare or hard, and these "
    "figures are a rough guide. The audit on the counts page is the fair measure."
)
MAX_LISTED_WARNINGS = 20


def run(workspace: Workspace, params: Params) -> None:
    # The output directory persists between runs, so a killed run can have left hidden temporary files in it.
    for path in workspace.images.parent.glob(".*"):
        path.unlink()
    if params.data.source:
        _pack_library(workspace, params, params.data.source)
    else:
        _write_empty_library(workspace, params)


def _pack_library(workspace: Workspace, params: Params, source_name: str) -> None:
    source = resolve_source_location(workspace, params)
    samples = params.data.samples and workspace.resolve_location(params.data.samples)
    class_level = params.data.class_level
    # A source may hold millions of unlabelled objects, which only a split file could label.
    include_unlabelled = params.data.split is not None
    probe_report = ReadReport()
    probe_crops = select_probe_crops(
        crop
        for crop in read_sources([source], probe_report, class_level=class_level)
        if include_unlabelled or crop.label
    )
    if not include_unlabelled:
        check_labelled(probe_report)
    listing_warning_count = len(probe_report.warnings)
    preprocessing = _read_adopted_preprocessing(workspace, params) or resolve_preprocessing(params, probe_crops)

    # The second pass repeats the warnings of the listing, but not those from inferring the bit depth.
    read_report = ReadReport(warnings=probe_report.warnings[listing_warning_count:])
    unlabelled_count = 0

    def iter_crops() -> Iterator[Crop]:
        nonlocal unlabelled_count
        for crop in read_sources([source], read_report, samples, class_level):
            if include_unlabelled or crop.label:
                yield crop
            else:
                unlabelled_count += 1

    # If a check fails, the previous images stay consistent with the previous index.
    with write_atomically(workspace.images) as temporary_path:
        index = pack_crops(iter_crops(), read_report, preprocessing, temporary_path)
        check_readable(len(index) + unlabelled_count, [source], read_report)
        if index.empty:
            check_trainable((), (), source)
    _write_preprocessing(workspace, preprocessing)
    write_table_if_changed(index, workspace.index)

    unlabelled_notes = []
    if unlabelled_count:
        unlabelled_notes = [
            f"{unlabelled_count:,} image(s) have no label, or none that is validated, and are not used."
        ]
    warning_lines = list(format_diagnostics("", read_report.warnings, MAX_LISTED_WARNINGS))[1:]
    write_json(
        workspace.contents,
        {
            "credit": DATASETS[source_name].credit if source_name in DATASETS else None,
            "notes": [f"{line.strip()}." for line in warning_lines] + unlabelled_notes,
            "skipped": [{"path": entry.path, "reason": entry.reason} for entry in read_report.skipped],
        },
    )
    class_count = len(set(index.label) - {""})
    colour_mode = "colour" if preprocessing.channels == 3 else "grey"
    logger.info(f"Packed {len(index):,} images in {class_count} classes, in {colour_mode}.")
    for message in filter(None, [read_report.format_summary(), *unlabelled_notes]):
        logger.warning(message)


def _write_empty_library(workspace: Workspace, params: Params) -> None:
    preprocessing = _read_adopted_preprocessing(workspace, params) or _infer_stream_preprocessing(workspace, params)
    write_table_if_changed(pack_crops([], ReadReport(), preprocessing, workspace.images), workspace.index)
    _write_preprocessing(workspace, preprocessing)
    write_json(workspace.contents, {"credit": None, "notes": [NO_LIBRARY_NOTE], "skipped": []})


def _infer_stream_preprocessing(workspace: Workspace, params: Params) -> Preprocessing:
    locations = list(map(workspace.resolve_location, params.watch.sources))
    sources, _ = open_stream_sources(locations, params.seed, PROBE_IMAGE_COUNT)
    if any(len(source.candidates) for source in sources):
        return resolve_preprocessing(params, (crop for source in sources for _, crop in source.iter_crops()))
    # The stream is offline. The log's images give the channel count, though not the bit depth.
    with open_log(workspace) as log:
        rows = islice(log.iter_labelled_images(), PROBE_IMAGE_COUNT)
        answered_crops = [Crop(row["id"], "", partial(decode_image, row["png"])) for row in rows]
    return resolve_preprocessing(params, answered_crops)


def _read_adopted_preprocessing(workspace: Workspace, params: Params) -> Preprocessing | None:
    return read_adopted_bundle(workspace, params).preprocessing if params.data.model else None


def _write_preprocessing(workspace: Workspace, preprocessing: Preprocessing) -> None:
    """Omit default values, so that a field added by a later release changes neither the file nor the model."""
    write_json(workspace.preprocessing, preprocessing.to_dict(omit_defaults=True))
