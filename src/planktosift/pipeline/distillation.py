"""Compute the teachers' soft targets for the stream and the library."""

import logging
import math
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from planktosift.config.params import Params
from planktosift.imaging.digests import truncate_digests
from planktosift.io.image_store import ConcatenatedImages, open_memory_map
from planktosift.pipeline.teacher_features import TeacherFeatureCache
from planktosift.training.pseudo_labels import PseudoLabels, compute_pseudo_labels
from planktosift.training.soft_targets import SoftTargets
from planktosift.training.trainer import Examples
from planktosift.training.tuned_teacher import predict_with_tuned_teacher
from planktosift.training_data.artifacts import PackedDataset, StreamDataset
from planktosift.workspace.layout import Workspace

logger = logging.getLogger(__name__)

# The number of labelled images of each class with which the frozen teacher compares the stream.
SUPPORT_IMAGES_PER_CLASS = 64
PSEUDO_LABEL_BATCH_SIZE = 20_000
# A round uses this many leading stream images, and any others whose teacher features are cached.
ROUND_STREAM_IMAGE_COUNT = 2500
# The weight of one true label, in pseudo-labels of the frozen teacher.
TRUE_LABEL_WEIGHT = 2
# A class keeps at most this multiple of the mean pseudo-label count, so that a bloom does not dominate the batches.
MAX_CLASS_SIZE_RATIO = 3
# The detector is fitted on up to this many unknown stream images, and as many known ones.
MAX_DETECTOR_IMAGES = 4000
UNKNOWN_THRESHOLD = 0.5


def compute_soft_targets(
    workspace: Workspace,
    params: Params,
    dataset: PackedDataset,
    *,
    examples: Examples,
    is_junk: NDArray[np.bool_],
    is_round: bool,
    checkpoint_path: Path,
) -> SoftTargets | None:
    """Return the soft targets, or None if there are none. Their rows index `dataset` followed by the stream.

    Args:
        examples: The labelled training images.
        is_junk: A flag for each class.
        is_round: Whether this is a round, for which tuned teachers are too slow.
    """
    stream = StreamDataset(workspace)
    stream_offset = len(dataset.images)
    images = ConcatenatedImages(dataset.images, stream.images)
    use_tuned_teacher = bool(params.teacher.tuned) and not is_round
    rows = np.empty(0, np.intp)
    class_probabilities = np.empty((0, len(is_junk)), np.float32)
    unknown_probability = np.empty(0, np.float32)
    if len(stream) and len(is_junk) > 1:
        stream_rows, pseudo_labels = _label_stream(
            workspace, params, dataset, stream, examples=examples, is_junk=is_junk, is_round=is_round
        )
        is_decided = pseudo_labels.is_decided
        rows = stream_offset + stream_rows[is_decided]
        class_probabilities = pseudo_labels.class_probabilities[is_decided]
        unknown_probability = pseudo_labels.unknown_probability[is_decided]
    if use_tuned_teacher:
        rows = np.r_[examples.rows, rows]
        unknown_probability = np.r_[np.zeros(len(examples.rows), np.float32), unknown_probability]
        class_probabilities = predict_with_tuned_teacher(
            params.teacher,
            params.training_config,
            examples=examples,
            outliers=open_memory_map(workspace.outliers),
            images=images,
            rows=rows,
            seed=params.seed,
            checkpoint_path=checkpoint_path,
        )

    is_stream = rows >= stream_offset
    is_pseudo_labelled = is_stream & (unknown_probability < UNKNOWN_THRESHOLD)
    is_used = ~is_pseudo_labelled
    is_used[is_pseudo_labelled] = _filter_pseudo_labels(class_probabilities[is_pseudo_labelled].argmax(1), is_junk)
    class_probabilities[np.ix_(is_stream, is_junk)] = 0
    taxon_count = int((is_pseudo_labelled & is_used).sum())
    if len(stream):
        unknown_count = (unknown_probability >= UNKNOWN_THRESHOLD).sum()
        logger.info(f"Of the stream, {taxon_count:,} images are learned as taxa, and {unknown_count:,} as unknown.")
    if not is_used.any():
        return None
    weight = 1 if use_tuned_teacher else taxon_count / (taxon_count + TRUE_LABEL_WEIGHT * len(examples.rows))
    return SoftTargets(images, rows[is_used], class_probabilities[is_used], unknown_probability[is_used], weight)


def _filter_pseudo_labels(labels: NDArray[np.intp], is_junk: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return a mask that caps the size of each class in `labels`, and drops junk.

    A new taxon that was learned as junk would never be queued for review.
    """
    is_taxon = ~is_junk[labels]
    max_class_size = max(MAX_CLASS_SIZE_RATIO * is_taxon.sum() / (~is_junk).sum(), SUPPORT_IMAGES_PER_CLASS)
    return is_taxon & (pd.Series(labels).groupby(labels).cumcount().to_numpy() < max_class_size)


def write_stream_targets(workspace: Workspace, soft_targets: SoftTargets | None, stream_offset: int) -> None:
    """Write stream rows for the detector, with whether each was learned as unknown. Does nothing if none was."""
    if not soft_targets:
        return
    is_unknown = soft_targets.unknown_probability >= UNKNOWN_THRESHOLD
    table = pd.DataFrame({"row": soft_targets.rows - stream_offset, "is_unknown": is_unknown}).query("row >= 0")
    if table.is_unknown.any():
        table.groupby("is_unknown").head(MAX_DETECTOR_IMAGES).to_parquet(workspace.stream_targets, index=False)


def _label_stream(
    workspace: Workspace,
    params: Params,
    dataset: PackedDataset,
    stream: StreamDataset,
    *,
    examples: Examples,
    is_junk: NDArray[np.bool_],
    is_round: bool,
) -> tuple[NDArray[np.intp], PseudoLabels]:
    """Return the rows of `stream` that the frozen teacher labels, and their pseudo-labels."""
    cache = TeacherFeatureCache(workspace, params, dataset.preprocessing)
    stream_digests = truncate_digests(stream.table.digest)
    rows = np.arange(len(stream))
    if is_round:
        rows = rows[(rows < ROUND_STREAM_IMAGE_COUNT) | (cache.digests.get_indexer(stream_digests) >= 0)]
    support = pd.DataFrame(
        {"row": examples.rows, "label": examples.labels, "digest": dataset.table.digest.to_numpy()[examples.rows]}
    )
    support = support.sort_values("digest").drop_duplicates("digest").groupby("label").head(SUPPORT_IMAGES_PER_CLASS)
    features = cache.compute_features(
        ConcatenatedImages(dataset.images, stream.images),
        np.r_[support.row, len(dataset.images) + rows],
        np.r_[truncate_digests(support.digest), stream_digests[rows]],
    )
    batches = np.array_split(len(support) + np.arange(len(rows)), math.ceil(len(rows) / PSEUDO_LABEL_BATCH_SIZE))
    batch_labels = (
        compute_pseudo_labels(features[: len(support)], support.label.to_numpy(), features[batch], is_junk)
        for batch in batches
    )
    return rows, PseudoLabels._make(map(np.concatenate, zip(*batch_labels, strict=True)))
