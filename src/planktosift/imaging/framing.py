"""Fitting of a crop into a square at its own aspect ratio, padded with its background colour."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from planktosift.imaging.decoding import Pixels

# A pixel is foreground if its contrast, |value - background| - NOISE_LEVEL in gray levels, exceeds
# max(MIN_FOREGROUND_CONTRAST, FOREGROUND_CONTRAST_FRACTION * the crop's maximum contrast).
NOISE_LEVEL = 8
MIN_FOREGROUND_CONTRAST = 6
FOREGROUND_CONTRAST_FRACTION = 0.1
MARGIN_FRACTION = 1 / 16
# Rotation interpolates and would alias, so a crop is first area-averaged down to this multiple of the output size.
OVERSAMPLING = 1.25
_CONTRAST_TABLE = (np.abs(np.arange(-255, 256)) - NOISE_LEVEL).clip(min=0).astype(np.uint8)


class FramedImage(NamedTuple):
    input_image: Pixels
    """Size x size x channels."""
    extent: float
    """The side of `input_image`, in pixels of the crop."""


def to_grayscale(image: Pixels) -> Pixels:
    return image if image.ndim == 2 else np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), np.uint8)


def get_border_pixels(image: Pixels) -> Pixels:
    """Return the outermost pixels of `image`, with each channel sorted in ascending order."""
    border = np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])
    border.sort(axis=0, kind="stable")
    return border


def estimate_background(image: Pixels) -> Pixels:
    """Return the per-channel median of the border, of which an object rarely covers half."""
    border = get_border_pixels(image)
    return border[len(border) // 2]


def compute_contrast(image: Pixels, background: Pixels) -> Pixels:
    """Return max(|gray level - background| - NOISE_LEVEL, 0) for each pixel."""
    if background.size == 3:
        image = to_grayscale(image)
        background = to_grayscale(background.reshape(1, 1, 3))
    level = background.item()
    return np.asarray(cv2.LUT(image, _CONTRAST_TABLE[255 - level : 511 - level]))


def resize_longest_side(image: Pixels, length: float) -> Pixels:
    """Resize `image` so that its longer side is `length` pixels. The result is H x W x C."""
    scale = length / max(image.shape[:2])
    height, width = (max(1, round(side * scale)) for side in image.shape[:2])
    resized = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
    return np.asarray(resized, np.uint8).reshape(height, width, -1)


def pad_to_square(image: Pixels, size: int) -> FramedImage:
    """Centre `image` (H x W x C), resized but not rotated, in a square of `size` pixels."""
    resized = resize_longest_side(image, size)
    height, width = resized.shape[:2]
    top, left = (size - height) // 2, (size - width) // 2
    margins = top, size - height - top, left, size - width - left
    padded = cv2.copyMakeBorder(resized, *margins, cv2.BORDER_CONSTANT, value=estimate_background(resized).tolist())
    return FramedImage(np.asarray(padded, np.uint8).reshape(size, size, -1), max(image.shape[:2]))


def align_to_diagonal(image: Pixels, size: int) -> FramedImage:
    """Rotate and scale the object in `image` (H x W x C) so that its major axis fills the diagonal of the square.

    This is framing 1, which is kept for the models that were trained with it. `normalize_pose` is framing 2.
    """
    original_length = max(image.shape[:2])
    if original_length > OVERSAMPLING * size:
        image = resize_longest_side(image, OVERSAMPLING * size)
    height, width = image.shape[:2]
    background = estimate_background(image)
    contrast = compute_contrast(image, background)
    moments = cv2.moments(contrast)
    angle = math.atan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"]) / 2 - math.pi / 4
    rotation = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])

    threshold = max(MIN_FOREGROUND_CONTRAST, FOREGROUND_CONTRAST_FRACTION * int(contrast.max()))
    points = cv2.findNonZero((contrast > threshold).view(np.uint8))
    if points is None:
        points = np.array([[0, 0], [width - 1, 0], [0, height - 1], [width - 1, height - 1]])
    rotated_points = rotation @ points.reshape(-1, 2).T.astype(float)
    low, high = rotated_points.min(1), rotated_points.max(1)
    # Limiting the zoom keeps low-contrast parts in view, which `threshold` may have excluded.
    max_scale = math.sqrt(2) * size / max(height, width)
    scale = min((1 - MARGIN_FRACTION) * size / ((high - low).max() + 1), max_scale)
    transform = np.column_stack([scale * rotation, (size - 1 - scale * (low + high)) / 2])
    warped = cv2.warpAffine(image, transform, (size, size), borderValue=background.tolist())
    extent = size / scale * original_length / max(height, width)
    return FramedImage(np.asarray(warped, np.uint8).reshape(size, size, -1), extent)
