import numpy as np
import pytest

from planktosift.training.batches import augment_images, sample_epoch_indices


@pytest.mark.parametrize(("balance", "expected_rare_count"), [(0, 100), (0.5, 250), (1, 500)])
def test_class_balance(balance, expected_rare_count):
    labels = np.repeat([0, 1], [900, 100])
    indices = sample_epoch_indices(labels, 1000, balance, np.random.default_rng(0))
    assert labels[indices].sum() == expected_rare_count
    assert np.bincount(indices)[:900].max() == 1


@pytest.mark.parametrize(("is_aligned", "orientation_count"), [(False, 8), (True, 4)])
def test_augmentation_orientations(is_aligned, orientation_count):
    images = np.tile(np.arange(4, dtype=np.uint8).reshape(1, 2, 2, 1), (200, 1, 1, 1))
    augmented = augment_images(images, is_aligned, np.random.default_rng(0), strength=0)
    orientations = np.unique(augmented.reshape(-1, 4), axis=0)
    assert len(orientations) == orientation_count
    assert (orientations[:, 0] + orientations[:, 3] == 3).all()
    assert set(orientations[:, 0]) == ({0, 3} if is_aligned else {0, 1, 2, 3})
