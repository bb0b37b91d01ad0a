"""The experiment of Rajendran et al. 2023: the training images as a stream, with one MLflow run for each round."""

import logging
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from planktosift.acquisition.u3dal import assign_quadrants, compute_entropy_and_diversity, scale_to_range
from planktosift.config.params import Params
from planktosift.config.training import OutlierConfig
from planktosift.detectors.thresholds import compute_threshold
from planktosift.errors import ConfigurationError, UsageError
from planktosift.imaging.preprocessing import Preprocessing
from planktosift.io.image_store import ConcatenatedImages, open_memory_map
from planktosift.registry.tracking import create_client, ensure_experiment
from planktosift.reproductions.baselines import compute_baseline_scores
from planktosift.reproductions.cells import log_run
from planktosift.reproductions.learners import FrozenLearner, RetrainingLearner, reduce_features
from planktosift.reproductions.replay import Learner, ReplayConfig, Rows, Snapshot, replay_rounds
from planktosift.reproductions.u3dal_tables import THRESHOLDS, write_tables
from planktosift.statistics.split import ANOMALY_ROLES
from planktosift.training.hardware import select_hardware
from planktosift.training.inference import compute_outputs
from planktosift.training.networks.factory import build_network
from planktosift.training.outliers.generator import generate_outliers
from planktosift.training_data.artifacts import PackedDataset
from planktosift.workspace.layout import Workspace

logger = logging.getLogger(__name__)

COMPARED_RULES = ("random", "uncertainty", "diversity", "mixed")
# The paper starts with labels for 1,000 of 8,000 training images.
MAX_INITIAL_COUNT = 1000
INITIAL_FRACTION = 1 / 8
DEFAULT_ROUND_COUNT = 3
MAX_DEGRADED_COUNT = 1000


@dataclass(frozen=True)
class Options:
    """The options of `planktosift reproduce u3dal`. None selects the default."""

    frozen: bool = False
    initial: int | None = None
    buffer: int | None = None
    budget: int | None = None
    good_enough: float | None = None


def run_experiment(workspace: Workspace, params: Params, options: Options) -> str:
    """Replay each of COMPARED_RULES, write the tables and the learning curves, and return the tables' text."""
    packed = PackedDataset(workspace)
    table = packed.table
    test_rows = np.flatnonzero(table.role == "test")
    anomaly_rows = np.flatnonzero(table.role.isin(ANOMALY_ROLES))
    if not (len(test_rows) and len(anomaly_rows)):
        raise ConfigurationError(
            "This needs test images, and anomalies to detect. Name some classes under split.novel or split.particles."
        )
    pool_rows = np.random.default_rng(params.seed).permutation(np.flatnonzero(table.role == "train"))
    initial_count = options.initial or min(MAX_INITIAL_COUNT, round(INITIAL_FRACTION * len(pool_rows)))
    if table.label[pool_rows[:initial_count]].nunique() < 2 or initial_count >= len(pool_rows):
        raise UsageError(
            f"--initial must cover two classes, and leave a stream: it is {initial_count:,}, "
            f"and there are {len(pool_rows):,} training images."
        )

    # The paper's anomalies are hard images of known classes, so its Table 1 gives an accuracy on them. Test images
    # degraded by RFNB substitute for those.
    outlier_config = OutlierConfig(count=min(len(test_rows), MAX_DEGRADED_COUNT), chimeras=0)
    outliers = generate_outliers(packed.images, test_rows, outlier_config, packed.preprocessing.align, params.seed)
    source_rows, degraded_images = zip(*outliers, strict=True)
    images = ConcatenatedImages(packed.images, np.stack(degraded_images))
    degraded_rows = np.arange(len(table), len(images))
    labels = pd.factorize(table.label, sort=True)[0]
    learner = _create_learner(
        workspace,
        params,
        preprocessing=packed.preprocessing,
        images=images,
        labels=np.concatenate([labels, labels[list(source_rows)]]),
        pool_rows=pool_rows,
        is_frozen=options.frozen,
    )

    client = create_client(workspace)
    experiment_id = ensure_experiment(client, workspace, "u3dal")
    buffer_size = options.buffer or initial_count
    rounds = []
    for rule in COMPARED_RULES:
        config = ReplayConfig(
            rule=rule,
            budget=options.budget or DEFAULT_ROUND_COUNT * buffer_size,
            buffer_size=buffer_size,
            uncertainty_threshold=params.ask.uncertainty,
            diversity_threshold=params.ask.diversity,
            target_accuracy=options.good_enough,
            detector=params.detector.name,
        )
        snapshots = replay_rounds(
            learner,
            initial_rows=pool_rows[:initial_count],
            stream_rows=pool_rows[initial_count:],
            calibration_rows=np.flatnonzero(table.role == "calibration"),
            config=config,
            seed=params.seed,
        )
        for index, snapshot in enumerate(snapshots):
            metrics = _evaluate_snapshot(snapshot, test_rows, degraded_rows, anomaly_rows, params)
            rounds.append({"rule": rule, "round": index} | metrics)
            logger.info(f"{rule}, round {index}: {metrics['labels']:,} labels, accuracy {metrics['accuracy']:.1f}%")
            run_params = config.to_run_params() | {"round": index, "initial": initial_count, "frozen": options.frozen}
            log_run(client, experiment_id, f"{rule} {index}", run_params, metrics)
    return write_tables(pd.DataFrame(rounds), len(anomaly_rows), len(test_rows), workspace.reproductions / "u3dal")


