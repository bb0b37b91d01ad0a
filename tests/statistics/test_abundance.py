"""The adjustment to one sample, and the intervals of its counts."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit

from planktosift.statistics.abundance import (
    COMPOSITION_CONCENTRATION,
    SAMPLE_EFFECT_SCALE,
    adjust_held_out,
    estimate_prevalence_ratios,
    estimate_sample_effects,
    reweight,
)
from planktosift.statistics.intervals import compute_count_interval, compute_model_spread

STREAM_MEAN = np.array([0.1, 0.4, 0.5], np.float32)


def adjust_ambiguous_object(similar_count, answer_count=0):
    rows = np.array([[0.5, 0.5, 0]] + [[1, 0, 0]] * similar_count + [[0, 1, 0]] * 100, np.float32)
    return reweight(rows, estimate_prevalence_ratios(rows, np.array([answer_count, 0, 0]), STREAM_MEAN, 2))[0, 0]


def test_object_cannot_support_its_own_class():
    odds = (0.2 * COMPOSITION_CONCENTRATION / 0.1) / ((100 + 0.8 * COMPOSITION_CONCENTRATION) / 0.4)
    assert adjust_ambiguous_object(0) == pytest.approx(odds / (1 + odds), rel=1e-3)


def test_other_objects_and_answers_support_class_equally():
    assert adjust_ambiguous_object(100) == pytest.approx(adjust_ambiguous_object(0, answer_count=100), rel=1e-3)
    assert adjust_ambiguous_object(100) > 0.75


def test_held_out_adjustment_omits_own_answer():
    held_out = np.array([[0.5, 0.5, 0]], np.float32)
    adjusted = adjust_held_out(held_out, np.array([1.0, 100, 0]), np.array([0]), STREAM_MEAN, 2)
    assert adjusted[0, 0] == pytest.approx(adjust_ambiguous_object(0), rel=1e-3)


def test_sample_effect_is_posterior_mode():
    effects = np.log(estimate_sample_effects(np.full((20, 2), 0.5), np.repeat([0, 1], [18, 2]), 13)[:, 0])
    expected = brentq(lambda effect: 18 - 20 * expit(2 * effect) - effect / SAMPLE_EFFECT_SCALE**2, 0, 5)
    np.testing.assert_allclose(effects[0], [expected, -expected], atol=1e-3)
    assert (effects[1:].std(0) < SAMPLE_EFFECT_SCALE).all()


def test_sample_effect_without_answers_is_prior():
    effects = np.log(estimate_sample_effects(np.zeros((0, 3)), np.zeros(0, int), 13)[:, 0])
    np.testing.assert_allclose(effects[0], 0)
    np.testing.assert_allclose(effects[1:].std(0), SAMPLE_EFFECT_SCALE, rtol=1e-5)


def test_model_spread_is_asymmetric():
    below, above = compute_model_spread(np.array([10.0, 9, 13]))
    assert (below, above) == pytest.approx((1.96, 3 * 1.96))


def test_interval_covers_true_count():
    rng = np.random.default_rng(0)
    probabilities = rng.beta(0.1, 0.5, (2000, 100))
    truth = (rng.random(probabilities.shape) < probabilities).sum(1)
    variance = (probabilities * (1 - probabilities)).sum(1)
    zeros = np.zeros(2000)
    low, high = compute_count_interval(probabilities.sum(1), variance, zeros, zeros, answered=0, unanswered=100)
    assert ((low <= truth) & (truth <= high)).mean() > 0.95


def test_interval_closes_when_all_are_answered():
    assert compute_count_interval(*np.array([[7.0], [0], [2], [2]]), answered=7, unanswered=0) == ([7], [7])
