"""Select the scoring precision, and cache the network's outputs so that any detector can be fitted in seconds."""

import logging
from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from planktosift.config.params import Params
from planktosift.io.image_store import open_memory_map
from planktosift.io.json_files import read_json, write_json
from planktosift.model.engines import ExportedNetwork
from planktosift.model.engines.cpu import InferenceFunction, has_bfloat16, has_int8, infer_rows
from planktosift.model.engines.fidelity import TrialOutputs, compute_metric_differences, is_within_tolerance
from planktosift.model.engines.quantization import quantize_graph
from planktosift.model.filenames import GRAPH_FILE
from planktosift.pipeline.network_outputs import store_outputs
from planktosift.training.batches import augment_images
from planktosift.training_data.artifacts import PackedDataset, StreamDataset
from planktosift.workspace.layout import Workspace

logger = logging.getLogger(__name__)

# The sizes of the sets on which a reduced precision is compared with float32.
MAX_TRAIN_IMAGES_PER_CLASS = 150
TRIAL_IMAGE_COUNT = 3000
MAX_TRIAL_OUTLIERS = 500
# The number of training images from which int8 activation ranges are estimated.
QUANTIZATION_IMAGE_COUNT = 256


def run(workspace: Workspace, params: Params) -> None:
    dataset = PackedDataset(workspace)
    workspace.features.parent.mkdir(parents=True, exist_ok=True)
    precision, engine = _select_precision(workspace, params, dataset)
    logger.info(f"The model will score in {precision}.")
    write_json(workspace.precision, precision)
    store_outputs(workspace, engine, dataset.images)
    if workspace.stream_targets.exists():
        rows = pd.read_parquet(workspace.stream_targets).row.to_numpy()
        np.save(workspace.stream_features, infer_rows(engine, StreamDataset(workspace).images, rows).features)


def _select_precision(workspace: Workspace, params: Params, dataset: PackedDataset) -> tuple[str, InferenceFunction]:
    """Return the fastest precision that is within tolerance of float32, and its engine.

    The comparison uses calibration images and generated outliers, never the evaluation images.
    """
    table = dataset.table.sort_values("digest")
    outliers = open_memory_map(workspace.outliers)[:MAX_TRIAL_OUTLIERS]
    train_table = table[table.role == "train"].groupby("label").head(MAX_TRAIN_IMAGES_PER_CLASS)
    train_rows = train_table.index.to_numpy()
    calibration_table = table[table.role == "calibration"].head(TRIAL_IMAGE_COUNT)
    # Among a few hundred images, one changed label would exceed the tolerance, so augmented repeats pad the set.
    distinct_count = len(calibration_table)
    trial_table = calibration_table.iloc[np.arange(TRIAL_IMAGE_COUNT) % distinct_count]
    trial_images = np.array(dataset.images[trial_table.index.to_numpy()])
    trial_images[distinct_count:] = augment_images(
        trial_images[distinct_count:], dataset.preprocessing.align, np.random.default_rng(0)
    )
    classes = pd.Index(read_json(workspace.training)["classes"])
    train_labels = classes.get_indexer(train_table.label)
    trial_labels = classes.get_indexer(trial_table.label)
    network = ExportedNetwork(
        workspace.network, workspace.quantised, params.network.model_dump(), len(classes), dataset.preprocessing
    )

    def run_trial(engine: InferenceFunction) -> TrialOutputs:
        return TrialOutputs._make(
            infer_rows(engine, images, np.arange(len(images))) for images in (trial_images, outliers)
        )

    float32_engine = network.create_engine("float32")
    baseline = None
    for precision in _iter_reduced_precisions(network, dataset.images[train_rows[:QUANTIZATION_IMAGE_COUNT]]):
        engine = network.create_engine(precision)
        baseline = baseline or run_trial(float32_engine)
        train_outputs = infer_rows(engine, dataset.images, train_rows)
        differences = compute_metric_differences(train_outputs, run_trial(engine), baseline, train_labels, trial_labels)
        summary = ", ".join(f"{name} {difference:+.2f}" for name, difference in differences.items())
        logger.info(f"Against float32, {precision} changes in points: {summary}.")
        if is_within_tolerance(differences):
            return precision, engine
    return "float32", float32_engine


def _iter_reduced_precisions(network: ExportedNetwork, images: NDArray[np.uint8]) -> Iterator[str]:
    """Yield the precisions that this hardware supports, fastest first. The int8 graph is quantised on `images`."""
    on_gpu = network.runs_on_gpu()
    if has_int8() and not on_gpu and quantize_graph(network.directory / GRAPH_FILE, images, network.quantized_graph):
        yield "int8"
    if has_bfloat16() or on_gpu:
        yield "bfloat16"
