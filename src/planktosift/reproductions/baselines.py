"""The anomaly detectors that U3DAL is compared with, at scikit-learn's defaults."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import LocalOutlierFactor


def compute_baseline_scores(
    training_features: NDArray[Any], features: NDArray[Any], seed: int
) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield each detector's name and its anomaly scores for `features`. The detector flags scores above 0."""
    detectors = {
        "isolation_forest": IsolationForest(random_state=seed),
        "lof": LocalOutlierFactor(min(20, len(training_features) - 1), novelty=True),
    }
    for name, detector in detectors.items():
        yield name, -np.asarray(detector.fit(training_features).decision_function(features))
