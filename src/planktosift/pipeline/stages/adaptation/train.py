"""Fit a linear output on the adopted network for each new class."""

import logging

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from safetensors.numpy import save

from planktosift.config.params import Params
from planktosift.detectors import MAX_IMAGES_PER_CLASS, Outputs
from planktosift.imaging.digests import truncate_digests
from planktosift.inference.classifier import Classifier
from planktosift.io.image_store import open_memory_map
from planktosift.io.json_files import write_json
from planktosift.labels.taxa import read_taxa
from planktosift.model.bundle import Bundle
from planktosift.pipeline.adopted_bundle import read_adopted_bundle
from planktosift.training.head_extension import LinearHead, fit_head_extension
from planktosift.training_data.artifacts import PackedDataset, StreamDataset, compute_data_hashes
from planktosift.workspace.layout import Workspace

logger = logging.getLogger(__name__)

MAX_STREAM_IMAGES = 4000
MAX_OUTLIERS = 500
# As a negative for the new classes, a stream image has this weight plus its typicality for one of the model's taxa.
MIN_STREAM_WEIGHT = 0.03
# The outliers' total weight relative to the labelled images, from which they are generated and which they resemble.
OUTLIER_WEIGHT_FRACTION = 0.1


def run(workspace: Workspace, params: Params) -> None:
    bundle = read_adopted_bundle(workspace, params)
    dataset = PackedDataset(workspace)
    taxa = read_taxa(workspace)
    train_table = dataset.table[dataset.table.role == "train"]
    train_table = train_table.sort_values("digest").groupby("label").head(MAX_IMAGES_PER_CLASS)
    existing_classes = set(map(taxa.get_current_name, bundle.classes))
    new_classes = sorted(name for name in set(train_table.label) if taxa.get_current_name(name) not in existing_classes)

    workspace.network.mkdir(parents=True, exist_ok=True)
    if new_classes:
        weight, bias = map(np.ascontiguousarray, _fit_head(workspace, bundle, dataset, train_table, new_classes))
        workspace.added_outputs.write_bytes(save({"weight": weight, "bias": bias}))
    new_digests = truncate_digests(train_table.digest if new_classes else [])
    np.save(workspace.trained, np.union1d(bundle.reference.trained_digests, new_digests))
    lineage = {
        "keep": params.detector.keep,
        **bundle.lineage,
        **compute_data_hashes(dataset.table),
        "started_from": bundle.digest,
        "adopted": bundle.digest,
        "device": "cpu",
        "precision": bundle.precision,
    }
    write_json(
        workspace.training,
        {
            "classes": bundle.classes + new_classes,
            "preprocessing": bundle.preprocessing.to_dict(),
            "lineage": lineage,
            "history": [],
        },
    )
    if new_classes:
        logger.info(
            f"Added to the adopted model: {', '.join(new_classes)}. "
            f"Its own {len(bundle.classes)} classes stay as they were."
        )
    else:
        logger.info(
            "No label is of a class that the adopted model lacks, so it stays as it is. The counts learn from answers."
        )


def _fit_head(
    workspace: Workspace, bundle: Bundle, dataset: PackedDataset, train_table: pd.DataFrame, new_classes: list[str]
) -> LinearHead:
    """Fit on the labelled images, the outliers and the stream. Label 0 stands for all but the `new_classes`."""
    classifier = Classifier(bundle)
    outliers = open_memory_map(workspace.outliers)[:MAX_OUTLIERS]
    stream_images = StreamDataset(workspace).images[:MAX_STREAM_IMAGES]
    train_count = len(train_table)
    output_groups = [
        classifier.compute_outputs(dataset.images, train_table.index.to_numpy()),
        classifier.compute_outputs(outliers, np.arange(len(outliers))),
    ]
    weights = [np.ones(train_count), np.full(len(outliers), OUTLIER_WEIGHT_FRACTION * train_count / len(outliers))]
    if len(stream_images):
        stream_outputs = classifier.compute_outputs(stream_images, np.arange(len(stream_images)))
        output_groups.append(stream_outputs)
        weights.append(MIN_STREAM_WEIGHT + _compute_typicality(bundle, stream_outputs))
    outputs = Outputs._make(map(np.concatenate, zip(*output_groups, strict=True)))
    labels = np.zeros(len(outputs.logits), np.int64)
    labels[:train_count] = 1 + pd.Index(new_classes).get_indexer(train_table.label)
    return fit_head_extension(
        outputs,
        labels,
        sample_weights=np.concatenate(weights),
        is_labelled=np.arange(len(labels)) < train_count + len(outliers),
        feature_mean=bundle.reference.feature_mean,
        feature_scale=float(np.linalg.norm(bundle.reference.feature_std)),
    )


def _compute_typicality(bundle: Bundle, outputs: Outputs) -> NDArray[np.float64]:
    """Return the fraction of calibration images with a higher anomaly score, or 0 where the verdict is not `taxon`."""
    classification = bundle.classify(outputs)
    calibration_scores = np.sort(bundle.reference.calibration_score)
    quantiles = np.searchsorted(calibration_scores, classification.anomaly_score) / len(calibration_scores)
    return (classification.verdict == "taxon") * (1 - quantiles)
