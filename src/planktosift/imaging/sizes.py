"""Size and biovolume of the object in a bright-field or dark-field crop.

Biovolume follows Moberg and Sosik 2012 (Limnology and Oceanography: Methods 10, 278): a compact contour is a solid of
revolution, and any other gets circular cross-sections from its distance map.
"""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from planktosift.imaging.decoding import Pixels
from planktosift.imaging.footer import remove_footer
from planktosift.imaging.framing import get_border_pixels, to_grayscale

# The contour lies at half the maximum contrast, a level that blur does not move. The maximum is over the crop or, for a
# low-contrast part with a sharp edge, over LOCAL_MAXIMUM_KERNEL.
LOCAL_MAXIMUM_KERNEL = np.ones((7, 7), np.uint8)
MIN_CONTRAST = 6
# An edge is sharp if its morphological gradient exceeds both this many gray levels and this fraction of the maximum
# contrast.
MIN_EDGE_GRADIENT = 18
MIN_EDGE_GRADIENT_FRACTION = 0.3
GRADIENT_KERNEL = np.ones((3, 3), np.uint8)
# A transparent cell appears only as disconnected edges, which are dilated until they connect, filled, and eroded. The
# erosion removes two pixels more, the distance by which a sharp edge extends beyond the contour.
DILATION_KERNEL = np.ones((7, 7), np.uint8)
EROSION_KERNEL = np.ones((11, 11), np.uint8)
EXTERIOR_VALUE = 1
# A component with at most this fraction of the largest one's area is dirt or noise.
MIN_COMPONENT_AREA_FRACTION = 0.05
# A contour is compact if the area of its convex hull is at most this multiple of its own.
MAX_COMPACT_HULL_RATIO = 1.2
# Volume of a solid of revolution = REVOLUTION_FACTOR * projected area * standard deviation along the minor axis. The
# exact factor is 2.72 for a cylinder and 2.67 for a spheroid.
REVOLUTION_FACTOR = 2.69

# The output columns for `Sizes.to_micrometres`, in the order of its fields.
SIZE_COLUMNS = ("area_um2", "diameter_um", "length_um", "width_um", "biovolume_um3")


class Sizes(NamedTuple):
    """Measurements in pixels, which are all zero for a crop without foreground."""

    area: float
    diameter: float
    """The diameter of a circle of equal area."""
    length: float
    width: float
    biovolume: float

    def to_micrometres(self, pixel_um: float) -> Sizes:
        return Sizes(
            area=self.area * pixel_um**2,
            diameter=self.diameter * pixel_um,
            length=self.length * pixel_um,
            width=self.width * pixel_um,
            biovolume=self.biovolume * pixel_um**3,
        )


ZERO_SIZES = Sizes(0.0, 0.0, 0.0, 0.0, 0.0)


def measure_sizes(crop: Pixels) -> Sizes:
    gray = remove_footer(to_grayscale(crop))
    return measure_grayscale_sizes(gray, get_border_pixels(gray))