def _create_learner(
    workspace: Workspace,
    params: Params,
    *,
    preprocessing: Preprocessing,
    images: ConcatenatedImages,
    labels: NDArray[np.int64],
    pool_rows: Rows,
    is_frozen: bool,
) -> Learner:
    network_config = workspace.resolve_weights(params.network)
    create_network = partial(build_network, size=preprocessing.size, channels=preprocessing.channels)
    if not is_frozen:
        return RetrainingLearner(
            partial(create_network, network_config),
            images,
            labels,
            is_aligned=preprocessing.align,
            outliers=open_memory_map(workspace.outliers),
            config=params.training_config,
            seed=params.seed,
        )
    torch.manual_seed(params.seed)
    hardware = select_hardware(params.train.device, params.train.precision)
    backbone = create_network(network_config.model_copy(update={"dense": []}), class_count=2)
    features = compute_outputs(backbone, images, np.arange(len(images)), hardware).features
    return FrozenLearner(reduce_features(features, pool_rows), labels)


def _evaluate_snapshot(
    snapshot: Snapshot, test_rows: Rows, degraded_rows: Rows, anomaly_rows: Rows, params: Params
) -> dict[str, float]:
    """Return the accuracies in percent, and each detection method's counts of true and false positives."""
    learner = snapshot.learner
    state = snapshot.state
    rows = np.concatenate([anomaly_rows, test_rows])
    outputs = learner.compute_outputs(rows)
    is_anomaly = np.arange(len(rows)) < len(anomaly_rows)
    is_correct = pd.Series(snapshot.predict_labels(outputs)[~is_anomaly] == learner.labels[test_rows])
    degraded_predictions = snapshot.predict_labels(learner.compute_outputs(degraded_rows))
    metrics = {
        "labels": len(snapshot.labelled_rows),
        "accuracy": 100 * is_correct.mean(),
        "class_accuracy": 100 * is_correct.groupby(learner.labels[test_rows]).mean().mean(),
        "degraded_accuracy": 100 * (degraded_predictions == learner.labels[degraded_rows]).mean(),
    }
    batch = snapshot.build_batch(outputs, np.random.default_rng(0))
    # Unlike `normalise_batch`, this scales each image independently and leaves `state.ranges` unchanged.
    values = compute_entropy_and_diversity(batch.probabilities, batch.features, state.feature_mean, state.feature_std)
    values = scale_to_range(values, *state.ranges)
    thresholds = {f"u{u}_d{d}": (u, d) for u, d in product(THRESHOLDS, repeat=2)}
    thresholds["u3dal"] = params.ask.uncertainty, params.ask.diversity
    flags = {name: assign_quadrants(values, *pair) == "unknown unknown" for name, pair in thresholds.items()}
    for name, scores in compute_baseline_scores(snapshot.training_outputs.features, outputs.features, params.seed):
        flags[name] = scores > 0
    flags["detector"] = batch.anomaly_scores > compute_threshold(state.calibration_scores, params.detector.keep)
    for name, is_flagged in flags.items():
        metrics[f"{name}.found"] = is_flagged[is_anomaly].sum()
        metrics[f"{name}.false_alarms"] = is_flagged[~is_anomaly].sum()
    return metrics
