"""The sampling design of the questions."""

import numpy as np
import pytest

from planktosift.statistics.questions import (
    POOL_FACTOR,
    WEIGHT_FLOOR,
    compute_inclusion_probabilities,
    draw_questions,
    score_questions,
)


def test_uncertain_and_disputed_objects_score_higher():
    point = [[1, 0], [0.5, 0.5], [0, 1]]
    member = [[1, 0], [0.5, 0.5], [1, 0]]
    certain, uncertain, disputed = score_questions(np.array([point, member, member]), taxon_count=1)
    assert certain == WEIGHT_FLOOR
    assert min(uncertain, disputed) > 2 * certain


def test_inclusion_probabilities_are_capped_at_one():
    np.testing.assert_allclose(compute_inclusion_probabilities(np.array([100.0, 1, 1, 2]), 2), [1, 0.25, 0.25, 0.5])


def test_inverse_probability_weights_are_unbiased():
    rng = np.random.default_rng(0)
    weights = np.repeat([0.05, 0.3, 3], [150, 45, 5])
    embeddings = rng.normal(size=(200, 4))
    estimates = np.zeros(200)
    for _ in range(300):
        keys = weights / (1 - rng.random(200))
        pool = np.argsort(-keys)[: POOL_FACTOR * 15 + 1]
        indices, probabilities = draw_questions(weights[pool], keys[pool], embeddings[pool], 15, rng)
        assert len(set(indices)) == 15
        estimates[pool[indices]] += 1 / probabilities / 300
    np.testing.assert_allclose([part.mean() for part in np.split(estimates, [150, 195])], 1, rtol=0.05)


def test_batch_is_spread_over_clusters():
    rng = np.random.default_rng(0)
    clusters = np.repeat(range(4), 25)
    embeddings = np.array([[3, 1], [3, -1], [-3, 1], [-3, -1]])[clusters] + rng.normal(0, 0.01, (100, 2))
    indices, _ = draw_questions(np.ones(100), rng.random(100), embeddings, 20, rng)
    assert np.bincount(clusters[indices]).tolist() == [5] * 4


@pytest.mark.parametrize(("candidate_count", "budget"), [(0, 5), (3, 5), (3, 0), (9, 4)])
def test_small_or_identical_pool(candidate_count, budget):
    ones = np.ones(candidate_count)
    indices, probabilities = draw_questions(ones, ones, np.ones((candidate_count, 2)), budget, np.random.default_rng(0))
    assert len(set(indices)) == len(probabilities) == min(candidate_count, budget)
