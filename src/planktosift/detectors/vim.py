"""ViM (Wang et al. 2022): alpha * (norm of the features outside their principal subspace) - logsumexp(logits).

Features are taken relative to the origin -pinv(W) b, and alpha equalizes the two terms' means on the training images.

https://arxiv.org/abs/2203.10807
"""

import numpy as np
from numpy.typing import NDArray

from planktosift.detectors import energy
from planktosift.detectors.outputs import CHUNK_SIZE, Arrays, Outputs, Scores

# "main" is the basis of the principal subspace.
ARRAY_KEYS = ("origin", "main", "alpha")
MAX_SUBSPACE_DIMENSION = 64


def fit(outputs: Outputs, labels: NDArray[np.int64], held_out: Outputs) -> Arrays:
    # The last layer is linear, so least squares recovers its W and b from the features and logits.
    chunks = [outputs.select_rows(slice(start, start + CHUNK_SIZE)) for start in range(0, len(labels), CHUNK_SIZE)]
    moments = np.sum([_compute_moments(chunk) for chunk in chunks], axis=0)
    dimension = len(moments) - 1
    gram_matrix = moments[:, : dimension + 1]
    coefficients = np.linalg.lstsq(gram_matrix, moments[:, dimension + 1 :], rcond=1e-12)[0]
    origin = -np.linalg.pinv(coefficients[:-1].T) @ coefficients[-1]

    translation = np.column_stack([np.eye(dimension), -origin])
    eigenvectors = np.linalg.eigh(translation @ gram_matrix @ translation.T).eigenvectors
    arrays = {"origin": origin, "main": eigenvectors[:, -min(MAX_SUBSPACE_DIMENSION, dimension // 2) :]}
    mean_residual = np.concatenate([_compute_residual_norms(arrays, chunk) for chunk in chunks]).mean()
    return arrays | {"alpha": np.array([-energy.score({}, outputs).mean() / max(mean_residual, 1e-12)])}


def score(arrays: Arrays, outputs: Outputs) -> Scores:
    return arrays["alpha"] * _compute_residual_norms(arrays, outputs) + energy.score({}, outputs)


def _compute_moments(outputs: Outputs) -> NDArray[np.floating]:
    """Return X' [X, logits], where X is the features with a column of ones."""
    design_matrix = np.column_stack([outputs.features, np.ones(len(outputs.features))])
    return design_matrix.T @ np.column_stack([design_matrix, outputs.logits])


def _compute_residual_norms(arrays: Arrays, outputs: Outputs) -> NDArray[np.float64]:
    centred = outputs.features - arrays["origin"]
    return np.sqrt((np.square(centred).sum(1) - np.square(centred @ arrays["main"]).sum(1)).clip(min=0))
