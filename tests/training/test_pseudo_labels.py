"""Pseudo-labels on synthetic features: each class is a Gaussian, and all share a few directions of high variance."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from planktosift.training.pseudo_labels import compute_pseudo_labels

FEATURE_COUNT = 120
CLASS_COUNT = 6
# The last three are unknown classes.
MEANS = np.random.default_rng(0).normal(0, 0.9, (CLASS_COUNT + 3, FEATURE_COUNT))
SHARED_DIRECTIONS = np.random.default_rng(1).normal(0, 0.4, (5, FEATURE_COUNT))


def sample_features(class_sizes, seed):
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(class_sizes)), class_sizes)
    noise = rng.normal(size=(len(labels), FEATURE_COUNT))
    noise += rng.normal(size=(len(labels), len(SHARED_DIRECTIONS))) @ SHARED_DIRECTIONS
    return (MEANS[labels] + noise).astype(np.float16), labels


def label_stream(library_sizes, stream_sizes, seed=0, junk_classes=()):
    """Return the pseudo-labels, whether each image is decided to be unknown, and the true labels."""
    stream, labels = sample_features(stream_sizes, seed + 100)
    is_junk = np.isin(range(len(library_sizes)), junk_classes)
    result = compute_pseudo_labels(*sample_features(library_sizes, seed), stream, is_junk)
    return result, (result.unknown_probability >= 0.5) & result.is_decided, labels


def test_separates_known_and_unknown_classes():
    result, is_unknown, labels = label_stream([50] * CLASS_COUNT, [100] * CLASS_COUNT + [900, 300, 80])
    is_known = labels < CLASS_COUNT
    assert (result.class_probabilities.argmax(1) == labels)[is_known].mean() > 0.98
    assert is_unknown[is_known].mean() < 0.02
    for label in range(CLASS_COUNT, CLASS_COUNT + 3):
        assert is_unknown[labels == label].mean() > 0.9


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("label_count", [3, 10, 50])
@pytest.mark.parametrize("debris_count", [0, 400])
def test_bloom_is_not_unknown(label_count, debris_count, seed):
    library_sizes = [label_count] + [50] * (CLASS_COUNT - 1)
    stream_sizes = [3000] + [20] * (CLASS_COUNT - 1) + [debris_count]
    _, is_unknown, labels = label_stream(library_sizes, stream_sizes, seed)
    assert is_unknown[labels == 0].mean() < 0.02


def test_junk_gets_no_class():
    junk_class = CLASS_COUNT - 1
    stream_sizes = [100] * (CLASS_COUNT - 1) + [1500]
    result, is_unknown, labels = label_stream([50] * CLASS_COUNT, stream_sizes, junk_classes=[junk_class])
    has_class = result.is_decided & (result.unknown_probability < 0.5)
    assert has_class[labels == junk_class].mean() < 0.02
    # Some images of taxa are undecided, which costs only their pseudo-labels.
    assert has_class[labels != junk_class].mean() > 0.75
    assert is_unknown[labels != junk_class].mean() < 0.02


def test_no_unknowns_without_debris():
    _, is_unknown, _ = label_stream([50] * CLASS_COUNT, [400] * CLASS_COUNT)
    assert not is_unknown.any()


@settings(max_examples=20)
@given(st.lists(st.integers(1, 30), min_size=2, max_size=CLASS_COUNT), st.integers(1, 200), st.booleans())
def test_probabilities_are_valid(library_sizes, stream_size, has_identical_rows):
    stream, _ = sample_features([0] * CLASS_COUNT + [stream_size], 1)
    if has_identical_rows:
        stream = stream[np.zeros(stream_size, int)]
    result = compute_pseudo_labels(*sample_features(library_sizes, 0), stream, np.arange(len(library_sizes)) == 1)
    np.testing.assert_allclose(result.class_probabilities.sum(1), 1, rtol=1e-4)
    assert result.class_probabilities.shape == (stream_size, len(library_sizes))
    assert (result.unknown_probability >= 0).all()
    assert (result.unknown_probability < 1.001).all()
