"""Calibration of a fitted detector on held-out images: first its adjustments, then its threshold."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from planktosift.detectors import Detector
from planktosift.detectors.adjustments import adjust_scores, fit_class_offsets, fit_junk_penalty
from planktosift.detectors.outputs import Scores
from planktosift.detectors.thresholds import compute_threshold
from planktosift.errors import JobError


class Calibration(NamedTuple):
    detector: Detector
    threshold: float
    scores: Scores
    """The adjusted scores of the calibration images, with leave-one-out class offsets."""
    accepted_fraction: float
    """The fraction of the calibration images of taxa whose verdict is `taxon`."""


def calibrate_detector(
    detector: Detector,
    scores: Scores,
    logits: NDArray[np.float32],
    true_labels: NDArray[np.int64],
    is_junk: NDArray[np.bool_],
    *,
    keep: float,
    junk_weight: float,
    by_class: bool,
) -> Calibration:
    """Add the adjustments to `detector`, and compute its threshold.

    `scores` (N), `logits` (N x K) and `true_labels` (N) are for the calibration images, and `is_junk` (K) for the
    classes. The keyword arguments are the settings under `detector` in params.yaml.
    """
    predicted = logits.argmax(1)
    is_taxon = ~is_junk[true_labels]
    # The images that a threshold can accept: taxa that are predicted as any taxon.
    is_eligible = is_taxon & ~is_junk[predicted]
    if not is_eligible.any():
        raise JobError("The network calls every taxon junk. Check data.junk, or raise train.epochs.")
    adjustments = fit_junk_penalty(scores[is_eligible], logits[is_eligible], is_junk, junk_weight)
    scores = adjust_scores(adjustments, scores, logits)
    if by_class:
        offsets, scores[is_eligible] = fit_class_offsets(scores[is_eligible], predicted[is_eligible], len(is_junk))
        scores[~is_eligible] = adjust_scores(offsets, scores[~is_eligible], logits[~is_eligible])
        adjustments |= offsets
    threshold = compute_threshold(scores[is_eligible], keep, junk_count=int(is_taxon.sum() - is_eligible.sum()))
    accepted_fraction = (scores[is_eligible] <= threshold).sum() / is_taxon.sum()
    return Calibration(Detector(detector.name, detector.arrays | adjustments), threshold, scores, accepted_fraction)
