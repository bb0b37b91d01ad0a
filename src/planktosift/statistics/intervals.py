"""95% intervals for counts, from terms that add up over samples."""

from typing import NamedTuple

import numpy as np

from planktosift.statistics.descriptors import FloatArray

NORMAL_QUANTILE = 1.96
# MAP probabilities are overconfident: on real series their Brier score is 1.5 to 2 times the sum of p (1 - p).
OVERDISPERSION = 1.7
# Counts are integers, so a bound is rounded outwards unless it is within this of the next integer inwards.
ROUNDING_MARGIN = 0.35


class Interval(NamedTuple):
    low: FloatArray
    high: FloatArray


class CountTerms(NamedTuple):
    """Arrays of one shape. Samples are pooled by adding each."""

    count: FloatArray  # type: ignore[assignment]
    """The sum of the point estimate's probabilities p, with answers as 0 or 1."""
    variance: FloatArray
    """The sum of p (1 - p): the count's variance if the probabilities were exact."""
    below: FloatArray
    above: FloatArray
    """The model's uncertainty, from `compute_model_spread`."""


def compute_model_spread(member_totals: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Compute how far below and above the point estimate the 95% bounds of the model's uncertainty lie.

    `member_totals` is (members, ...): any weighted sum of each member's probabilities, with the point estimate first.
    Each side is a half-normal distribution, whose scale is the semi-deviation of the other members on that side. Adding
    the results of several samples treats their model errors as fully correlated, which errs on the wide side.
    """
    deviations = member_totals[1:].astype(float) - member_totals[0]
    draw_count = max(len(deviations), 1)
    below, above = (
        NORMAL_QUANTILE * np.sqrt(2 * np.square(side).sum(0) / draw_count)
        for side in (deviations.clip(max=0), deviations.clip(min=0))
    )
    return below, above


def compute_count_interval(
    count: FloatArray,
    variance: FloatArray,
    below: FloatArray,
    above: FloatArray,
    *,
    answered: FloatArray | float,
    unanswered: FloatArray | float,
) -> Interval:
    """Bound how many objects of a class a sample held, by adding both sources of error in quadrature.

    The arguments are `CountTerms`. The bounds lie between `answered` (the answers of this class) and `answered` plus
    `unanswered` (all of the sample's unanswered objects), so they meet once every object is answered.
    """
    chance = NORMAL_QUANTILE * np.sqrt(OVERDISPERSION * variance)
    low = np.maximum(np.floor(count - np.hypot(chance, below) + ROUNDING_MARGIN), answered)
    high = np.minimum(np.ceil(count + np.hypot(chance, above) - ROUNDING_MARGIN), answered + unanswered)
    return Interval(np.minimum(low, count), np.maximum(high, count))
