"""Mahalanobis distance (Lee et al. 2018): min over classes of (f - mean)' inverse(covariance) (f - mean).

f is an image's features. Pu et al. 2021 use this detector.

https://arxiv.org/abs/1807.03888
"""

import numpy as np
from numpy.typing import NDArray

from planktosift.detectors.gaussians import compute_min_distance, fit_gaussians
from planktosift.detectors.outputs import Arrays, Outputs, Scores

ARRAY_KEYS = ("whiten", "means")
SHRINKAGE = 1e-3


def fit(outputs: Outputs, labels: NDArray[np.int64], held_out: Outputs) -> Arrays:
    return fit_gaussians(outputs.features, labels, SHRINKAGE)


def score(arrays: Arrays, outputs: Outputs) -> Scores:
    return compute_min_distance(arrays, outputs.features)
