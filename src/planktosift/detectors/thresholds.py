"""The anomaly-score threshold, and the verdicts that follow from it."""

import math

import numpy as np
from numpy.typing import NDArray

from planktosift.detectors.outputs import Scores

# To compensate for taxa that are predicted as junk, the rejection rate 1 - keep is reduced by at most this fraction.
MAX_COMPENSATED_FRACTION = 1 / 3


def compute_threshold(scores: Scores, keep: float, junk_count: int = 0) -> float:
    """Return the score at or below which a new image of a known taxon falls with probability `keep`.

    `scores` are of held-out images. `junk_count` is the number of further held-out taxa that are predicted as junk,
    which no threshold accepts. The rank ceil((n + 1) keep) is that of split conformal prediction. If `junk_count` is
    large, the acceptance rate is below `keep`, since full compensation would give a threshold that rejects nothing.
    """
    compensated_rank = (len(scores) + junk_count + 1) * keep
    max_rank = (len(scores) + 1) * (keep + MAX_COMPENSATED_FRACTION * (1 - keep))
    rank = math.ceil(round(min(compensated_rank, max_rank), 9))
    return float(np.sort(scores)[min(rank, len(scores)) - 1])


def assign_verdicts(scores: Scores, is_junk: NDArray[np.bool_], threshold: float) -> NDArray[np.str_]:
    """Return `taxon`, `junk` or `unknown` for each image. `is_junk` says whether its predicted class is junk."""
    return np.where(scores <= threshold, np.where(is_junk, "junk", "taxon"), "unknown")
