import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from planktosift.detectors.adjustments import OFFSETS_KEY, adjust_scores, fit_class_offsets, fit_junk_penalty
from planktosift.detectors.thresholds import compute_threshold

IS_JUNK = np.array([False, False, False, True])


def sample_scores(rng, class_sizes, class_means):
    predicted = np.repeat(np.arange(len(class_sizes)), class_sizes)
    return rng.normal(size=len(predicted)) + np.array(class_means)[predicted], predicted


def sample_taxon_logits(rng):
    return rng.normal(size=(200, 4)) + np.array([9, 0, 0, 0])


def test_offsets_equalize_acceptance_rates():
    rng = np.random.default_rng(0)
    class_means = [0] * 9 + [1.5]
    scores, predicted = sample_scores(rng, [300] * 10, class_means)
    test_scores, test_predicted = sample_scores(rng, [3000] * 10, class_means)
    assert (test_scores <= compute_threshold(scores, 0.95))[test_predicted == 9].mean() < 0.8

    arrays, leave_one_out_scores = fit_class_offsets(scores, predicted, 10)
    adjusted = adjust_scores(arrays, test_scores, np.eye(10)[test_predicted])
    is_accepted = adjusted <= compute_threshold(leave_one_out_scores, 0.95)
    assert is_accepted[test_predicted == 9].mean() > 0.9
    assert is_accepted.mean() == pytest.approx(0.95, abs=0.01)


@given(st.lists(st.integers(0, 3), min_size=2, max_size=8), st.integers(0, 99))
def test_rare_class_offsets_shrink_to_zero(class_sizes, seed):
    scores, predicted = sample_scores(np.random.default_rng(seed), [100, *class_sizes], [0] + [3] * len(class_sizes))
    offsets = fit_class_offsets(scores, predicted, len(class_sizes) + 1)[0][OFFSETS_KEY][1:]
    assert (np.abs(offsets) < 0.4).all()
    assert not offsets[np.equal(class_sizes, 0)].any()


def test_junk_penalty_applies_only_to_ambiguous_taxa():
    rng = np.random.default_rng(0)
    logits = sample_taxon_logits(rng)
    arrays = fit_junk_penalty(rng.normal(size=200), logits, IS_JUNK, weight=1)
    taxon, ambiguous, junk = adjust_scores(arrays, np.zeros(3), np.array([[9, 0, 0, -2], [9, 0, 0, 6], [6, 0, 0, 9]]))
    assert taxon == junk == 0
    assert ambiguous > 3


@pytest.mark.parametrize(("is_junk", "weight"), [(IS_JUNK, 0), (np.zeros(4, bool), 1)], ids=["zero weight", "no junk"])
def test_junk_penalty_disabled(is_junk, weight):
    assert fit_junk_penalty(np.arange(200), sample_taxon_logits(np.random.default_rng(0)), is_junk, weight) == {}
