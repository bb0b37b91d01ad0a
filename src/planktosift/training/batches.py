"""Sampling and augmentation. A batch depends only on the seed and the step, so a resumed run gets the same batches."""

import math

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from planktosift.imaging.framing import estimate_background

# Rotation in degrees, log of zoom, x and y shift as fractions of the size, log of contrast, brightness in grey levels.
JITTER_STD = np.array([8, 0.06, 0.02, 0.02, 0.12, 4])


def sample_epoch_indices(labels: NDArray[np.int64], length: int, balance: float, rng: Generator) -> NDArray[np.intp]:
    """Return `length` shuffled indices into `labels`. A class of n images is sampled in proportion to n^(1 - balance).

    Within a class, no image is repeated until all the others have been sampled.
    """
    classes, sizes = np.unique(labels, return_counts=True)
    weights = sizes ** (1.0 - balance)
    quotas = np.ceil(length * weights / weights.sum()).astype(int)
    class_indices = [
        np.resize(rng.permutation(np.flatnonzero(labels == label)), quota)
        for label, quota in zip(classes, quotas, strict=True)
    ]
    return rng.permutation(np.concatenate(class_indices))[:length]


def augment_images(
    images: NDArray[np.uint8], is_aligned: bool, rng: Generator, strength: float = 1
) -> NDArray[np.uint8]:
    """Return `images` (N x S x S x C) in random orientations, with a jitter of `strength` x JITTER_STD.

    There are eight orientations or, if `is_aligned`, the four that preserve the diagonal.
    """
    augmented = np.empty_like(images)
    size = images.shape[1]
    orientations = rng.integers((4, 2), size=(len(images), 2))
    jitters = strength * (rng.normal(size=(len(images), len(JITTER_STD))) * JITTER_STD)
    for index in range(len(images)):
        image = images[index]
        turns, is_mirrored = orientations[index].tolist()
        degrees, log_zoom, shift_x, shift_y, log_contrast, brightness = jitters[index].tolist()
        background = estimate_background(image).astype(float)
        oriented = np.rot90(image.swapaxes(0, 1) if is_mirrored else image, 2 * turns if is_aligned else turns)
        matrix = cv2.getRotationMatrix2D(((size - 1) / 2,) * 2, degrees, math.exp(log_zoom))
        matrix[:, 2] += size * shift_x, size * shift_y
        warped = cv2.warpAffine(np.ascontiguousarray(oriented), matrix, (size, size), borderValue=background.tolist())
        levels = (np.arange(256)[:, None, None] - background) * math.exp(log_contrast) + background + brightness
        augmented[index] = cv2.LUT(warped, np.rint(levels.clip(0, 255)).astype(np.uint8)).reshape(image.shape)
    return augmented
