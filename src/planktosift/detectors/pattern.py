"""The default detector: the three scores of `fused`, with the weight of energy decreasing in the number of classes.

A novel taxon that resembles a known one gets equally large logits, so energy misses it, while the pattern of logits
over many classes often reveals it. With few classes that pattern is unreliable.
"""

import numpy as np

from planktosift.detectors.fused import ARRAY_KEYS, compute_standardized_scores, fit
from planktosift.detectors.outputs import Arrays, Outputs, Scores

__all__ = ["ARRAY_KEYS", "fit", "score"]

# Up to this many classes, the three scores have equal weights.
MAX_EQUAL_WEIGHT_CLASSES = 8


def score(arrays: Arrays, outputs: Outputs) -> Scores:
    energy_weight = min(1, MAX_EQUAL_WEIGHT_CLASSES / outputs.logits.shape[1])
    return np.average(compute_standardized_scores(arrays, outputs), axis=1, weights=[energy_weight, 1, 1])
