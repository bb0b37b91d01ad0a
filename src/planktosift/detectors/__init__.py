"""Anomaly scores from a network's outputs. A higher score is more anomalous.

A detector is a module in DETECTORS that implements `DetectorMethod`.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from planktosift.detectors import (
    cac,
    energy,
    fused,
    knn,
    mahalanobis,
    mahalanobis_plus,
    msp,
    pattern,
    relative_mahalanobis,
    stream,
    vim,
)
from planktosift.detectors.adjustments import JUNK_PENALTY_KEYS, adjust_scores
from planktosift.detectors.outputs import Arrays, Outputs, Scores, check_array_keys
from planktosift.errors import ModelError

__all__ = ["DETECTORS", "MAX_IMAGES_PER_CLASS", "Detector", "Outputs", "fit_detector"]

# Enough to estimate a class's mean and its part of the covariance. It bounds memory and the weight of abundant classes.
MAX_IMAGES_PER_CLASS = 1000


class DetectorMethod(Protocol):
    @property
    def ARRAY_KEYS(self) -> tuple[str, ...]:
        """The keys of the arrays that `fit` returns. Bundles store them, so they must not change."""

    def fit(self, outputs: Outputs, labels: NDArray[np.int64], held_out: Outputs) -> Arrays:
        """Fit on the `outputs` and class indices of training images. `held_out` is for calibration images."""

    def score(self, arrays: Arrays, outputs: Outputs) -> Scores:
        """Return one anomaly score for each row of `outputs`, given the `arrays` from `fit`."""


DETECTORS: dict[str, DetectorMethod] = {
    "pattern": pattern,
    "fused": fused,
    "mahalanobis": mahalanobis,
    "mahalanobis_plus": mahalanobis_plus,
    "relative_mahalanobis": relative_mahalanobis,
    "knn": knn,
    "vim": vim,
    "cac": cac,
    "msp": msp,
    "energy": energy,
}


@dataclass(frozen=True)
class Detector:
    """A fitted detector. `arrays` may also hold a stream term, a junk penalty, class offsets and added classes."""

    name: str
    arrays: Arrays

    def __post_init__(self) -> None:
        if self.name not in DETECTORS:
            raise ModelError(f"This release has no detector '{self.name}'. Upgrade Planktosift.")
        owner = f"The {self.name} detector"
        check_array_keys(self.arrays, DETECTORS[self.name].ARRAY_KEYS, owner)
        for optional_keys in (stream.ARRAY_KEYS, JUNK_PENALTY_KEYS):
            if not self.arrays.keys().isdisjoint(optional_keys):
                check_array_keys(self.arrays, optional_keys, owner)

    def score(self, outputs: Outputs) -> Scores:
        scores = DETECTORS[self.name].score(self.arrays, outputs)
        scores = scores + stream.compute_stream_term(self.arrays, outputs.features)
        return adjust_scores(self.arrays, scores, outputs.logits)


def fit_detector(name: str, outputs: Outputs, labels: NDArray[np.int64], held_out: Outputs) -> Detector:
    """Fit detector `name` on the `outputs` and class indices of training images.

    `held_out` holds the outputs for calibration images.
    """
    return Detector(name, DETECTORS[name].fit(outputs, labels, held_out))
