"""Summaries of a model's training and calibration data that scoring does not need. They include no image."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from planktosift.detectors.outputs import Arrays, check_array_keys
from planktosift.model.filenames import REFERENCE_FILE

# The key of each field in REFERENCE_FILE. Existing bundles depend on the values.
STORED_KEY_BY_FIELD = {
    "trained_digests": "trained",
    "calibration_digests": "calibrated",
    "class_sizes": "class_sizes",
    "feature_mean": "feature_mean",
    "feature_std": "feature_deviation",
    "acquisition_ranges": "ranges",
    "statistic_ranges": "usual_looks",
    "calibration_truth": "calibration_truth",
    "calibration_label": "calibration_label",
    "calibration_score": "calibration_score",
}


class Reference(NamedTuple):
    trained_digests: NDArray[np.uint64]
    """The truncated digests of the images that the network, or one that initialized it, was trained on."""
    calibration_digests: NDArray[np.uint64]
    """The truncated digests of the images that set the threshold."""

    class_sizes: NDArray[np.int64]
    """The number of training images in each class."""
    feature_mean: NDArray[np.float64]
    feature_std: NDArray[np.float64]
    acquisition_ranges: NDArray[np.float64]
    """(Minimum, maximum) x U3DAL's (entropy, diversity), over the training images."""

    statistic_ranges: NDArray[np.float64]
    """Classes x (low, high) x IMAGE_STATISTICS."""

    calibration_truth: NDArray[np.int64]
    """The true class index of each calibration image."""
    calibration_label: NDArray[np.int64]
    """The predicted class index of each calibration image."""
    calibration_score: NDArray[np.float64]
    """The anomaly score of each calibration image."""

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        check_array_keys(arrays, STORED_KEY_BY_FIELD.values(), REFERENCE_FILE)
        return cls(**{field: arrays[key] for field, key in STORED_KEY_BY_FIELD.items()})

    def to_arrays(self) -> Arrays:
        return {STORED_KEY_BY_FIELD[field]: array for field, array in self._asdict().items()}
