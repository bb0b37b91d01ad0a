"""The digest of a crop, and the image statistics that reveal instrument drift."""

from typing import NamedTuple

import cv2

from planktosift.imaging.decoding import Pixels
from planktosift.imaging.digests import compute_image_digest
from planktosift.imaging.footer import remove_footer
from planktosift.imaging.framing import get_border_pixels, to_grayscale
from planktosift.imaging.sizes import Sizes, measure_grayscale_sizes

# Column names in stored tables, and the order of the last axis of `Reference.statistic_ranges`.
IMAGE_STATISTICS = ("brightness", "contrast", "sharpness")


class ImageStatistics(NamedTuple):
    """Measurements of a crop at its original resolution. Only `digest` includes the footer."""

    digest: str
    brightness: float
    """The gray level of the background."""
    contrast: float
    """The maximum gray level minus the minimum."""
    sharpness: float
    """The maximum absolute Laplacian, divided by `contrast`."""


def compute_image_statistics(crop: Pixels) -> ImageStatistics:
    gray = to_grayscale(crop)
    body = remove_footer(gray)
    return _compute_statistics(gray, body, get_border_pixels(body))


def compute_statistics_and_sizes(crop: Pixels) -> tuple[ImageStatistics, Sizes]:
    """Return the results of `compute_image_statistics` and `measure_sizes`, computing their shared steps once."""
    gray = to_grayscale(crop)
    body = remove_footer(gray)
    border = get_border_pixels(body)
    return _compute_statistics(gray, body, border), measure_grayscale_sizes(body, border)


def _compute_statistics(gray: Pixels, body: Pixels, border: Pixels) -> ImageStatistics:
    min_level, max_level, *_ = cv2.minMaxLoc(body)
    contrast = max_level - min_level
    max_laplacian = cv2.norm(cv2.Laplacian(body, cv2.CV_16S), cv2.NORM_INF)
    return ImageStatistics(
        digest=compute_image_digest(gray),
        brightness=float(border[len(border) // 2]),
        contrast=contrast,
        sharpness=max_laplacian / max(contrast, 1),
    )
