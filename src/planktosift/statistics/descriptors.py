"""The stored network outputs from which class probabilities are fitted.

Throughout this package, the columns of a probability table are the taxa, then the junk classes, then `unknown`.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.floating[Any]]
type IndexArray = NDArray[np.integer[Any]]

# exp(MIN_LOGIT) is negligible but not subnormal in float32, where arithmetic is slow.
MIN_LOGIT = -40.0


class Descriptors(NamedTuple):
    embeddings: FloatArray
    """(objects, embedding width), of unit length."""
    logits: FloatArray
    """(objects, network classes), centred on each row's mean."""
    scores: FloatArray
    """(objects,): the anomaly score minus the threshold, in standard deviations of the calibration scores."""

    def take(self, rows: Any) -> Self:
        return type(self)(*(array[rows] for array in self))


class Examples(NamedTuple):
    descriptors: Descriptors
    columns: IndexArray
    """(objects,): the column of each label. Unused for unlabelled objects."""
    weights: FloatArray
    """(objects,)"""


def concatenate_descriptors(*parts: Descriptors) -> Descriptors:
    return Descriptors._make(np.concatenate(arrays) for arrays in zip(*parts, strict=True))


def compute_softmax(logits: FloatArray) -> FloatArray:
    """Compute the softmax over the last axis, with every probability above 0."""
    odds = logits - logits.max(-1, keepdims=True)
    np.exp(np.maximum(odds, MIN_LOGIT, out=odds), out=odds)
    odds /= odds.sum(-1, keepdims=True)
    return odds


def normalize_rows(vectors: FloatArray) -> FloatArray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-9)
