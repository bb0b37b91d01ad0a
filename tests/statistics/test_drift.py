import numpy as np
import pytest

from planktosift.statistics.drift import detect_brightness_shifts, find_unusual_fractions


def test_brightness_shift_after_stable_baseline():
    assert detect_brightness_shifts(np.array([180, 182, 179, 205, 181, 150.0])).tolist() == [0, 0, 0, 1, 0, -1]


def test_no_brightness_shift_after_variable_baseline():
    assert not detect_brightness_shifts(np.array([180, 150, 200, 165, 210, 145.0])).any()


@pytest.mark.parametrize(
    ("fractions", "object_count", "expected_indices"),
    [
        ([0.70, 0.72, 0.68, 0.71, 0.95, 0.70, 0.40], 400, [4, 6]),
        ([0.70, 0.72, 0.68, 0.71, 0.80], 100_000, []),
        ([0.70, 0.72, 0.68, 0.71, 0.95], 20, []),
        ([0.2, 0.8, 0.4, 0.6, 0.95], 400, []),
        ([0.05, 0.05, 0.9], 400, []),
    ],
    ids=["both directions", "small change", "small samples", "variable baseline", "short baseline"],
)
def test_find_unusual_fractions(fractions, object_count, expected_indices):
    medians = find_unusual_fractions(np.array(fractions), np.full(len(fractions), object_count))
    assert np.flatnonzero(~np.isnan(medians)).tolist() == expected_indices
