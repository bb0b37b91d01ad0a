"""Rounding and formatting numbers for tables and reports."""

import numpy as np
from numpy.typing import NDArray


def format_number(value: float, digits: int = 5) -> str:
    """Format `value` to `digits` significant digits, without an exponent."""
    return np.format_float_positional(value, digits, unique=False, fractional=False, trim="-")


def round_significant(values: NDArray[np.float64], digits: int = 5) -> NDArray[np.float64]:
    """Round non-negative `values` to `digits` significant digits.

    Powers of ten up to 1e22 are exact in float64, so no result prints with more digits than that.
    """
    decimals = digits - 1 - np.floor(np.log10(np.where(values > 0, values, 1)))
    scale = 10 ** np.abs(decimals).clip(max=22)
    return np.where(decimals >= 0, np.round(values * scale) / scale, np.round(values / scale) * scale)
