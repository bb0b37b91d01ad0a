"""Rounding of weights to integers that minimizes the change in a layer's output (GPTQ, Frantar et al. 2023).

https://arxiv.org/abs/2210.17323
"""

import numpy as np
from numpy.typing import NDArray

# This fraction of the mean variance is added to the covariance's diagonal.
DAMPING = 0.01


def round_weights(
    weights: NDArray[np.float32], covariance: NDArray[np.float64], max_magnitude: int
) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Return `weights` (outputs x inputs) as integers within ±`max_magnitude`, and a scale for each output.

    Columns are rounded in order of decreasing input variance. Each column's error is propagated to the remaining
    columns according to `covariance`, that of the layer's inputs.
    """
    scales = (np.abs(weights).max(1) / max_magnitude).clip(min=1e-12)
    order = np.argsort(-covariance.diagonal(), kind="stable")
    damped = covariance[np.ix_(order, order)] + np.eye(len(order)) * (DAMPING * covariance.diagonal().mean() or 1)
    cholesky = np.linalg.cholesky(np.linalg.inv(damped))
    propagation = (cholesky / cholesky.diagonal()).astype(np.float32)
    # Row i holds the scaled weights of column order[i] until that is rounded, and its rounding error afterwards.
    residuals = (weights / scales[:, None]).T[order]
    rounded = np.empty(weights.shape, np.int8)
    for index, column in enumerate(order):
        target = residuals[index] - propagation[index, :index] @ residuals[:index]
        rounded[:, column] = np.rint(target).clip(-max_magnitude, max_magnitude)
        residuals[index] = target - rounded[:, column]
    return rounded, scales
