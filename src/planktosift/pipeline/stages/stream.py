"""Pack a sample of the stream as unlabelled training data.

Growth of the stream alone must not cause a training run. So the sample changes only when the labels or its parameters
change, when an offline source is back, or for `learn --full`.
"""

import logging
import shutil
import time
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from planktosift.config.params import Params
from planktosift.imaging.preprocessing import Preprocessing
from planktosift.io.atomic import create_staging_directory
from planktosift.io.image_store import open_memory_map, write_images
from planktosift.io.json_files import read_json, write_json
from planktosift.io.records import ReadReport
from planktosift.pipeline.run_options import read_run_options
from planktosift.pipeline.stages import STAGE_VERSIONS
from planktosift.training_data.artifacts import (
    STREAM_COLUMNS,
    StreamDataset,
    compute_data_hashes,
    create_empty_stream_table,
    write_table_if_changed,
)
from planktosift.training_data.stream_files import get_offline_reason, list_reconnected_sources
from planktosift.training_data.stream_sample import (
    CANDIDATE_COLUMNS,
    StreamSource,
    draw_stream_sample,
    open_stream_sources,
)
from planktosift.workspace.layout import Workspace

logger = logging.getLogger(__name__)

# Listing millions of files takes longer than a round, so a full sample is reused for this long without a new listing.
LISTING_TTL_SECONDS = 7 * 24 * 3600
COPY_BATCH_SIZE = 512


def run(workspace: Workspace, params: Params) -> None:
    _update_sample(workspace, params)
    # Training depends on the junk classes only if there is a stream.
    write_json(workspace.stream_junk, read_json(workspace.junk) if len(StreamDataset(workspace)) else [])


def _update_sample(workspace: Workspace, params: Params) -> None:
    image_count = params.train.unlabelled
    roles = pd.read_parquet(workspace.roles)
    source_names = list(dict.fromkeys(params.watch.sources)) if image_count else []
    settings: dict[str, Any] = {
        "seed": params.seed,
        "sources": source_names,
        "preprocessing": read_json(workspace.preprocessing),
    }
    data_hash = compute_data_hashes(roles)["data_hash"]
    previous = _read_reusable_draw(workspace, settings)
    needs_redraw = (
        not previous
        or previous["wanted"] != image_count
        or read_run_options(workspace).redraw_stream
        or bool(list_reconnected_sources(workspace))
    )
    if not needs_redraw and previous["data_hash"] == data_hash:
        return

    sources: list[StreamSource] = []
    failures: dict[int, str] = {}
    if source_names and (needs_redraw or not _is_listing_current(previous)):
        locations = list(map(workspace.resolve_location, source_names))
        sources, failures = open_stream_sources(locations, params.seed, image_count)
        offline_sources = [source_names[index] for index in failures if get_offline_reason(locations[index])]
        listing_time = time.time()
        unlisted_indices = list(failures)
    else:
        offline_sources = previous.get("offline", [])
        listing_time = previous.get("time", 0)
        unlisted_indices = list(range(len(source_names)))

    previous_table = pd.read_parquet(workspace.stream_index) if previous else create_empty_stream_table()
    # A source that is not listed keeps the images that were drawn from it before.
    retained = previous_table[previous_table.source.isin(unlisted_indices)].assign(is_validated=False)
    retained = retained[list(CANDIDATE_COLUMNS)].astype(CANDIDATE_COLUMNS)

    def write_sample(scratch_directory: Path) -> pd.DataFrame:
        """Windows cannot move or delete a memory-mapped file, so the maps are local to this function."""
        selected, images = draw_stream_sample(
            pd.concat([retained, *(source.candidates for source in sources)]),
            sources,
            previous_draw=(previous_table, open_memory_map(workspace.stream_images)) if previous else None,
            # Images that a split file omits have no label, so they may be drawn.
            excluded_digests=set(roles.digest[roles.label != ""]),
            image_count=image_count,
            preprocessing=Preprocessing.from_dict(settings["preprocessing"]),
            scratch_directory=scratch_directory,
            read_report=ReadReport(),
        )
        batches = batched(selected.row, COPY_BATCH_SIZE, strict=False)
        selected_images = (image for rows in batches for image in images[np.array(rows)])
        write_images(scratch_directory / "images.npy", selected_images, images.shape[1:])
        return selected[list(STREAM_COLUMNS)].astype(STREAM_COLUMNS)

    workspace.stream_images.parent.mkdir(parents=True, exist_ok=True)
    with create_staging_directory(workspace.fingerprints.parent) as scratch_directory:
        table = write_sample(scratch_directory)
        # The record is deleted first and written last, so a sample that a kill leaves incomplete is drawn again.
        workspace.stream_draw.unlink(missing_ok=True)
        shutil.move(scratch_directory / "images.npy", workspace.stream_images)
    write_table_if_changed(table, workspace.stream_index)
    write_json(
        workspace.stream_draw,
        {
            "version": STAGE_VERSIONS["stream"],
            "settings": settings,
            "wanted": image_count,
            "data_hash": data_hash,
            "time": listing_time,
            "offline": offline_sources,
            "is_full": len(table) == image_count,
        },
    )

    for index, reason in failures.items():
        count = (table.source == index).sum()
        fallback = f"uses the {count:,} images that were drawn from it before" if count else "goes on without it"
        logger.warning(f"{reason} Training {fallback}.")
    if source_names:
        sample_count = len(table.drop_duplicates(["source", "sample"]))
        logger.info(f"The stream gives {len(table):,} unlabelled images, from {sample_count:,} sample(s).")


def _read_reusable_draw(workspace: Workspace, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the record of the last draw if its images can be reused under `settings`, and otherwise an empty dict."""
    if not all(path.exists() for path in (workspace.stream_draw, workspace.stream_index, workspace.stream_images)):
        return {}
    record = read_json(workspace.stream_draw)
    # Release 0.4 recorded no version.
    is_reusable = record.get("settings") == settings and record.get("version", 1) == STAGE_VERSIONS["stream"]
    return record if is_reusable else {}


def _is_listing_current(record: dict[str, Any]) -> bool:
    return bool(record["is_full"] and 0 <= time.time() - record["time"] < LISTING_TTL_SECONDS)
