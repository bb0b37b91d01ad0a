"""A paired significance test between two models, on the same images."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr

# One-sided. The gate makes several comparisons, and each may give a false positive.
SIGNIFICANCE = 0.025


class Comparison(NamedTuple):
    measure: str
    images: int
    champion: float
    challenger: float
    """The percentage of the images that each model gets right."""
    outcome: str
    """`worse`, `better` or `level`; or `unclear` for a loss over the margin that is not significant."""


def compare_paired(
    measure: str,
    champion: NDArray[np.bool_],
    challenger: NDArray[np.bool_],
    margin: float,
    limit: float = 100,
    *,
    test_count: int = 1,
) -> Comparison:
    """Apply McNemar's exact test to `champion` and `challenger`, which mark the images that each gets right.

    The challenger is worse if its loss is significant and over `margin` percentage points. It is also worse if the
    loss is over `limit` points and one image, since a small test set cannot show even a large loss to be significant.
    The significance level is divided by `test_count` (Bonferroni).
    """
    lost_count = int((champion & ~challenger).sum())
    won_count = int((challenger & ~champion).sum())
    loss = 100 * (lost_count - won_count) / len(champion)
    is_significant = bdtr(min(lost_count, won_count), lost_count + won_count, 0.5) < SIGNIFICANCE / test_count
    if (loss > limit and lost_count - won_count > 1) or (is_significant and loss > margin):
        outcome = "worse"
    elif loss > margin:
        outcome = "unclear"
    else:
        outcome = "better" if is_significant and loss < 0 else "level"
    return Comparison(measure, len(champion), 100 * float(champion.mean()), 100 * float(challenger.mean()), outcome)
