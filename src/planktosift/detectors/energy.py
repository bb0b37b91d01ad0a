"""Energy (Liu et al. 2020): -logsumexp(logits).

https://arxiv.org/abs/2010.03759
"""

import numpy as np
from numpy.typing import NDArray

from planktosift.detectors.outputs import Arrays, Outputs, Scores

ARRAY_KEYS = ()


def fit(outputs: Outputs, labels: NDArray[np.int64], held_out: Outputs) -> Arrays:
    return {}


def score(arrays: Arrays, outputs: Outputs) -> Scores:
    return -np.logaddexp.reduce(outputs.logits.astype(np.float64), axis=1)
