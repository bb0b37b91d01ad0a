"""A finite feature map for a Gaussian process on the embeddings.

With z an embedding's half-whitened principal components at unit length, the covariance is

    k(z, z') = LINEAR_SCALE^2 z.z' + KERNEL_SCALE^2 exp(-|z - z'|^2).

The second term is represented on landmarks (the Nystroem method; Williams and Seeger 2001).
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from planktosift.statistics.descriptors import FloatArray, normalize_rows

COMPONENT_COUNT = 96
# Prior standard deviations, in logits.
LINEAR_SCALE = 3.0
KERNEL_SCALE = 6.0
# The landmarks are k-means centres of the stream, and the answers.
CENTRE_COUNT = 128
MAX_ANSWER_LANDMARKS = 768
KMEANS_STEPS = 4
JITTER = 1e-3


class Projection(NamedTuple):
    centre: FloatArray
    """(embedding width,)"""
    basis: FloatArray
    """(embedding width, components)"""

    def transform(self, embeddings: FloatArray) -> FloatArray:
        return normalize_rows((embeddings - self.centre) @ self.basis).astype(np.float32, copy=False)


def fit_projection(embeddings: FloatArray) -> Projection:
    """Fit the principal components, each divided by the square root of its standard deviation."""
    # The pseudo-count keeps the centre apart from the objects, and the covariance regular, in a tiny stream.
    row_count, width = embeddings.shape
    centre = embeddings.sum(0, dtype=float) / (row_count + 1)
    centred = embeddings - centre
    variances, directions = np.linalg.eigh((centred.T @ centred + np.eye(width) / width) / (row_count + 1))
    basis = (directions / variances**0.25)[:, -COMPONENT_COUNT:]
    # The sign of an eigenvector depends on the LAPACK build, and would change the ensemble's draws.
    basis *= np.where(basis.sum(0) < 0, -1, 1)
    return Projection(centre.astype(np.float32), basis.astype(np.float32))


def select_landmarks(stream_points: FloatArray, answer_points: FloatArray) -> FloatArray:
    """Return (landmarks, components). Both inputs are projected, and in an order that is unrelated to their class."""
    centres = stream_points[:: len(stream_points) // CENTRE_COUNT + 1]
    for _ in range(KMEANS_STEPS if len(centres) else 0):
        assignments = (stream_points @ centres.T).argmax(1)
        centres = normalize_rows(centres + np.eye(len(centres), dtype=np.float32)[assignments].T @ stream_points)
    return np.concatenate([centres, answer_points[:MAX_ANSWER_LANDMARKS]])


def compute_kernel(points: FloatArray, landmarks: FloatArray) -> FloatArray:
    """Compute exp(-|z - z'|^2) for unit vectors, as (points, landmarks)."""
    similarities = points @ landmarks.T
    similarities -= 1
    similarities *= 2
    return np.exp(similarities, out=similarities)


def compute_landmark_whitening(landmarks: FloatArray) -> FloatArray:
    """Return the matrix A for which compute_kernel(z, landmarks) @ A has weights with a standard normal prior."""
    identity = np.eye(len(landmarks))
    precise = normalize_rows(landmarks.astype(float))
    factor = np.linalg.cholesky(compute_kernel(precise, precise) + JITTER * identity)
    return (KERNEL_SCALE * solve_triangular(factor, identity, lower=True).T).astype(np.float32)
