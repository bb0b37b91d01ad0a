"""Detection of full camera frames and collages, which must not be classified as the crop of one object."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from planktosift.imaging.decoding import Pixels
from planktosift.imaging.framing import resize_longest_side, to_grayscale

# Sides are in pixels.
MIN_TILE_COUNT = 4
MIN_TILE_SIDE = 12
MIN_FRAME_SHORT_SIDE = 480
MIN_FRAME_LONG_SIDE = 600
MIN_SENSOR_LONG_SIDE = 800
SENSOR_ASPECT_RATIOS = (5 / 4, 4 / 3, 3 / 2, 16 / 10, 16 / 9)
MAX_ANALYSIS_SIDE = 1024
MERGE_KERNEL_SIDE = 21
# In a crop, the object spans more than this fraction of the image. The larger fraction applies to an image of a
# repeated size with at least MIN_MULTI_OBJECT_COUNT components.
MIN_OBJECT_SPAN = 0.25
MIN_OBJECT_SPAN_AMONG_MANY = 0.5
MIN_MULTI_OBJECT_COUNT = 8
# A crowded frame has at least this many components, in all cells of a GRID_SIDE x GRID_SIDE grid or all but one.
MIN_CROWDED_OBJECT_COUNT = 40
GRID_SIDE = 4


class _Components(NamedTuple):
    spans: NDArray[Any]
    """N x 2: width and height, as fractions of the image's."""
    centres: NDArray[Any]
    """N x 2: x and y, as fractions of the image's width and height."""
    areas: NDArray[Any]


def is_collage(image: Pixels) -> bool:
    """Return whether `image` consists of rows of textured rectangles on a uniform background."""
    gray = to_grayscale(image)
    background = int(gray[-1, -1])
    _, _, boxes, _ = cv2.connectedComponentsWithStats((gray != background).view(np.uint8), connectivity=4)
    _, tops, widths, heights, areas = boxes[1:].T
    tiles = np.flatnonzero((np.minimum(widths, heights) >= MIN_TILE_SIDE) & (areas >= 0.97 * widths * heights))
    if len(tiles) < MIN_TILE_COUNT or areas[tiles].sum() < max(0.8 * areas.sum(), 0.1 * gray.size):
        return False
    is_textured = [
        np.ptp(gray[top : top + height, left : left + width]) > 20 for left, top, width, height, _ in boxes[1:][tiles]
    ]
    has_shared_row = len(set(tops[tiles])) < len(tiles)
    return has_shared_row and bool(np.mean(is_textured) > 0.5)


def is_full_frame(image: Pixels, is_repeated_size: bool) -> bool:
    """Return whether `image` is large, mostly background, and either of a sensor's shape or `is_repeated_size`.

    `is_repeated_size` says that other images of the source have the same dimensions.
    """
    short_side, long_side = sorted(image.shape[:2])
    has_sensor_shape = (
        long_side >= MIN_SENSOR_LONG_SIDE
        and short_side % 8 == 0
        and any(abs(long_side / short_side - ratio) < 0.005 for ratio in SENSOR_ASPECT_RATIOS)
    )
    if short_side < MIN_FRAME_SHORT_SIDE or long_side < MIN_FRAME_LONG_SIDE:
        return False
    if not (is_repeated_size or has_sensor_shape):
        return False
    smoothed = cv2.blur(resize_longest_side(to_grayscale(image), min(long_side, MAX_ANALYSIS_SIDE)), (3, 3))
    # Illumination is uneven, so the background is a local median.
    thumbnail = cv2.resize(smoothed, (64, 64), interpolation=cv2.INTER_AREA)
    background = cv2.resize(cv2.medianBlur(thumbnail, 31), smoothed.shape[::-1])
    contrast = cv2.absdiff(smoothed, background)
    foreground = (contrast > max(12, 0.08 * contrast.max())).view(np.uint8)

    spans, centres, _ = _find_components(foreground, 3)
    if len(spans) >= MIN_CROWDED_OBJECT_COUNT and spans.max() < MIN_OBJECT_SPAN:
        occupied_cells = {tuple(cell) for cell in (centres * GRID_SIDE).astype(int).tolist()}
        if len(occupied_cells) >= GRID_SIDE**2 - 1:
            return True
    # The larger kernel merges the disconnected bright parts of one transparent animal.
    spans, centres, areas = _find_components(foreground, MERGE_KERNEL_SIDE)
    has_many_objects = is_repeated_size and len(spans) >= MIN_MULTI_OBJECT_COUNT
    if not len(spans) or spans.max() > (MIN_OBJECT_SPAN_AMONG_MANY if has_many_objects else MIN_OBJECT_SPAN):
        return False
    is_padded_crop = np.abs(centres[areas.argmax()] - 0.5).max() < 0.15 and areas.max() > areas.sum() / 2
    return not is_padded_crop


def _find_components(foreground: Pixels, kernel_side: int) -> _Components:
    """Find the connected components of `foreground` after dilation by a square of `kernel_side` pixels."""
    dilated = cv2.dilate(foreground, np.ones((kernel_side, kernel_side), np.uint8))
    _, _, boxes, centres = cv2.connectedComponentsWithStats(dilated)
    image_size = foreground.shape[::-1]
    return _Components((boxes[1:, 2:4] - kernel_side + 1) / image_size, centres[1:] / image_size, boxes[1:, 4])
