"""Framing of an object in a canonical pose, independent of its orientation in the crop.

The network then need not learn each taxon at every angle, and an elongated object gets up to 1.4 times the resolution.
"""

import math

import cv2
import numpy as np

from planktosift.imaging.decoding import Pixels
from planktosift.imaging.framing import (
    FOREGROUND_CONTRAST_FRACTION,
    MARGIN_FRACTION,
    MIN_FOREGROUND_CONTRAST,
    FramedImage,
    compute_contrast,
    estimate_background,
)

# The object is located in the first pyramid level whose longer side is at most this multiple of the output size.
MAX_SEARCH_SCALE = 1.5
# Limiting the zoom keeps low-contrast parts in view, which the threshold may have excluded. The crop's longer side is
# scaled to at most MAX_ZOOM times the output size, or MAX_NATIVE_ZOOM times if that needs no upsampling.
MAX_ZOOM = math.sqrt(2)
MAX_NATIVE_ZOOM = 2.5
# Rotation interpolates, and would alias below this scale.
MIN_WARP_SCALE = 0.55
# The bounding box is computed in fixed point, with this many units per pixel.
SUBPIXELS = 16


def normalize_pose(image: Pixels, size: int) -> FramedImage:
    """Fit the object in `image` into a square of `size` pixels, with its major axis on the diagonal.

    Of the four such poses, the third moments select the one that tapers to the lower right and bends to the lower left.
    A mirrored or rotated crop therefore gives the same result.
    """
    pyramid = [image]
    while max(pyramid[-1].shape[:2]) > MAX_SEARCH_SCALE * size:
        pyramid.append(_halve_resolution(pyramid[-1]))
    coarsest = pyramid[-1]
    height, width = coarsest.shape[:2]
    background = estimate_background(coarsest)
    contrast = compute_contrast(coarsest, background)
    orientation = _compute_orientation(cv2.moments(contrast))

    threshold = max(MIN_FOREGROUND_CONTRAST, FOREGROUND_CONTRAST_FRACTION * cv2.norm(contrast, cv2.NORM_INF))
    points = cv2.findNonZero(cv2.threshold(contrast, threshold, 1, cv2.THRESH_BINARY)[1])
    if points is None:
        points = np.array([[0, 0], [width - 1, 0], [0, height - 1], [width - 1, height - 1]], np.int32)
    # Rotating about the crop's centre makes the rounding equal in every pose.
    centred_transform = np.array(
        [[SUBPIXELS * x, SUBPIXELS * y, -SUBPIXELS * (x * (width - 1) + y * (height - 1)) / 2] for x, y in orientation]
    )
    left, top, box_width, box_height = cv2.boundingRect(cv2.transform(points.reshape(-1, 1, 2), centred_transform))
    box_centre = (left + (box_width - 1) / 2) / SUBPIXELS, (top + (box_height - 1) / 2) / SUBPIXELS

    length = max(height, width)
    downscale_factor = max(image.shape[:2]) / length
    max_scale = max(MAX_ZOOM * size / length, min(downscale_factor, MAX_NATIVE_ZOOM * size / length))
    scale = min((1 - MARGIN_FRACTION) * size / ((max(box_width, box_height) - 1) / SUBPIXELS + 1), max_scale)
    source = next((level for level in pyramid if scale * length >= MIN_WARP_SCALE * max(level.shape[:2])), coarsest)
    source_height, source_width = source.shape[:2]
    transform = []
    for (x, y), centre in zip(orientation, box_centre, strict=True):
        x, y = x * scale * width / source_width, y * scale * height / source_height
        transform.append([x, y, (size - 1 - x * (source_width - 1) - y * (source_height - 1)) / 2 - scale * centre])
    warped = cv2.warpAffine(source, np.array(transform), (size, size), borderValue=background.tolist())
    return FramedImage(np.asarray(warped, np.uint8).reshape(size, size, -1), size / scale * downscale_factor)


def _halve_resolution(image: Pixels) -> Pixels:
    height, width = image.shape[:2]
    return np.asarray(cv2.resize(image, ((width + 1) // 2, (height + 1) // 2)), np.uint8)


def _compute_orientation(moments: dict[str, float]) -> list[list[float]]:
    """Return the orthogonal 2 x 2 matrix, possibly a reflection, that maps the object to the canonical pose."""
    angle = math.atan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"]) / 2
    cos, sin = math.cos(angle), math.sin(angle)
    skew_x = moments["mu30"] + moments["mu12"]
    skew_y = moments["mu03"] + moments["mu21"]
    major = math.copysign(math.sqrt(0.5), cos * skew_x + sin * skew_y)
    minor = math.copysign(math.sqrt(0.5), cos * skew_y - sin * skew_x)
    return [
        [major * cos + minor * sin, major * sin - minor * cos],
        [major * cos - minor * sin, major * sin + minor * cos],
    ]
