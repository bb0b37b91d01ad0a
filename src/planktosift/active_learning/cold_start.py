"""Selection before the first model: diverse images, by the features of the untrained network's backbone."""

import hashlib
import tempfile
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from planktosift.acquisition.cold_start import compute_appearance_embeddings, select_diverse_rows
from planktosift.active_learning.results import EnqueuedImage, SelectionResult
from planktosift.config.params import Params
from planktosift.config.params_file import read_params
from planktosift.imaging.preprocessing import Preprocessing
from planktosift.io.database import begin_transaction
from planktosift.io.image_store import ImageArray
from planktosift.io.inspection import check_readable
from planktosift.io.loader import decode_crops, set_bit_depth
from planktosift.io.predictions import Prediction
from planktosift.io.readers import check_source_exists
from planktosift.io.records import Crop, ReadReport
from planktosift.io.samples.table import read_sample_table
from planktosift.registry.first_model import is_awaiting_first_model
from planktosift.review.matcher import digest_and_encode
from planktosift.review.queue import QueueItem, ReviewQueue, open_queue
from planktosift.terminal import track_progress
from planktosift.training_data.pack import resolve_preprocessing
from planktosift.training_data.stream_files import get_offline_reason
from planktosift.training_data.stream_sample import StreamSource, draw_stream_sample, iter_crops_by_key
from planktosift.workspace.layout import Workspace
from planktosift.workspace.next_steps import describe_missing_model

MAX_CANDIDATES = 20_000
FEATURE_BATCH_SIZE = 512
REASON = "diversity"


def run_cold_start(workspace: Workspace, sources: Sequence[str] = ()) -> str | None:
    """Stand in for `watch` until there is a model: enqueue one week's budget, and return the next step for the user.

    `sources` defaults to those of `watch.sources` that are online. Return None, and do nothing, if there is a model.
    """
    if not is_awaiting_first_model(workspace):
        return None
    params = read_params(workspace.params)
    budget = min(params.ask.weekly_budget, params.ask.total_budget or params.ask.weekly_budget)
    for source in sources:
        check_source_exists(source)
    if not sources:
        configured_sources = map(workspace.resolve_location, params.watch.sources)
        sources = [source for source in configured_sources if not get_offline_reason(source)]
    with open_queue(workspace) as queue:
        remaining_budget = budget - queue.count_enqueued()
        if sources and remaining_budget > 0:
            enqueue_diverse_images(workspace, queue, sources, remaining_budget, None)
        pending_count = queue.count_pending()
    if not pending_count:
        return describe_missing_model(workspace)
    return (
        f"There is no model yet, so nothing is counted. {pending_count:,} images are waiting: name them with "
        "`planktosift review`. Then `planktosift learn` trains the first model."
    )


def enqueue_diverse_images(
    workspace: Workspace, queue: ReviewQueue, locations: Sequence[str], budget: int, sample_table: str | None
) -> SelectionResult:
    """Enqueue at most `budget` diverse images out of `MAX_CANDIDATES` that are drawn from `locations`."""
    params = read_params(workspace.params)
    read_report = ReadReport()
    table = read_sample_table(sample_table) if sample_table else None
    sources = [
        StreamSource(index, location, params.seed, MAX_CANDIDATES, table)
        for index, location in enumerate(dict.fromkeys(locations))
    ]
    preprocessing = resolve_preprocessing(params, (crop for source in sources for _, crop in source.iter_crops()))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch_directory:
        candidates, embeddings = _embed_candidates(
            workspace,
            params,
            sources,
            preprocessing=preprocessing,
            read_report=read_report,
            scratch_directory=Path(scratch_directory),
        )
    for source in sources:
        read_report.skipped += source.read_report.skipped
        read_report.warnings += source.read_report.warnings
    check_readable(len(candidates), locations, read_report)

    seen_digests = queue.find_seen_digests(candidates.digest.tolist())
    is_covered = candidates.digest.isin(seen_digests).to_numpy() | candidates.is_validated.to_numpy(bool)
    row_by_key = {int(candidates.key.iloc[row]): row for row in select_diverse_rows(embeddings, is_covered, budget)}
    enqueued_images: list[EnqueuedImage] = []

    def iter_items() -> Iterator[QueueItem]:
        crops = set_bit_depth(iter_crops_by_key(sources, row_by_key), preprocessing.decode_bits)
        for crop, (digest, stored_image) in decode_crops(crops, read_report, digest_and_encode):
            assert crop.sampling_key is not None
            embedding = embeddings[row_by_key[crop.sampling_key]].astype(np.float16).tobytes()
            prediction = _build_empty_prediction(crop)
            enqueued_images.append(EnqueuedImage(prediction, REASON))
            yield QueueItem(digest, prediction, REASON, embedding, stored_image)

    with begin_transaction(queue.connection):
        # The embeddings are comparable only within this draw, so their digest takes the place of a model's.
        queue.add_items(iter_items(), hashlib.sha256(embeddings.tobytes()).hexdigest())
    messages = []
    if enqueued_images:
        messages.append("There is no model yet, so they were chosen to show as many different forms as possible.")
    return SelectionResult(enqueued_images, len(candidates), [*messages, read_report.format_summary()])


def _build_empty_prediction(crop: Crop) -> Prediction:
    return Prediction(
        id=crop.id,
        source=crop.source,
        sample=crop.sample,
        verdict="unknown",
        label="",
        confidence=0.0,
        anomaly_score=0.0,
        model_version="",
    )


def _embed_candidates(
    workspace: Workspace,
    params: Params,
    sources: list[StreamSource],
    *,
    preprocessing: Preprocessing,
    read_report: ReadReport,
    scratch_directory: Path,
) -> tuple[pd.DataFrame, NDArray[np.float32]]:
    """Draw candidates from `sources`, and return their table and one embedding per row.

    The memory map of their images is released on return, so that Windows can delete `scratch_directory`.
    """
    candidates, images = draw_stream_sample(
        pd.concat([source.candidates for source in sources]),
        sources,
        previous_draw=None,
        excluded_digests=(),
        image_count=MAX_CANDIDATES,
        preprocessing=preprocessing,
        scratch_directory=scratch_directory,
        read_report=read_report,
    )
    if candidates.empty:
        return candidates, np.empty((0, 0), np.float32)
    features = _compute_backbone_features(workspace, params, images, candidates.row.to_numpy())
    return candidates, compute_appearance_embeddings(features, candidates.extent.to_numpy())


def _compute_backbone_features(
    workspace: Workspace, params: Params, images: ImageArray, rows: NDArray[np.intp]
) -> NDArray[np.float32]:
    import torch

    from planktosift.training.hardware import select_hardware
    from planktosift.training.inference import compute_outputs
    from planktosift.training.networks.factory import build_network

    torch.manual_seed(params.seed)
    network_config = workspace.resolve_weights(params.network).model_copy(update={"partners": [], "dense": []})
    network = build_network(network_config, 1, images.shape[1], images.shape[3])
    hardware = select_hardware(params.train.device, params.train.precision)
    feature_batches = []
    with track_progress("Looking at the images", len(rows)) as advance:
        for batch in batched(rows, FEATURE_BATCH_SIZE, strict=False):
            outputs = compute_outputs(network, images, np.array(batch), hardware, single_pass=True)
            feature_batches.append(outputs.features)
            advance(len(batch))
    return np.concatenate(feature_batches)
