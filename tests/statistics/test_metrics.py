import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from planktosift.statistics.metrics import compute_class_metrics, compute_detection_metrics

SCORES = st.lists(st.integers(0, 12), min_size=1, max_size=45).map(lambda scores: np.array(scores, float))


@given(SCORES, SCORES)
def test_detection_metrics_match_brute_force(known, anomalies):
    thresholds = np.arange(-0.5, 13)
    true_negative_rates = np.array([(known < threshold).mean() for threshold in thresholds])
    true_positive_rates = np.array([(anomalies > threshold).mean() for threshold in thresholds])
    precision = [
        (anomalies >= anomaly).sum() / ((anomalies >= anomaly).sum() + (known >= anomaly).sum())
        for anomaly in anomalies
    ]
    expected = {
        "auroc": np.mean([(anomaly > score) + (anomaly == score) / 2 for anomaly in anomalies for score in known]),
        "aupr": np.mean(precision),
        "dtacc": ((true_negative_rates + true_positive_rates) / 2).max(),
        "caught_at_95_kept": true_positive_rates[true_negative_rates >= 0.95].max(),
        "kept_at_95_caught": true_negative_rates[true_positive_rates >= 0.95].max(),
    }
    assert compute_detection_metrics(known, anomalies) == pytest.approx(
        {name: 100 * fraction for name, fraction in expected.items()}
    )


def test_class_metrics():
    assert compute_class_metrics(list("aaab"), list("abjb")) == {
        "a": pytest.approx({"precision": 100, "recall": 100 / 3, "f1": 50}),
        "b": pytest.approx({"precision": 50, "recall": 100, "f1": 200 / 3}),
    }
