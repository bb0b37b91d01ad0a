"""Relative Mahalanobis (Ren et al. 2021): the distance to the nearest class minus that to a Gaussian of all images.

https://arxiv.org/abs/2106.09022
"""

import numpy as np
from numpy.typing import NDArray

from planktosift.detectors import mahalanobis
from planktosift.detectors.gaussians import compute_min_distance, fit_gaussians
from planktosift.detectors.outputs import Arrays, Outputs, Scores

ARRAY_KEYS = ("whiten", "means", "all.whiten", "all.means")


def fit(outputs: Outputs, labels: NDArray[np.int64], held_out: Outputs) -> Arrays:
    background = fit_gaussians(outputs.features, np.zeros_like(labels), mahalanobis.SHRINKAGE, prefix="all.")
    return mahalanobis.fit(outputs, labels, held_out) | background


def score(arrays: Arrays, outputs: Outputs) -> Scores:
    return mahalanobis.score(arrays, outputs) - compute_min_distance(arrays, outputs.features, prefix="all.")
