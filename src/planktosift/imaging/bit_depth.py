"""Conversion of high-bit-depth pixels to 8 bits. Files do not record how many of their bits the camera used."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from planktosift.errors import UnreadableError

BIT_DEPTHS = (8, 10, 12, 14, 16)
PER_IMAGE_DEPTH = 0
"""A value of `bits` which means that each image's maximum selects 8, 12 or 16 bits."""
# If a larger fraction of an image's values exceeds the expected bit depth, it is from another camera.
MAX_CLIPPED_FRACTION = 0.01
# In a Bayer mosaic, the means of the four positions of a 2 x 2 block differ by at least this fraction of the largest.
MIN_MOSAIC_CONTRAST = 0.08


def infer_bit_depth(max_value: float, candidates: tuple[int, ...] = BIT_DEPTHS) -> int:
    """Return the first bit depth in `candidates` that can represent `max_value`."""
    for bits in candidates:
        if max_value < 2**bits:
            return bits
    raise UnreadableError(f"holds values up to {max_value:g}, beyond 16 bits")


def has_unambiguous_range(array: NDArray[Any]) -> bool:
    """Return whether `array` is 8-bit, floating-point in [0, 1], or 8-bit data scaled to 16 bits."""
    if array.dtype.kind in "fb":
        return bool(array.max() < 2)  # Filtering can overshoot 1 slightly.
    return array.dtype.itemsize == 1 or not (array % 257).any() or not (array % 256).any()


def convert_to_8_bit(array: NDArray[Any], bits: int = PER_IMAGE_DEPTH) -> NDArray[np.uint8]:
    """Scale `array` by the range of a sensor of `bits` bits. Contrast distinguishes taxa, so it is not stretched."""
    if array.dtype == np.uint8:
        return array
    max_value = float(array.max())
    if not np.isfinite(max_value):
        raise UnreadableError("holds pixels that are not finite numbers")
    if bits == PER_IMAGE_DEPTH or has_unambiguous_range(array):
        bits = infer_bit_depth(max_value, (8, 12, 16))
    elif max_value >= 2**bits and np.count_nonzero(array >= 2**bits) > MAX_CLIPPED_FRACTION * array.size:
        bits = infer_bit_depth(max_value)
    if array.dtype.kind in "ui":
        return (array.clip(min=0) >> (bits - 8)).clip(max=255).astype(np.uint8)
    scaled = np.multiply(array, 255 / (1 if max_value < 2 else 2**bits - 1), dtype=np.float32)
    return np.rint(scaled, out=scaled).clip(0, 255, out=scaled).astype(np.uint8)


def is_bayer_mosaic(array: NDArray[Any]) -> bool:
    """Return whether a single-channel image is the raw output of a colour sensor."""
    if array.ndim != 2 or min(array.shape) < 16:
        return False
    blocks = array[: len(array) // 2 * 2, : array.shape[1] // 2 * 2]
    phase_means = [float(blocks[row::2, column::2].mean()) for row in (0, 1) for column in (0, 1)]
    return max(phase_means) - min(phase_means) > MIN_MOSAIC_CONTRAST * max(phase_means)
