"""The input and output types of an acquisition rule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]


class Batch(NamedTuple):
    """Consecutive images of the stream, with one row for each."""

    probabilities: FloatArray
    features: NDArray[np.float32]
    anomaly_scores: FloatArray
    random_keys: FloatArray
    """Uniform random numbers, which rank the images for random sampling."""


@dataclass
class AcquisitionState:
    """The model's reference statistics, and the thresholds of U3DAL."""

    is_junk: NDArray[np.bool_]
    class_sizes: NDArray[np.int64]
    calibration_scores: FloatArray
    """The anomaly scores of held-out images of known classes."""
    feature_mean: FloatArray
    feature_std: FloatArray
    ranges: FloatArray
    """The running minimum and maximum (rows) of entropy and diversity (columns). U3DAL's rules update them."""
    uncertainty_threshold: float
    diversity_threshold: float


class Quota(NamedTuple):
    reason: str
    """Stored with each selected image, in the queue and in the answer log."""
    fraction: float
    """The fraction of the budget. An unused remainder goes to the other quotas, the largest first."""
    priority: FloatArray
    """Higher values are selected first, and -inf never. The earlier image wins a tie."""
    repeat_penalty: float = 0
    """The nth image of one predicted class loses repeat_penalty x ln n of its priority."""
    class_size_penalty: float = 0
    """It also loses class_size_penalty x ln(n + the class's number of labels)."""


type Rule = Callable[[Batch, AcquisitionState], list[Quota]]
