import numpy as np
import pytest

from planktosift.statistics.proportions import estimate_proportion


def test_interval_matches_clopper_pearson_tables():
    assert estimate_proportion(np.arange(10) < 8, np.ones(10)) == pytest.approx((80, 44.4, 97.5), abs=0.05)


def test_proportion_is_weighted():
    assert estimate_proportion(np.array([True, False]), np.array([3.0, 1])).value == 75
