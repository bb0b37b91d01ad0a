"""kNN (Sun et al. 2022): the Euclidean distance to the kth nearest training image, between L2-normalized features.

https://arxiv.org/abs/2204.06507
"""

import numpy as np
from numpy.typing import NDArray

from planktosift.detectors.outputs import Arrays, Outputs, Scores, normalize_rows

ARRAY_KEYS = ("features",)
NEIGHBOUR_COUNT = 5


def fit(outputs: Outputs, labels: NDArray[np.int64], held_out: Outputs) -> Arrays:
    return {"features": normalize_rows(outputs.features).astype(np.float32)}


def score(arrays: Arrays, outputs: Outputs) -> Scores:
    k = min(NEIGHBOUR_COUNT, len(arrays["features"]))
    cosine_similarity = np.partition(normalize_rows(outputs.features) @ arrays["features"].T, -k, axis=1)[:, -k]
    return np.sqrt((2 - 2 * cosine_similarity.astype(np.float64)).clip(min=0))
