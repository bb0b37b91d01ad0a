"""The leading samples of a series on which the posterior is fitted.

A new fit changes every count. That is cheap in a short series, which is therefore fitted on all its samples. In a long
series the window grows in steps of WINDOW_GROWTH. It depends only on the history, not on when reports were written.
"""

import math

import numpy as np
import pandas as pd

# Cost is measured in objects. The fixed cost of estimating one sample equals that of this many objects.
SAMPLE_OVERHEAD = 100
MAX_SHORT_SERIES_COST = 200_000
WINDOW_GROWTH = 1.1


def compute_cost(samples: pd.DataFrame) -> pd.Series:
    return samples.objects + SAMPLE_OVERHEAD


def is_short_series(samples: pd.DataFrame) -> bool:
    return bool(compute_cost(samples).sum() <= MAX_SHORT_SERIES_COST)


def compute_window_size(samples: pd.DataFrame) -> int:
    """Return the number of leading rows of `samples` (sorted by time) on which the posterior is fitted.

    The window includes the last sample with an answer, which may show a taxon that arrived late.
    """
    if is_short_series(samples):
        return len(samples)
    cumulative_cost = compute_cost(samples).cumsum().to_numpy()
    step_count = math.floor(math.log(cumulative_cost[-1] / MAX_SHORT_SERIES_COST, WINDOW_GROWTH))
    window_cost = MAX_SHORT_SERIES_COST * WINDOW_GROWTH**step_count
    last_index = min(int(np.searchsorted(cumulative_cost, window_cost)), len(samples) - 1)
    last_answered_index = int(np.flatnonzero(samples.answers != "").max(initial=0))
    return 1 + max(last_index, last_answered_index)
