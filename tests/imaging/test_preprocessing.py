import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from planktosift.imaging.preprocessing import Preprocessing


def test_padding_keeps_aspect_ratio_and_background():
    crop = np.full((20, 80, 3), (10, 120, 200), np.uint8)
    crop[4:16, :60] = 255
    expected = np.full((40, 40, 3), (10, 120, 200), np.uint8)
    expected[17:23, :30] = 255
    assert np.array_equal(Preprocessing(40, 3, align=False)(crop), expected)


@given(st.integers(1, 900), st.integers(1, 900), st.sampled_from([1, 3]), st.booleans())
def test_any_crop_size(height, width, channels, align):
    input_image = Preprocessing(32, channels, align)(np.full((height, width), 77, np.uint8))
    assert np.array_equal(input_image, np.full((32, 32, channels), 77))


@pytest.mark.parametrize(("background", "foreground"), [((200, 190, 180), (40, 40, 40)), ((0, 0, 9), (250, 200, 90))])
@given(angle=st.floats(0, 180), zoom=st.sampled_from([1, 6]))
def test_alignment_puts_whole_object_on_diagonal(background, foreground, angle, zoom):
    crop = np.full((100 * zoom, 110 * zoom, 3), background, np.uint8)
    cv2.ellipse(crop, (52 * zoom, 50 * zoom), (45 * zoom, 15 * zoom), angle, 0, 360, foreground, -1)
    input_image = Preprocessing(96, 3, align=True)(crop)
    assert (input_image[[0, -1]] == background).all()
    assert (input_image[:, [0, -1]] == background).all()
    points = np.argwhere(np.abs(input_image[..., 0].astype(int) - background[0]) > 80)
    variances, axes = np.linalg.eigh(np.cov(points.T))
    assert np.sqrt(variances[1] / variances[0]) == pytest.approx(3, rel=0.06)
    assert axes[0, 1] / axes[1, 1] == pytest.approx(1, abs=0.05)
    assert 4 * np.sqrt(variances[1]) > 96


def test_stored_keys_round_trip():
    stored = {"size": 64, "channels": 3, "align": False, "bits": 12, "framing": 2, "revision": 1}
    assert list(Preprocessing.from_dict(stored).to_dict().items()) == list(stored.items())


def test_stored_defaults_are_optional():
    stored = {"size": 64, "channels": 1, "align": True}
    preprocessing = Preprocessing.from_dict(stored)
    assert preprocessing.to_dict() == stored | {"bits": None, "framing": 1, "revision": 2}
    assert preprocessing.to_dict(omit_defaults=True) == stored
