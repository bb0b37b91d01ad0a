"""Class-conditional Gaussians with a shared covariance."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from planktosift.detectors.outputs import CHUNK_SIZE, Arrays


def fit_gaussians(points: NDArray[Any], labels: NDArray[np.int64], shrinkage: float, prefix: str = "") -> Arrays:
    """Fit a mean for each class in `labels`, and one covariance, to `points` (N x D).

    `shrinkage` times the mean variance is added to the diagonal, since the covariance of features is often singular.
    Return the whitening matrix (D x D) as `prefix` + "whiten", and the whitened means (K x D) as `prefix` + "means".
    """
    classes, class_indices = np.unique(labels, return_inverse=True)
    means = np.stack([points[labels == label].mean(0, dtype=np.float64) for label in classes])
    dimension = points.shape[1]
    covariance = np.zeros((dimension, dimension))
    for start in range(0, len(points), CHUNK_SIZE):
        residuals = points[start : start + CHUNK_SIZE] - means[class_indices[start : start + CHUNK_SIZE]]
        covariance += residuals.T @ residuals / len(points)
    covariance += np.eye(dimension) * (shrinkage * np.trace(covariance) / dimension or 1)
    whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
    return {f"{prefix}whiten": whitening, f"{prefix}means": means @ whitening}


def compute_min_distance(arrays: Arrays, points: NDArray[Any], prefix: str = "") -> NDArray[np.float64]:
    """Return the squared Mahalanobis distance from each of `points` to the nearest mean stored under `prefix`."""
    whitened = points @ arrays[f"{prefix}whiten"]
    means = arrays[f"{prefix}means"]
    return np.square(whitened).sum(1) + (np.square(means).sum(1) - 2 * whitened @ means.T).min(1)
