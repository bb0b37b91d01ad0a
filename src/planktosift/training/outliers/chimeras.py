"""Outliers without noise or blur, so that the network cannot detect outliers from those cues alone.

Each generator takes two images (S x S x C) and a random generator, and returns one image of the same shape.
"""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from planktosift.imaging.decoding import Pixels
from planktosift.imaging.framing import estimate_background


def _sample_smooth_field(size: int, knot_count: int, rng: Generator) -> NDArray[np.float32]:
    knots = rng.standard_normal((knot_count, knot_count), np.float32)
    return np.asarray(cv2.resize(knots, (size, size), interpolation=cv2.INTER_CUBIC), np.float32)


def blend_images(image: Pixels, other: Pixels, rng: Generator) -> Pixels:
    """Return the pixelwise arithmetic mean of `image` and `other`."""
    return ((image.astype(np.uint16) + other) // 2).astype(np.uint8)


def compute_geometric_mean(image: Pixels, other: Pixels, rng: Generator) -> Pixels:
    return np.rint(np.sqrt(image.astype(np.float32) * other)).astype(np.uint8)


def warp_image(image: Pixels, other: Pixels, rng: Generator) -> Pixels:
    """Apply a random elastic deformation to `image`. `other` is unused."""
    size = len(image)
    y, x = (axis + size / 7 * _sample_smooth_field(size, 5, rng) for axis in np.indices((size, size), np.float32))
    warped = cv2.remap(image, x, y, cv2.INTER_LINEAR, borderValue=estimate_background(image).tolist())
    return np.asarray(warped, np.uint8).reshape(image.shape)


CHIMERA_FUNCTIONS = (blend_images, warp_image)
# The baselines that Pu et al. compare with RFNB, by `outliers.kind`.
MEAN_FUNCTIONS = {"arithmetic": blend_images, "geometric": compute_geometric_mean}
