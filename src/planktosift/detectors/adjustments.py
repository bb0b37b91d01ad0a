"""Two corrections to any detector's score, by predicted class. Both are fitted on calibration images of taxa.

- Class offsets: some taxa vary more than others, and one threshold would reject those most often. An offset for each
  class is equivalent to a threshold for each class.
- Junk penalty: debris is more diverse than its few labelled images, so much of it is predicted as a taxon with a junk
  class close behind. The penalty raises the score of such an image. Its verdict becomes unknown and not junk, so that
  no novel taxon is discarded.
"""

import numpy as np
from numpy.typing import NDArray

from planktosift.detectors.outputs import Arrays, Scores, normalize_logits

# Offset = sum of a class's centred scores / (its image count + OFFSET_PRIOR_COUNT), which shrinks it towards 0.
OFFSET_PRIOR_COUNT = 50

# Keys in a bundle's detector file.
OFFSETS_KEY = "leeway"
JUNK_CLASSES_KEY = "junk.classes"
JUNK_MEAN_KEY = "junk.usual"
JUNK_WEIGHT_KEY = "junk.weight"
JUNK_PENALTY_KEYS = (JUNK_CLASSES_KEY, JUNK_MEAN_KEY, JUNK_WEIGHT_KEY)


def adjust_scores(arrays: Arrays, scores: Scores, logits: NDArray[np.float32]) -> Scores:
    """Apply the junk penalty and then the class offsets to `scores`, each only if `arrays` holds it."""
    if JUNK_CLASSES_KEY in arrays:
        is_junk = arrays[JUNK_CLASSES_KEY]
        excess_similarity = (_compute_junk_similarity(logits, is_junk) - arrays[JUNK_MEAN_KEY]).clip(min=0)
        scores = np.where(is_junk[logits.argmax(1)], scores, scores + arrays[JUNK_WEIGHT_KEY] * excess_similarity)
    if OFFSETS_KEY in arrays:
        scores = scores - arrays[OFFSETS_KEY][logits.argmax(1)]
    return scores


def fit_junk_penalty(scores: Scores, logits: NDArray[np.float32], is_junk: NDArray[np.bool_], weight: float) -> Arrays:
    """Fit the penalty so that one standard deviation of junk similarity adds `weight` standard deviations of `scores`.

    `is_junk` has one entry for each class. The result is empty if `weight` is 0 or no class is junk.
    """
    if not (weight and is_junk.any()):
        return {}
    similarity = _compute_junk_similarity(logits, is_junk)
    scale = weight * scores.std() / similarity.std() if similarity.std() else 0.0
    return {
        JUNK_CLASSES_KEY: is_junk,
        JUNK_MEAN_KEY: similarity.mean(keepdims=True),
        JUNK_WEIGHT_KEY: np.array([scale]),
    }


def fit_class_offsets(scores: Scores, predicted: NDArray[np.intp], class_count: int) -> tuple[Arrays, Scores]:
    """Fit an offset for each class index in `predicted`.

    Also return `scores` minus leave-one-out offsets, which are distributed like the adjusted scores of new images.
    """
    centred = scores - scores.mean()
    sums = np.bincount(predicted, centred, class_count)
    counts = np.bincount(predicted, minlength=class_count)
    leave_one_out_offsets = (sums[predicted] - centred) / (counts[predicted] - 1 + OFFSET_PRIOR_COUNT)
    return {OFFSETS_KEY: sums / (counts + OFFSET_PRIOR_COUNT)}, scores - leave_one_out_offsets


def _compute_junk_similarity(logits: NDArray[np.float32], is_junk: NDArray[np.bool_]) -> Scores:
    return normalize_logits(logits)[:, is_junk].max(1)
