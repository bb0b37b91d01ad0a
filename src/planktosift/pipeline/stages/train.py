"""Train the network on the library, the answers, the outliers and the stream."""

import hashlib
import json
import logging
import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from planktosift.config.params import Params
from planktosift.imaging.digests import truncate_digests
from planktosift.io.image_store import compute_file_digest, open_memory_map
from planktosift.io.json_files import read_json, write_json
from planktosift.model.onnx_export import export_network
from planktosift.pipeline.distillation import compute_soft_targets, write_stream_targets
from planktosift.pipeline.warm_start import load_start_weights, select_start_bundle
from planktosift.terminal import track_progress
from planktosift.training.networks.factory import build_network
from planktosift.training.trainer import Examples, Trainer
from planktosift.training_data.artifacts import PackedDataset, StreamDataset, compute_data_hashes
from planktosift.workspace.layout import Workspace

logger = logging.getLogger(__name__)


def run(workspace: Workspace, params: Params) -> None:
    dataset = PackedDataset(workspace)
    table = dataset.table
    preprocessing = dataset.preprocessing
    classes = sorted(set(table.label[table.role == "train"]))
    labels = pd.Index(classes).get_indexer(table.label).astype(np.int64)

    def select_examples(role: str) -> Examples:
        rows = np.flatnonzero(table.role == role)
        return Examples(dataset.images, rows, labels[rows], preprocessing.align)

    examples = select_examples("train")
    start_bundle = select_start_bundle(workspace, dataset, params)
    stream = StreamDataset(workspace)
    junk = read_json(workspace.junk)
    lineage: dict[str, Any] = {
        **compute_data_hashes(table),
        "packed_hash": compute_file_digest(workspace.images),
        "outliers_hash": compute_file_digest(workspace.outliers),
        "stream_hash": stream.hash,
        "stream_junk": junk if len(stream) else [],
        "params": params.model_dump(include={"seed", "network", "teacher", "train"}),
        "started_from": start_bundle and start_bundle.digest,
    }
    checkpoint_path = _get_checkpoint_path(workspace, lineage)

    soft_targets = compute_soft_targets(
        workspace,
        params,
        dataset,
        examples=examples,
        is_junk=np.isin(classes, junk),
        is_round=bool(start_bundle),
        checkpoint_path=checkpoint_path,
    )
    torch.manual_seed(params.seed)
    network_config = params.network.without_weights() if start_bundle else workspace.resolve_weights(params.network)
    network = build_network(network_config, len(classes), preprocessing.size, preprocessing.channels)
    trained_digests = truncate_digests(table.digest[examples.rows])
    new_indices = None
    if start_bundle:
        new_indices = load_start_weights(
            network, classes, start_bundle, examples=examples, dataset=dataset, workspace=workspace, params=params
        )
        trained_digests = np.concatenate([trained_digests, start_bundle.reference.trained_digests])
    trainer = Trainer(
        network,
        examples,
        open_memory_map(workspace.outliers),
        validation_examples=select_examples("calibration"),
        config=params.training_config,
        seed=params.seed,
        checkpoint_path=checkpoint_path,
        new_indices=new_indices,
        soft_targets=soft_targets,
    )
    _run_trainer(trainer, " and ".join([network_config.backbone, *network_config.partners]))

    workspace.network.mkdir(parents=True, exist_ok=True)
    export_network(network, preprocessing, workspace.network)
    np.save(workspace.trained, np.unique(trained_digests))
    write_stream_targets(workspace, soft_targets, len(dataset.images))
    write_json(
        workspace.training,
        {
            "classes": classes,
            "preprocessing": preprocessing.to_dict(),
            "lineage": lineage | {"device": trainer.hardware.device, "precision": trainer.hardware.precision},
            "history": trainer.history,
        },
    )
    shutil.rmtree(workspace.checkpoints)


def _get_checkpoint_path(workspace: Workspace, lineage: dict[str, Any]) -> Path:
    """Name the checkpoint by a hash, so that one of other data, parameters, versions or releases is never resumed."""
    key = json.dumps([lineage, (workspace.fingerprints / "train").read_text(), version("planktosift")])
    return workspace.checkpoints / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.pt"


def _run_trainer(trainer: Trainer, network_name: str) -> None:
    logger.info(f"Training {network_name} for {trainer.total_steps:,} steps on {', '.join(trainer.hardware)}.")
    if trainer.step:
        logger.info(f"Resuming at step {trainer.step:,} of {trainer.total_steps:,}.")
    with track_progress("Training steps", trainer.total_steps, trainer.step) as advance:
        for metrics in trainer.run_steps():
            advance(1)
            if metrics:
                logger.info(
                    f"Epoch {metrics['epoch']}/{trainer.epoch_count}: cross-entropy {metrics['cross_entropy']:.3f}, "
                    f"outliers {metrics['outlier']:.3f}, anchor {metrics['anchor']:.3f}, "
                    f"calibration accuracy {metrics['calibration_accuracy']:.1f}%"
                )
