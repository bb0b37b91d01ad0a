"""Distinguish instrument drift from a change in the community.

Each object's image statistics are compared with those of the training images of its predicted class. A bloom changes
only the number of objects in each class, whereas drift shifts most objects in the same direction.
"""

import numpy as np
from numpy.typing import NDArray

type Values = NDArray[np.float64]

TAIL_FRACTION = 0.05
MIN_IMAGE_COUNT = 20
MIN_DRIFTED_FRACTION = 0.5
# The number of preceding samples with which a sample is compared.
MIN_BASELINE_SAMPLES = 2
MAX_BASELINE_SAMPLES = 200
# A shift in brightness must exceed all three: grey levels, a fraction of the median, and median absolute deviations.
MIN_SHIFT_LEVELS = 8
MIN_SHIFT_FRACTION = 0.08
MIN_SHIFT_DEVIATIONS = 6
BLOOM_FACTOR = 5
# An unusual fraction differs from the median by both: an absolute amount, and robust standard deviations.
MIN_FRACTION_CHANGE = 0.15
MIN_FRACTION_DEVIATIONS = 3
MIN_FRACTION_BASELINE_SAMPLES = 4
# The interquartile range of the standard normal distribution.
NORMAL_IQR = 1.349
# A class that was imaged on one day has a narrower range than its instrument. One relative margin for each statistic.
RANGE_MARGINS = np.array([0.04, 0.05, 0.05])


def compute_reference_ranges(statistics: Values, labels: NDArray[np.int64]) -> Values:
    """Return the tail quantiles of `statistics` (images, statistics), with shape (classes, 2, statistics).

    A class with fewer than MIN_IMAGE_COUNT images gets the quantiles of all images.
    """
    by_class = (statistics[labels == label] for label in range(labels.max() + 1))
    quantiles = [TAIL_FRACTION, 1 - TAIL_FRACTION]
    return np.stack(
        [np.quantile(rows if len(rows) >= MIN_IMAGE_COUNT else statistics, quantiles, axis=0) for rows in by_class]
    )


def widen_ranges(ranges: Values) -> Values:
    """Return the bounds beyond which an object counts as unusual, given the reference `ranges`."""
    return ranges * np.stack([1 - RANGE_MARGINS, 1 + RANGE_MARGINS])


def detect_drift(object_counts: Values, below_counts: Values, above_counts: Values) -> NDArray[np.int64]:
    """Return, with shape (samples, statistics), -1 or 1 where most objects are below or above their range, else 0."""
    thresholds = np.where(object_counts >= MIN_IMAGE_COUNT, MIN_DRIFTED_FRACTION * object_counts, np.inf)[:, None]
    return (above_counts > thresholds).astype(np.int64) - (below_counts > thresholds)


def detect_brightness_shifts(brightness: Values) -> NDArray[np.int64]:
    """Return -1 or 1 where a sample's mean `brightness` (in order of time) departs from the preceding ones, else 0.

    Training images from many days span a wider range than one lamp does, which would hide a change in it.
    """
    signs = np.zeros(len(brightness), np.int64)
    medians = compute_trailing_medians(brightness)
    shifts = brightness - medians
    for index in np.flatnonzero(np.abs(shifts) > np.maximum(MIN_SHIFT_LEVELS, MIN_SHIFT_FRACTION * medians)):
        baseline = brightness[max(0, index - MAX_BASELINE_SAMPLES) : index]
        if abs(shifts[index]) > MIN_SHIFT_DEVIATIONS * np.median(np.abs(baseline - medians[index])):
            signs[index] = np.sign(shifts[index])
    return signs


def compute_trailing_medians(values: Values) -> Values:
    """Return the median of the `values` that precede each one, or NaN where there are too few."""
    import pandas as pd  # Slow to import, and training needs only the ranges.

    return pd.Series(values).rolling(MAX_BASELINE_SAMPLES, min_periods=MIN_BASELINE_SAMPLES).median().shift().to_numpy()


def find_unusual_fractions(fractions: Values, object_counts: Values) -> Values:
    """Return the trailing median where `fractions` (in order of time) leave their usual range, else NaN.

    The standard deviation is that of the preceding samples, from their quartiles, and at least the binomial one.
    """
    import pandas as pd

    window = pd.Series(fractions).rolling(MAX_BASELINE_SAMPLES, min_periods=MIN_FRACTION_BASELINE_SAMPLES)
    lower, medians, upper = (window.quantile(quantile).shift().to_numpy() for quantile in (0.25, 0.5, 0.75))
    midpoints = (fractions + medians) / 2
    deviations = np.maximum((upper - lower) / NORMAL_IQR, np.sqrt(midpoints * (1 - midpoints) / object_counts))
    is_unusual = np.abs(fractions - medians) > np.maximum(MIN_FRACTION_CHANGE, MIN_FRACTION_DEVIATIONS * deviations)
    return np.where(is_unusual, medians, np.nan)


def find_bloom_candidates(amounts: Values, counts: NDArray[np.floating]) -> Values:
    """Return the trailing median where one taxon's `amounts` (in order of time) exceed BLOOM_FACTOR times it, else NaN.

    A candidate is a bloom if the lower bound of its amount does too.
    """
    is_numerous = counts >= MIN_IMAGE_COUNT
    medians = compute_trailing_medians(amounts) if is_numerous.any() else np.full(len(amounts), np.nan)
    return np.where((amounts > BLOOM_FACTOR * medians) & is_numerous, medians, np.nan)
