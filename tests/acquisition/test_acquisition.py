import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import entropy, zscore

from planktosift.acquisition import RULES, THRESHOLD_RULES, AcquisitionState, Batch, Selection, u3dal
from planktosift.acquisition.clusters import find_clusters

CERTAIN = [1.0, 0, 0, 0]
UNIFORM = [0.25] * 4
QUADRANT_BATCH = Batch(
    probabilities=np.array([CERTAIN, CERTAIN, CERTAIN, UNIFORM, UNIFORM]),
    features=np.outer([2.5, 5, 2.5, 1, 5], [1, 0, 0]),
    anomaly_scores=np.zeros(5),
    random_keys=np.zeros(5),
)


def create_state(class_sizes=(100,) * 4):
    """The last of the four classes is junk."""
    return AcquisitionState(
        is_junk=np.arange(4) == 3,
        class_sizes=np.array(class_sizes),
        calibration_scores=np.linspace(-1, 1, 101),
        feature_mean=np.zeros(3),
        feature_std=np.ones(3),
        ranges=np.array([[0.2, 1.0], [0.9, 3.0]]),
        uncertainty_threshold=0.7,
        diversity_threshold=0.5,
    )


def sample_stream(length, seed=0):
    rng = np.random.default_rng(seed)
    probabilities = softmax(3 * rng.normal(size=(length, 4)), 1)
    return Batch(probabilities, rng.normal(size=(length, 3)), rng.normal(size=length), rng.random(length))


def select_images(rule, stream, budget, batch_size=10**6, state=None):
    selection = Selection(RULES[rule], state or create_state(), budget)
    for start in range(0, len(stream.anomaly_scores), batch_size):
        selection.add_batch(Batch(*(column[start : start + batch_size] for column in stream)))
        assert len(selection.candidates) <= 4 * budget
    return selection.get_selected()


def test_entropy_and_diversity_match_scipy():
    stream = sample_stream(50)
    # The constant feature must be ignored.
    features = np.column_stack([stream.features, np.zeros(50)])
    mean, std, ranges = u3dal.compute_training_statistics(stream.probabilities, features)
    expected = np.column_stack([entropy(stream.probabilities, axis=1), np.linalg.norm(zscore(stream.features), axis=1)])
    np.testing.assert_allclose(u3dal.compute_entropy_and_diversity(stream.probabilities, features, mean, std), expected)
    np.testing.assert_allclose(ranges, [expected.min(0), expected.max(0)])


def test_running_ranges_and_quadrants():
    state = create_state()
    values = u3dal.normalise_batch(QUADRANT_BATCH, state)
    np.testing.assert_allclose(values, [[0, 0.75], [0, 1], [0, 0.375], [1, 0], [1, 1]])
    np.testing.assert_allclose(state.ranges, [[0, 1], [np.log(4), 5]])
    expected = ["unknown unknown", "unknown unknown", "known known", "unknown known", "known unknown"]
    assert u3dal.assign_quadrants(values, 0.7, 0.5).tolist() == expected


@pytest.mark.parametrize(
    ("rule", "budget", "expected"),
    [("uncertainty", 3, [3, 4]), ("diversity", 3, [0, 1, 4]), ("diversity", 2, [0, 1]), ("unknown_unknown", 3, [0, 1])],
)
def test_threshold_rules(rule, budget, expected):
    assert list(select_images(rule, QUADRANT_BATCH, budget)) == expected


@pytest.mark.parametrize("rule", RULES)
@given(length=st.integers(1, 300), budget=st.integers(1, 40), batch_size=st.integers(1, 100), seed=st.integers(0, 9))
def test_selection_is_batch_invariant(rule, length, budget, batch_size, seed):
    stream = sample_stream(length, seed)
    selected = select_images(rule, stream, budget)
    assert selected == select_images(rule, stream, budget, batch_size)
    if rule in THRESHOLD_RULES:
        assert len(selected) <= budget
    else:
        assert len(selected) == min(budget, length)


def test_mixed_rule_quotas():
    stream = sample_stream(4000)
    labels = stream.probabilities.argmax(1)
    stream.anomaly_scores[labels == 3] += 10
    selected = select_images("mixed", stream, 100, state=create_state(class_sizes=[1000, 1000, 20, 100]))
    *common_counts, rare_count, junk_count = np.bincount(labels[list(selected)])
    assert junk_count <= 10
    assert rare_count > sum(common_counts)
    assert list(selected.values()).count("random") == 5


@given(st.integers(1, 200), st.integers(1, 30), st.booleans())
def test_clusters_partition_rows(row_count, max_size, has_identical_rows):
    shape = (row_count, 4)
    points = np.ones(shape) if has_identical_rows else np.random.default_rng(row_count).normal(size=shape)
    clusters = list(find_clusters(points, max_size))
    assert sorted(np.concatenate(clusters)) == list(range(row_count))
    assert max(map(len, clusters)) <= max_size


def test_clusters_separate_classes():
    labels = np.arange(60) % 3
    points = np.eye(8)[labels] + 0.05 * np.random.default_rng(0).normal(size=(60, 8))
    assert sorted(tuple(set(labels[rows])) for rows in find_clusters(points, 20)) == [(0,), (1,), (2,)]
