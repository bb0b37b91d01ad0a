"""Cache the frozen teacher's features between training runs, so that a round computes only those of new images."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from planktosift.config.params import Params
from planktosift.config.training import NetworkConfig
from planktosift.imaging.preprocessing import Preprocessing
from planktosift.io.image_store import ImageArray, compute_file_digest, open_memory_map
from planktosift.io.loader import DECODE_BATCH_SIZE
from planktosift.model.engines.cpu import CpuEngine
from planktosift.model.filenames import GRAPH_FILE
from planktosift.model.onnx_export import export_network
from planktosift.pipeline.network_outputs import infer_batches
from planktosift.terminal import track_progress
from planktosift.training.hardware import select_hardware
from planktosift.training.inference import compute_outputs
from planktosift.training.networks.factory import build_frozen_teacher, build_network
from planktosift.training.networks.network import Network
from planktosift.workspace.layout import Workspace


class TeacherFeatureCache:
    """The features of the last training run, on disk. `digests` holds the truncated digest of each cached row."""

    def __init__(self, workspace: Workspace, params: Params, preprocessing: Preprocessing) -> None:
        self._params = params
        self._preprocessing = preprocessing
        self._root = workspace.teacher_features
        config = workspace.resolve_weights(params.network)
        # A lab that supplies its own weights may have no connection to download a teacher.
        self._teacher_name = params.teacher.frozen if config.weights == "pretrained" else None
        self._fallback_config = NetworkConfig(backbone=config.backbone, weights=config.weights)
        weights = compute_file_digest(Path(config.weights)) if config.has_weights_file else config.weights
        cache_key = json.dumps([self._teacher_name or [config.backbone, weights], preprocessing.to_dict()])
        self._directory = self._root / hashlib.sha256(cache_key.encode()).hexdigest()[:16]
        digests_path = self._directory / "digests.npy"
        self.digests = pd.Index(np.load(digests_path) if digests_path.exists() else [])

    def compute_features(
        self, images: ImageArray, rows: NDArray[np.intp], digests: NDArray[np.uint64]
    ) -> NDArray[np.float16]:
        """Return memory-mapped features of `images[rows]`, which replace the cache. `digests` must be distinct."""
        cache_indices = self.digests.get_indexer(digests)
        if not np.array_equal(cache_indices, np.arange(len(self.digests))):
            temporary_directory = self._root / "partial"
            shutil.rmtree(temporary_directory, ignore_errors=True)
            temporary_directory.mkdir(parents=True)
            self._write_features(temporary_directory / "features.npy", images, rows, cache_indices)
            np.save(temporary_directory / "digests.npy", digests)
            for directory in set(self._root.iterdir()) - {temporary_directory}:
                (directory / "digests.npy").unlink(missing_ok=True)
                shutil.rmtree(directory)
            temporary_directory.rename(self._directory)
            self.digests = pd.Index(digests)
        return open_memory_map(self._directory / "features.npy")

    def _write_features(
        self, path: Path, images: ImageArray, rows: NDArray[np.intp], cache_indices: NDArray[np.intp]
    ) -> None:
        array = None
        for batch, features in self._iter_feature_batches(images, rows, cache_indices):
            if array is None:
                array = np.lib.format.open_memmap(path, "w+", np.float16, (len(rows), features.shape[1]))
            array[batch] = features

    def _iter_feature_batches(
        self, images: ImageArray, rows: NDArray[np.intp], cache_indices: NDArray[np.intp]
    ) -> Iterator[tuple[NDArray[np.intp], NDArray[np.floating]]]:
        """Yield indices into `rows` with their features. A negative entry of `cache_indices` is a cache miss."""
        for batch in _split_into_batches(np.flatnonzero(cache_indices >= 0)):
            yield batch, open_memory_map(self._directory / "features.npy")[cache_indices[batch]]
        missing_indices = np.flatnonzero(cache_indices < 0)
        if not (batches := _split_into_batches(missing_indices)):
            return
        network = self._build_teacher()
        hardware = select_hardware(self._params.train.device, self._params.train.precision)
        if hardware.device == "cpu":
            with TemporaryDirectory(ignore_cleanup_errors=True) as export_directory:
                export_network(network, self._preprocessing, Path(export_directory))
                engine = CpuEngine(Path(export_directory, GRAPH_FILE), hardware.precision)
            batch_outputs = infer_batches(engine, (images[rows[batch]] for batch in batches))
        else:
            batch_outputs = (compute_outputs(network, images, rows[batch], hardware) for batch in batches)
        with track_progress("Computing the teacher's features", len(missing_indices)) as advance:
            for batch, outputs in zip(batches, batch_outputs, strict=True):
                yield batch, outputs.features
                advance(len(batch))

    def _build_teacher(self) -> Network:
        torch.manual_seed(0)
        size = self._preprocessing.size
        channels = self._preprocessing.channels
        if self._teacher_name:
            return build_frozen_teacher(self._teacher_name, size, channels)
        return build_network(self._fallback_config, 1, size, channels)


def _split_into_batches(indices: NDArray[np.intp]) -> list[NDArray[np.intp]]:
    return [indices[start : start + DECODE_BATCH_SIZE] for start in range(0, len(indices), DECODE_BATCH_SIZE)]
