"""An additive term for any detector's score: an image's similarity to the unknown images of the stream."""

import numpy as np
from numpy.typing import NDArray

from planktosift.detectors.outputs import Arrays, Scores, normalize_rows

type Features = NDArray[np.float32]

# Keys in a bundle's detector file.
WEIGHT_KEY = "stream.weight"
MEAN_KEY = "stream.usual"
ARRAY_KEYS = (WEIGHT_KEY, MEAN_KEY)

L2_PENALTY = 0.1
# With fewer unknown images than this, the term is scaled down in proportion.
FULL_WEIGHT_IMAGE_COUNT = 1000


def fit_stream_term(known: Features, unknown: Features, held_out: Features, scores: Scores) -> Arrays:
    """Fit a logistic regression that separates `unknown` from `known` features.

    On `held_out` images of taxa, the term has mean 0 and the standard deviation of their detector `scores`.
    """
    from sklearn.linear_model import LogisticRegression  # Slow to import, and scoring does not need it.

    regression = LogisticRegression(alpha=L2_PENALTY, class_weight="balanced", max_iter=300)
    regression.fit(normalize_rows(np.vstack([known, unknown])), np.repeat([0, 1], [len(known), len(unknown)]))
    weight = regression.coef_[0]
    held_out_terms = normalize_rows(held_out) @ weight
    scale = 0.0
    if term_std := held_out_terms.std():
        scale = min(len(unknown) / FULL_WEIGHT_IMAGE_COUNT, 1) * scores.std() / term_std
    return {WEIGHT_KEY: np.float32(scale) * weight, MEAN_KEY: scale * held_out_terms.mean(keepdims=True)}


def compute_stream_term(arrays: Arrays, features: Features) -> Scores | int:
    """Return the term for each row of `features`, or 0 if `arrays` holds none."""
    if WEIGHT_KEY not in arrays:
        return 0
    return (normalize_rows(features) * arrays[WEIGHT_KEY]).sum(1, np.float64) - arrays[MEAN_KEY]
