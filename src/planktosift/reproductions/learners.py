"""The learners of a replay: a linear head on frozen features, or a network that is retrained in every round."""

import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from planktosift.config.training import TrainingConfig
from planktosift.detectors import Outputs
from planktosift.io.image_store import ImageArray
from planktosift.reproductions.replay import Rows
from planktosift.training.hardware import select_hardware
from planktosift.training.inference import compute_outputs
from planktosift.training.networks.network import Network
from planktosift.training.trainer import Examples, Trainer

MAX_COMPONENTS = 256
L2_PENALTY = 1 / 0.03


def reduce_features(features: NDArray[Any], training_rows: Rows) -> NDArray[np.float32]:
    """Project onto the principal components of `training_rows`, scaled to a mean variance of 1, for faster fitting."""
    pca = PCA(min(MAX_COMPONENTS, len(training_rows), features.shape[1]), random_state=0).fit(features[training_rows])
    return pca.transform(features) / np.sqrt(pca.explained_variance_.mean()).astype(np.float32)


class FrozenLearner:
    def __init__(self, features: NDArray[np.float32], labels: NDArray[np.int64]) -> None:
        self.features = features
        self.labels = labels
        self._head = LogisticRegression(alpha=L2_PENALTY, class_weight="balanced", max_iter=60)

    def fit(self, rows: Rows) -> None:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            warnings.filterwarnings("ignore", "The number of unique classes")
            self.classes = self._head.fit(self.features[rows], self.labels[rows]).classes_

    def compute_outputs(self, rows: Rows) -> Outputs:
        logits = self._head.decision_function(self.features[rows])
        # For two classes, scikit-learn returns only the difference of the logits.
        return Outputs(self.features[rows], logits if logits.ndim == 2 else logits[:, None] * [-0.5, 0.5])


class RetrainingLearner:
    """Every round restarts from the backbone's initial weights, so that a model depends only on its labels."""

    def __init__(
        self,
        create_network: Callable[[int], Network],
        images: ImageArray,
        labels: NDArray[np.int64],
        *,
        is_aligned: bool,
        outliers: NDArray[np.uint8],
        config: TrainingConfig,
        seed: int,
    ) -> None:
        """`create_network` takes the number of classes."""
        self.labels = labels
        self._create_network = create_network
        self._images = images
        self._is_aligned = is_aligned
        self._outliers = outliers
        self._config = config
        self._seed = seed
        self._hardware = select_hardware(config.device, config.precision)

    def fit(self, rows: Rows) -> None:
        self.classes, class_indices = np.unique(self.labels[rows], return_inverse=True)
        torch.manual_seed(self._seed)
        self._network = self._create_network(len(self.classes))
        with tempfile.TemporaryDirectory() as directory:
            trainer = Trainer(
                self._network,
                Examples(self._images, rows, class_indices, self._is_aligned),
                self._outliers,
                validation_examples=None,
                config=self._config,
                seed=self._seed,
                checkpoint_path=Path(directory, "checkpoint"),
            )
            for _ in trainer.run_steps():
                pass

    def compute_outputs(self, rows: Rows) -> Outputs:
        return compute_outputs(self._network, self._images, rows, self._hardware)
