import numpy as np
import pytest

from planktosift.detectors.thresholds import assign_verdicts, compute_threshold


def test_threshold_is_unbiased_for_small_samples():
    rng = np.random.default_rng(0)
    assert np.mean([compute_threshold(rng.random(39), 0.95) for _ in range(4000)]) == pytest.approx(0.95, abs=0.002)


def test_threshold_allows_for_taxa_called_junk():
    scores = np.arange(1.0, 98)
    assert compute_threshold(scores, 0.9) == 89
    assert compute_threshold(scores, 0.9, junk_count=2) == 90
    assert compute_threshold(scores, 0.9, junk_count=50) == 92


@pytest.mark.parametrize("junk_count", [50, 100, 200, 1000])
def test_rejection_rate_with_many_taxa_called_junk(junk_count):
    rng = np.random.default_rng(0)
    known = rng.normal(size=2000)
    anomalies = rng.normal(2.65, size=20_000)
    true_positive_rates = [(anomalies > compute_threshold(known, 0.95, count)).mean() for count in (0, junk_count)]
    assert true_positive_rates[0] > 0.82
    assert true_positive_rates[1] > true_positive_rates[0] - 0.07


def test_verdict_is_unknown_above_threshold():
    verdicts = assign_verdicts(np.array([1, 2, 3, 1, 3, np.nan]), np.array([0, 0, 0, 1, 1, 0], bool), 2)
    assert verdicts.tolist() == ["taxon", "taxon", "unknown", "junk", "unknown", "unknown"]
