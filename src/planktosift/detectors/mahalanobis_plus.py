"""Mahalanobis++ (Müller and Hein 2025): the Mahalanobis distance between L2-normalized features.

https://arxiv.org/abs/2505.18032
"""

import numpy as np
from numpy.typing import NDArray

from planktosift.detectors import mahalanobis
from planktosift.detectors.outputs import Arrays, Outputs, Scores, normalize_rows

ARRAY_KEYS = mahalanobis.ARRAY_KEYS


def fit(outputs: Outputs, labels: NDArray[np.int64], held_out: Outputs) -> Arrays:
    return mahalanobis.fit(outputs._replace(features=normalize_rows(outputs.features)), labels, held_out)


def score(arrays: Arrays, outputs: Outputs) -> Scores:
    return mahalanobis.score(arrays, outputs._replace(features=normalize_rows(outputs.features)))
