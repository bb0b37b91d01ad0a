import cv2
import numpy as np
import pytest
from helpers import draw_image
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from instruments import add_footer, render_solid

from planktosift.imaging.image_statistics import compute_image_statistics, compute_statistics_and_sizes
from planktosift.imaging.sizes import Sizes, measure_sizes
from planktosift.statistics.carbon import compute_carbon_pg

SOLIDS = [("spheroid", 20, 20), ("spheroid", 60, 60), ("spheroid", 90, 16), ("rod", 80, 12), ("capsule", 100, 14)]


@pytest.mark.parametrize(("background", "foreground"), [(200, 60), (10, 180)])
@pytest.mark.parametrize(("solid", "length", "width"), SOLIDS)
def test_solids_within_five_percent(solid, length, width, background, foreground):
    for angle in (0, 0.3, np.pi / 4, 1.2):
        image, area, volume = render_solid(solid, length, width, angle, background, foreground)
        assert measure_sizes(image) == pytest.approx((area, np.sqrt(4 * area / np.pi), length, width, volume), rel=0.05)


def test_curved_filament_biovolume():
    y, x = np.mgrid[:140, :140] - 70.3
    arc = (abs(np.hypot(x, y) - 50) < 6) & (y < 0)
    image = np.where(arc, 60, 200).astype(np.uint8)
    assert measure_sizes(image).biovolume == pytest.approx(np.pi * 36 * np.pi * 50, rel=0.08)


def test_transparent_cell_filled_and_dirt_ignored():
    image = np.full((90, 90), 200, np.uint8)
    cv2.circle(image, (45, 45), 20, 90, 2)
    image[5:7, 5:7] = 40
    assert measure_sizes(image).diameter == pytest.approx(43, rel=0.03)


def test_sizes_ignore_footer_and_colour():
    image = render_solid("spheroid", 60, 30, field=255, noise=0)[0]
    assert measure_sizes(np.dstack([add_footer(image)] * 3)) == measure_sizes(image)


def test_blank_crop_has_zero_sizes():
    assert measure_sizes(np.full((40, 40), 200, np.uint8)) == (0, 0, 0, 0, 0)


@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=20), elements=st.sampled_from([0, 90, 255])))
def test_sizes_bounded_by_crop(image):
    sizes = measure_sizes(image)
    assert 0 <= sizes.area <= image.size
    assert 0 <= sizes.width <= sizes.length <= np.hypot(*image.shape) + 1
    assert (sizes.biovolume > 0) == (sizes.area > 0)


def test_combined_measurement_matches_separate():
    image = draw_image()
    assert compute_statistics_and_sizes(image) == (compute_image_statistics(image), measure_sizes(image))


def test_conversion_to_micrometres():
    assert Sizes(100, 10, 20, 5, 1000).to_micrometres(2) == (400, 20, 40, 10, 8000)


def test_carbon_matches_published_fits():
    """The fits are log C = -0.541 + 0.811 log V for diatoms, and -0.665 + 0.939 log V for other protists."""
    assert compute_carbon_pg("diatom", [1000, 0]) == pytest.approx([10 ** (-0.541 + 3 * 0.811), 0], rel=0.002)
    assert compute_carbon_pg("protist", 1000) == pytest.approx(10 ** (-0.665 + 3 * 0.939), rel=0.002)
