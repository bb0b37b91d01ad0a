import numpy as np
from scipy.special import gammaincinv

from planktosift.statistics.poisson import compute_poisson_interval


def test_poisson_interval_matches_garwood_tables():
    expected = [[0, 0.0253, 4.795], [3.689, 5.572, 18.39]]
    np.testing.assert_allclose(compute_poisson_interval(np.array([0.0, 1, 10])), expected, atol=1e-3)


def test_poisson_interval_interpolation():
    counts = np.geomspace(1e-6, 1e12, 5000)
    low, high = compute_poisson_interval(counts)
    np.testing.assert_allclose(low, gammaincinv(counts, 0.025), atol=1e-16)
    np.testing.assert_allclose(high, gammaincinv(counts + 1, 0.975), rtol=1e-7)
