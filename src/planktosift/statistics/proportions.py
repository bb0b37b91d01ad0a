"""A weighted proportion with its confidence interval."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from planktosift.statistics.audit import Figure
from planktosift.statistics.descriptors import FloatArray


def estimate_proportion(is_success: NDArray[np.bool_], weights: FloatArray) -> Figure:
    """Return the weighted percentage of successes, with the Clopper-Pearson interval for the effective sample size."""
    proportion = weights @ is_success / weights.sum()
    effective_size = weights.sum() ** 2 / (weights @ weights)
    successes = proportion * effective_size
    failures = effective_size - successes
    low = betaincinv(successes, failures + 1, 0.025) if successes > 1e-9 else 0
    high = betaincinv(successes + 1, failures, 0.975) if failures > 1e-9 else 1
    return Figure._make(100 * float(value) for value in (proportion, low, high))
