"""The audit, on simulated series of one taxon against debris."""

import numpy as np
import pytest

from planktosift.statistics.audit import (
    AuditAnswers,
    calibrate_errors,
    compute_disagreement,
    estimate_answers_needed,
    estimate_errors,
    estimate_taxon_totals,
)
from planktosift.statistics.intervals import CountTerms


def simulate_audit(seed, distort):
    """Return the audit, the (samples, 1) terms and the true counts. `distort` maps true to stated probabilities."""
    rng = np.random.default_rng(seed)
    true_probabilities = rng.beta(0.3, 0.3, (200, 40))
    is_taxon = rng.random(true_probabilities.shape) < true_probabilities
    stated = distort(true_probabilities)
    is_drawn = rng.random(stated.shape) < 0.04
    held_out = np.column_stack([stated[is_drawn], 1 - stated[is_drawn]])
    audit = AuditAnswers(np.full(len(held_out), 0.04), (~is_taxon[is_drawn]).astype(int), held_out)
    final = np.where(is_drawn, is_taxon, stated)
    zeros = np.zeros((200, 1))
    terms = CountTerms(final.sum(1, keepdims=True), (final * (1 - final)).sum(1, keepdims=True), zeros, zeros)
    return audit, terms, is_taxon.sum(1, keepdims=True)


def sum_terms(terms):
    return CountTerms._make(array.sum(0) for array in terms)


def report_errors(audit, terms):
    return estimate_errors(calibrate_errors(audit, sum_terms(terms)), terms)


@pytest.mark.parametrize(
    "distort",
    [lambda p: p, lambda p: p**2 / (p**2 + (1 - p) ** 2), lambda p: 0.6 * p],
    ids=["calibrated", "overconfident", "biased"],
)
def test_intervals_cover_error_and_total(distort):
    covered = []
    for seed in range(30):
        audit, terms, truth = simulate_audit(seed, distort)
        series = report_errors(audit, terms).series
        total = estimate_taxon_totals(audit, sum_terms(terms))
        error = 100 * np.abs(terms.count - truth).sum() / truth.sum()
        covered.append([series.low <= error <= series.high, total.low[0] <= truth.sum() <= total.high[0]])
    assert (np.mean(covered, 0) >= 0.9).all()


def test_confident_bias_is_detected():
    """The model is sure that the taxon is nearly absent, so its own variance is no guide."""
    audit, terms, _ = simulate_audit(0, lambda p: 0.002 * p)
    assert report_errors(audit, terms).series.value == pytest.approx(96, rel=0.15)


def test_skipped_questions_raise_upper_bound():
    audit, terms, _ = simulate_audit(0, lambda p: p)
    skipped = audit._replace(columns=np.where(np.arange(len(audit.columns)) % 5, audit.columns, -1))
    assert report_errors(skipped, terms).series.high > 1.5 * report_errors(audit, terms).series.high


def test_errors_without_answers_follow_ensemble():
    audit = AuditAnswers(np.zeros(0), np.zeros(0, int), np.zeros((0, 2)))
    spread = np.array([[2.0], [60], [0]])
    terms = CountTerms(np.array([[100.0], [100], [0]]), np.array([[4.0], [4], [0]]), spread, spread)
    samples = report_errors(audit, terms).samples
    assert samples.value[1] > 4 * samples.value[0] > samples.value[2] == 0
    assert compute_disagreement(terms) == pytest.approx(100 * 62 / 1.96 / 200)


def test_answers_needed():
    assert estimate_answers_needed(9.9, 300, 5000) == 0
    assert 0 < estimate_answers_needed(10, 300, 5000) < estimate_answers_needed(20, 300, 5000) < 1000
    assert estimate_answers_needed(80, 300, 45) == 45