def measure_grayscale_sizes(gray: Pixels, border: Pixels) -> Sizes:
    """Measure `gray`, a crop without its footer. `border` is `get_border_pixels(gray)`.

    Area and biovolume are sums over the components. Length and width are those of the largest component.
    """
    # OpenCV would interpret an array of up to 4 values as a scalar.
    if gray.size <= 4:
        return ZERO_SIZES
    contours, _ = cv2.findContours(_segment_foreground(gray, border), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return ZERO_SIZES
    if len(contours) == 1:
        return _measure_contour(contours[0])
    areas = [cv2.contourArea(contour) if len(contour) > 2 else 0 for contour in contours]
    largest_index = areas.index(max(areas))
    min_area = MIN_COMPONENT_AREA_FRACTION * areas[largest_index]
    largest = _measure_contour(contours[largest_index])
    components = [largest] + [
        _measure_contour(contour)
        for index, contour in enumerate(contours)
        if areas[index] > min_area and index != largest_index
    ]
    area = sum(component.area for component in components)
    biovolume = sum(component.biovolume for component in components)
    return Sizes(area, math.sqrt(4 * area / math.pi), largest.length, largest.width, biovolume)


def _segment_foreground(gray: Pixels, border: Pixels) -> NDArray[Any]:
    lower_quartile, background, upper_quartile = (border.item(len(border) * quartile // 4) for quartile in (1, 2, 3))
    # An object that touches the border widens only one side of the border's distribution.
    noise = 2 * min(background - lower_quartile, upper_quartile - background)
    contrast = cv2.absdiff(gray, (background,))  # type: ignore[call-overload]
    max_contrast = cv2.norm(contrast, cv2.NORM_INF)
    # Noise raises `max_contrast` above the object's true contrast.
    high_contrast = _binarize(contrast, max(MIN_CONTRAST, max_contrast / 2 - noise / 2))
    gradient = cv2.morphologyEx(gray, cv2.MORPH_GRADIENT, GRADIENT_KERNEL)
    edges = _binarize(gradient, max(MIN_EDGE_GRADIENT, MIN_EDGE_GRADIENT_FRACTION * max_contrast, 5 * noise))
    half_local_maximum = np.right_shift(cv2.dilate(contrast, LOCAL_MAXIMUM_KERNEL), 1)
    foreground: NDArray[Any] = cv2.compare(contrast, half_local_maximum, cv2.CMP_GT)
    foreground &= edges
    foreground |= high_contrast

    edges |= high_contrast
    dilated = cv2.copyMakeBorder(cv2.dilate(edges, DILATION_KERNEL), 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=(0,))
    cv2.floodFill(dilated, None, (0, 0), (EXTERIOR_VALUE,))
    foreground |= cv2.erode((dilated != EXTERIOR_VALUE).view(np.uint8), EROSION_KERNEL)[1:-1, 1:-1]
    return foreground


def _binarize(image: NDArray[Any], threshold: float) -> NDArray[Any]:
    return cv2.threshold(image, threshold, 255, cv2.THRESH_BINARY)[1]


def _measure_contour(contour: NDArray[Any]) -> Sizes:
    """Measure the region inside `contour`, including holes. Length and width are along its principal axes."""
    left, top, box_width, box_height = cv2.boundingRect(contour)
    mask = np.zeros((box_height + 2, box_width + 2), np.uint8)
    cv2.fillPoly(mask, [contour], (1,), offset=(1 - left, 1 - top))
    moments = cv2.moments(mask)
    area = moments["m00"]
    mu20, mu11, mu02 = moments["mu20"], moments["mu11"], moments["mu02"]
    angle = math.atan2(2 * mu11, mu20 - mu02) / 2
    cos, sin = math.cos(angle), math.sin(angle)

    hull = cv2.convexHull(contour)
    hull_area = cv2.contourArea(hull)
    # The hull connects pixel centres. The area outside it gives the distance from those centres to the true edge.
    margin = min(max(2 * (area - hull_area) / (cv2.arcLength(hull, True) + 2), 0), 1)
    vertices = hull.reshape(-1, 2).tolist()
    major = [x * cos + y * sin for x, y in vertices]
    minor = [y * cos - x * sin for x, y in vertices]
    width, length = sorted([max(major) - min(major) + margin, max(minor) - min(minor) + margin])

    if hull_area <= MAX_COMPACT_HULL_RATIO * area:
        minor_variance = (mu20 + mu02 - math.hypot(mu20 - mu02, 2 * mu11)) / (2 * area)
        biovolume = REVOLUTION_FACTOR * area * math.sqrt(max(minor_variance, 1 / 12))
    else:
        # Across a strip of width w, the distances to the edge sum to w²/4: a cylinder's cross-section divided by π.
        distances = cv2.distanceTransform(mask, cv2.DIST_L2, cv2.DIST_MASK_5)
        biovolume = math.pi * (cv2.sumElems(distances)[0] - 0.4 * area)
    return Sizes(area, math.sqrt(4 * area / math.pi), length, width, biovolume)
