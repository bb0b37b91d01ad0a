"""Maximum softmax probability (Hendrycks and Gimpel 2017): -max softmax(logits).

https://arxiv.org/abs/1610.02136
"""

import numpy as np
from numpy.typing import NDArray

from planktosift.detectors.outputs import Arrays, Outputs, Scores

ARRAY_KEYS = ()


def fit(outputs: Outputs, labels: NDArray[np.int64], held_out: Outputs) -> Arrays:
    return {}


def score(arrays: Arrays, outputs: Outputs) -> Scores:
    return -outputs.compute_probabilities().max(1)
