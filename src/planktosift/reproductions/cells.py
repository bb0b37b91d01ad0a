"""One cell of a table: a training with overridden parameters, and its metrics. Each is cached as an MLflow run."""

import hashlib
import json
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import mlflow
import numpy as np
import pandas as pd
import torch
from mlflow.entities import Metric, Param
from numpy.typing import NDArray

from planktosift.config.params import Params, flatten_params, validate_params
from planktosift.detectors import Outputs
from planktosift.io.image_store import open_memory_map, write_images
from planktosift.pipeline.stages.generate import generate_training_outliers
from planktosift.registry.tracking import create_client, ensure_experiment
from planktosift.training.inference import compute_outputs
from planktosift.training.networks.factory import build_network
from planktosift.training.trainer import Examples, Trainer
from planktosift.training_data.artifacts import PackedDataset
from planktosift.workspace.layout import Workspace

# Maps rows of the packed store to the trained network's outputs.
type Predictor = Callable[[NDArray[np.intp]], Outputs]

# Increment this when a change to training or to the metrics invalidates the cached cells.
CELL_CACHE_VERSION = 1
# The sections of params.yaml that affect a cell.
CELL_SECTIONS = {"seed", "image", "outliers", "network", "train", "detector"}


def log_run(
    client: mlflow.MlflowClient, experiment_id: str, name: str, params: Mapping[str, Any], metrics: Mapping[str, float]
) -> None:
    run_id = client.create_run(experiment_id, run_name=name).info.run_id
    timestamp_ms = int(time.time() * 1000)
    client.log_batch(
        run_id,
        metrics=[Metric(key, value, timestamp_ms, 0) for key, value in metrics.items()],
        params=[Param(key, str(value)) for key, value in params.items()],
    )
    client.set_terminated(run_id)


class CellRunner:
    def __init__(self, workspace: Workspace, params: Params, experiment_name: str) -> None:
        self.packed = PackedDataset(workspace)
        self._workspace = workspace
        self._params = params
        self._client = create_client(workspace)
        self._experiment_id = ensure_experiment(self._client, workspace, experiment_name)
        row_hashes = pd.util.hash_pandas_object(self.packed.table[["label", "digest", "role"]])
        self._data_hash = hashlib.sha256(row_hashes.to_numpy().tobytes()).hexdigest()

    def get_metrics(
        self,
        name: str,
        overrides: Mapping[str, Any],
        *,
        rows: NDArray[np.intp],
        labels: NDArray[np.int64],
        evaluate: Callable[[Predictor], dict[str, float]],
    ) -> dict[str, float]:
        """Train and evaluate, unless a finished run has the same data, parameters and CELL_CACHE_VERSION.

        Args:
            name: The name of the MLflow run.
            overrides: Values that replace those of params.yaml, by dotted key.
            rows: The rows of the packed store to train on.
            labels: Their class indices.
            evaluate: Computes the metrics of the trained network.
        """
        params = validate_params(flatten_params(self._params.model_dump()) | dict(overrides))
        cell_params = flatten_params(params.model_dump(include=CELL_SECTIONS))
        cell_inputs = json.dumps([self._data_hash, CELL_CACHE_VERSION, cell_params, labels.tolist()])
        key = hashlib.sha256(cell_inputs.encode()).hexdigest()[:16]
        if runs := self._client.search_runs([self._experiment_id], f"params.cell = '{key}' AND status = 'FINISHED'"):
            return runs[0].data.metrics

        images = self.packed.images
        preprocessing = self.packed.preprocessing
        checkpoint_path = self._workspace.checkpoints.with_name("cells") / f"{key}.pt"
        outliers_path = checkpoint_path.with_suffix(".npy")
        outliers = (outlier for _, outlier in generate_training_outliers(self.packed, params))
        write_images(outliers_path, outliers, images.shape[1:])
        torch.manual_seed(params.seed)
        network_config = self._workspace.resolve_weights(params.network)
        network = build_network(network_config, int(labels.max()) + 1, preprocessing.size, preprocessing.channels)
        trainer = Trainer(
            network,
            Examples(images, rows, labels, preprocessing.align),
            open_memory_map(outliers_path),
            validation_examples=None,
            config=params.training_config,
            seed=params.seed,
            checkpoint_path=checkpoint_path,
        )
        trainer.run_to_completion(name)
        metrics = evaluate(partial(compute_outputs, network, images, hardware=trainer.hardware))
        log_run(self._client, self._experiment_id, name, cell_params | {"cell": key}, metrics)
        # Windows cannot delete a memory-mapped file, and the trainer holds the mapping.
        del trainer
        outliers_path.unlink()
        checkpoint_path.unlink()
        return metrics
