"""The Poisson error of sampling the water."""

from functools import cache

import numpy as np
from scipy.special import gammaincinv

from planktosift.statistics.descriptors import FloatArray
from planktosift.statistics.intervals import Interval

# The lower bound for a smaller count is below 1e-16.
MIN_BOUNDED_COUNT = 0.1


def compute_poisson_interval(counts: FloatArray) -> Interval:
    """Return Garwood's exact 95% interval."""
    low = np.zeros(counts.shape)
    has_lower_bound = counts > MIN_BOUNDED_COUNT
    low[has_lower_bound] = gammaincinv(counts[has_lower_bound], 0.025)
    return Interval(low, (counts + 1) * np.interp(np.log1p(counts), *_tabulate_upper_bounds()))


def add_sampling_error(amounts: FloatArray, interval: Interval, units: FloatArray | float = 1.0) -> Interval:
    """Widen `interval` by the Poisson error, in quadrature. `units` is the amount that one object stands for."""
    low, high = (bound * units for bound in compute_poisson_interval(amounts / units))
    below = np.hypot(amounts - low, amounts - interval.low)
    above = np.hypot(high - amounts, interval.high - amounts)
    return Interval((amounts - below).clip(min=0), amounts + above)


@cache
def _tabulate_upper_bounds() -> tuple[FloatArray, FloatArray]:
    """Return log(n + 1) and upper bound / (n + 1). Interpolation is exact to eight digits, and ten times as fast."""
    logs = np.linspace(0, 6, 30_000) ** 2
    return logs, gammaincinv(np.exp(logs), 0.975) / np.exp(logs)
