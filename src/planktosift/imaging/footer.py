"""Removal of the scale-bar footers that ZooScan and EcoTaxa print under vignettes, which a network would learn."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from planktosift.imaging.decoding import Pixels
from planktosift.imaging.framing import to_grayscale

# Lengths are in pixels.
STANDARD_FOOTER_HEIGHT = 31
MIN_BAR_LENGTH = 8
MAX_BAR_THICKNESS = 5
MAX_TEXT_GAP = 8
MAX_TEXT_HEIGHT = 32
# Contrast is the distance from the footer's background, scaled so that the ink is 255. Blank pixels include JPEG
# ringing.
MAX_BLANK_CONTRAST = 56
MIN_BAR_CONTRAST = 190
# In gray levels: the variation within a uniform background, and its distance from pure black or white.
BACKGROUND_TOLERANCE = 12
# In gray levels: the contrast of ink that is neither black on white nor white on black.
MIN_INK_CONTRAST = 40


def remove_footer(crop: Pixels, any_colour: bool = True) -> Pixels:
    """Return the rows of `crop` above its footer, or `crop` itself if it has none.

    A footer is detected by its bar: a horizontal line on a uniform background, with edges sharper than a lens produces.
    Detection is therefore independent of the source and of the footer's height, and never crops an image without a bar.
    If `any_colour` is false, only black on white and white on black are detected.
    """
    if len(crop) <= MIN_BAR_LENGTH:
        return crop
    corner_value = crop[-1, 0].flat[0]
    if _is_black_or_white(corner_value):
        gray = to_grayscale(crop)
        contrast = cv2.bitwise_not(gray) if corner_value > BACKGROUND_TOLERANCE else gray
        if (body := _crop_above_footer(crop, contrast, min_bar_row=0)) is not crop:
            return body
    if not any_colour:
        return crop
    bottom_rows = to_grayscale(crop[-STANDARD_FOOTER_HEIGHT:])
    if ink_contrast := _measure_ink_contrast(bottom_rows):
        distances = np.abs(np.arange(256) - int(bottom_rows[-1, 0]))
        lookup_table = (distances * 255 // ink_contrast).clip(max=255).astype(np.uint8)
        contrast = cv2.LUT(to_grayscale(crop), lookup_table)
        # A low-contrast line may be a tentacle, so it must be near the bottom edge and separate from the object.
        body = _crop_above_footer(crop, contrast, min_bar_row=len(crop) - STANDARD_FOOTER_HEIGHT // 2)
        if len(crop) - len(body) <= STANDARD_FOOTER_HEIGHT + MAX_TEXT_GAP:
            return body
    return crop


def may_have_footer(downscaled: Pixels, divisor: int) -> bool:
    """Return whether a thin horizontal line lies on a uniform background at the bottom of `downscaled`.

    The crop is at 1/`divisor` scale, at which `remove_footer` cannot detect a bar.
    """
    bottom_rows = to_grayscale(downscaled[-2 * STANDARD_FOOTER_HEIGHT // divisor :])
    background = int(bottom_rows[-1, 0])
    is_uniform = abs(background - int(bottom_rows[-1, -1])) <= BACKGROUND_TOLERANCE // 2
    is_black_or_white = _is_black_or_white(background)
    if not (is_uniform or is_black_or_white):
        return False
    contrast = cv2.absdiff(bottom_rows, np.full_like(bottom_rows, background))
    contrast = cv2.copyMakeBorder(contrast, 0, 1, 0, 0, cv2.BORDER_CONSTANT)
    top_hat = cv2.morphologyEx(contrast, cv2.MORPH_TOPHAT, np.ones((MAX_BAR_THICKNESS // divisor + 3, 1), np.uint8))
    # Downscaling divides the contrast of a one-pixel line by `divisor`. The factor 1.25 allows for compression.
    line_contrasts = 1.25 * divisor * cv2.erode(top_hat, np.ones((1, MIN_BAR_LENGTH // divisor), np.uint8)).max(1)
    lowest_contrasts = line_contrasts[-2 - STANDARD_FOOTER_HEIGHT // 2 // divisor :]
    return bool(
        (is_black_or_white and line_contrasts.max() >= MIN_BAR_CONTRAST)
        or (is_uniform and lowest_contrasts.max() >= MIN_INK_CONTRAST)
    )


def _is_black_or_white(value: int) -> bool:
    return not BACKGROUND_TOLERANCE < value < 255 - BACKGROUND_TOLERANCE


def _measure_ink_contrast(bottom_rows: Pixels) -> int:
    """Return the contrast of the lowest horizontal step edge, or 0 if there is none or the last row is not uniform."""
    last_row = bottom_rows[-1].tobytes()
    if (
        abs(last_row[0] - last_row[-1]) > BACKGROUND_TOLERANCE // 4
        or max(last_row) - min(last_row) > BACKGROUND_TOLERANCE
    ):
        return 0
    row_differences = cv2.absdiff(bottom_rows[:-1], bottom_rows[1:])
    steps = cv2.erode(row_differences, np.ones((1, MIN_BAR_LENGTH), np.uint8), borderValue=(0,))
    if cv2.norm(steps, cv2.NORM_INF) < MIN_INK_CONTRAST:
        return 0
    return next(step for step in reversed(steps.max(1).tolist()) if step >= MIN_INK_CONTRAST)


def _crop_above_footer(crop: Pixels, contrast: NDArray[Any], min_bar_row: int) -> Pixels:
    """Return the rows above the bar and its text, or `crop` itself if no bar starts at or below `min_bar_row`."""
    row_has_ink = contrast.max(1) > MAX_BLANK_CONTRAST
    if not row_has_ink.any():
        return crop
    ink_end = len(row_has_ink) - int(row_has_ink[::-1].argmax())
    top = _find_bar_top(contrast, max(ink_end - STANDARD_FOOTER_HEIGHT, 0), ink_end)
    if top is None or top < min_bar_row:
        return crop

    def find_run_start(row: int, has_ink: bool) -> int:
        while row > 0 and row_has_ink[row - 1] == has_ink:
            row -= 1
        return row

    top = find_run_start(top, has_ink=True)
    text_end = find_run_start(top, has_ink=False)
    text_start = find_run_start(text_end, has_ink=True)
    if text_start > 0 and top - text_end <= MAX_TEXT_GAP and text_end - text_start <= MAX_TEXT_HEIGHT:
        top = text_start
    # Blank rows above the ink belong to the footer, up to STANDARD_FOOTER_HEIGHT in total.
    top = min(top, max(find_run_start(top, has_ink=False), len(crop) - STANDARD_FOOTER_HEIGHT))
    return crop[:top] if top >= MIN_BAR_LENGTH else crop


def _find_bar_top(contrast: Pixels, start: int, end: int) -> int | None:
    """Return the first row of the lowest bar in `contrast[start:end]`."""
    padded = cv2.copyMakeBorder(contrast[start:end], 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=(0,))
    is_ink = padded >= MIN_BAR_CONTRAST
    is_blank = padded <= MAX_BLANK_CONTRAST
    # Fast path: most images have no run of ink directly above blank pixels.
    edges = (is_ink[:-1] & is_blank[1:]).view(np.uint8)
    if not cv2.erode(edges, np.ones((1, MIN_BAR_LENGTH), np.uint8), borderValue=(0,)).any():
        return None
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(is_ink.view(np.uint8), connectivity=4)
    for label, (left, top, width, height, _) in reversed(list(enumerate(boxes.tolist()))[1:]):
        mask = labels[top : top + height, left : left + width] == label
        solid_rows = np.flatnonzero(mask.all(1))
        if width < MIN_BAR_LENGTH or not 0 < len(solid_rows) <= MAX_BAR_THICKNESS or start + top == 1:
            continue
        inner_columns = np.s_[left + 2 : left + width - 2]
        is_isolated = is_blank[[top + solid_rows[0] - 1, top + solid_rows[-1] + 1], inner_columns].all()
        # A bar has ticks at both ends or at neither. With one tick it is ZooScan's corner mark around an object.
        is_symmetric = np.array_equal(mask[:, 0], mask[:, -1])
        if is_isolated and is_symmetric and height <= 3 * MAX_BAR_THICKNESS:
            return int(start + top - 1)
    return None
