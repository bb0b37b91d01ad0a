"""Class Anchor Clustering: min over classes of d (1 - softmin d), where d is the distance from logits to class centre.

A class's centre is the mean logits of its correctly classified training images, or of all if none is correct.

https://arxiv.org/abs/2004.02434
"""

import numpy as np
from numpy.typing import NDArray

from planktosift.detectors.outputs import Arrays, Outputs, Scores

ARRAY_KEYS = ("centres",)


def fit(outputs: Outputs, labels: NDArray[np.int64], held_out: Outputs) -> Arrays:
    is_correct = outputs.logits.argmax(1) == labels
    centres = []
    for label in np.unique(labels):
        in_class = labels == label
        rows = in_class & is_correct if (in_class & is_correct).any() else in_class
        centres.append(outputs.logits[rows].mean(0, dtype=np.float64))
    return {"centres": np.stack(centres)}


def score(arrays: Arrays, outputs: Outputs) -> Scores:
    distances = np.column_stack([np.linalg.norm(outputs.logits - centre, axis=1) for centre in arrays["centres"]])
    softmin = np.exp(-distances - np.logaddexp.reduce(-distances, axis=1, keepdims=True))
    return (distances * (1 - softmin)).min(1)
