from functools import partial

import numpy as np
import pytest
from helpers import draw_image
from skimage.util import random_noise

from planktosift.config.training import OutlierConfig
from planktosift.imaging.preprocessing import Preprocessing
from planktosift.training.outliers.chimeras import blend_images, warp_image
from planktosift.training.outliers.generator import generate_outliers
from planktosift.training.outliers.noise import NOISE_FUNCTIONS

INTENSITIES = np.random.default_rng(0).integers(60, 200, (400, 400)) / 255
SKIMAGE_OPTIONS = {
    "gaussian": {"mode": "gaussian"},
    "local_variance": {"mode": "localvar", "local_vars": 0.02 * INTENSITIES},
    "poisson": {"mode": "poisson"},
    "salt": {"mode": "salt"},
    "pepper": {"mode": "pepper"},
    "salt_and_pepper": {"mode": "s&p"},
    "speckle": {"mode": "speckle"},
}


def stack_outliers(images, kind="rfnb", *, count=60, seed=0, rows=None, align=False, chimeras=0):
    rows = np.arange(len(images)) if rows is None else rows
    config = OutlierConfig(kind=kind, count=count, chimeras=chimeras)
    return np.stack([outlier for _, outlier in generate_outliers(images, rows, config, align, seed)])


@pytest.mark.parametrize("mode", SKIMAGE_OPTIONS)
def test_noise_matches_skimage(mode):
    actual = NOISE_FUNCTIONS[mode](INTENSITIES, np.random.default_rng(1)).clip(0, 1) - INTENSITIES
    expected = random_noise(INTENSITIES, rng=2, **SKIMAGE_OPTIONS[mode]) - INTENSITIES
    for mask in (INTENSITIES < 0.5, INTENSITIES >= 0.5):
        assert actual[mask].mean() == pytest.approx(expected[mask].mean(), abs=0.003)
        assert actual[mask].std() == pytest.approx(expected[mask].std(), rel=0.04)


@pytest.mark.parametrize("channels", [1, 3])
def test_outliers_are_seeded_and_unique(channels):
    images = np.stack([Preprocessing(48, channels, align=True)(draw_image(seed)) for seed in range(60)])
    generate = partial(stack_outliers, images, align=True, chimeras=0.5)
    outliers = generate()
    assert outliers.shape == (60, 48, 48, channels)
    assert np.array_equal(outliers, generate())
    assert not np.array_equal(outliers, generate(seed=1))
    assert len(np.unique(outliers, axis=0)) == 60


def test_one_noise_mode_per_image(monkeypatch):
    applied_modes = []
    for mode in SKIMAGE_OPTIONS:
        monkeypatch.setitem(NOISE_FUNCTIONS, mode, lambda image, rng, mode=mode: applied_modes.append(mode) or image)
    stack_outliers(np.zeros((1, 16, 16, 1), np.uint8), count=100)
    assert len(applied_modes) == 100
    assert set(applied_modes) == set(SKIMAGE_OPTIONS)


def test_outliers_use_only_source_row_colours():
    images = np.stack([np.full((32, 32, 3), colour, np.uint8) for colour in ((9, 99, 199), (200, 50, 0), (1, 1, 1))])
    outliers = stack_outliers(images, "rfb", rows=np.array([0, 1]))
    assert np.unique(outliers.reshape(-1, 3), axis=0).tolist() == [[9, 99, 199], [200, 50, 0]]


@pytest.mark.parametrize(("kind", "expected"), [("rfnb", pytest.approx(0.8, abs=0.07)), ("rfn", 0)])
def test_blur_probability(monkeypatch, kind, expected):
    for mode in SKIMAGE_OPTIONS:
        monkeypatch.setitem(NOISE_FUNCTIONS, mode, lambda image, rng: image)
    line = np.zeros((1, 192, 192, 1), np.uint8)
    line[0, 95:97, 40:150] = 255
    is_blurred = stack_outliers(line, kind, count=300).max((1, 2, 3)) < 250
    assert is_blurred.mean() == expected


def test_outliers_stay_aligned():
    spindle = Preprocessing(64, 1, align=True)(draw_image(0, "straight_spindle"))
    for outlier in stack_outliers(spindle[None], "rfb", align=True):
        foreground_coordinates = np.argwhere(outlier[..., 0] < outlier[0, -1, 0] - 20)
        assert np.corrcoef(foreground_coordinates.T)[0, 1] > 0.8


def test_warp_preserves_value_range():
    image = Preprocessing(64, 3, align=True)(draw_image())
    warped = warp_image(image, image, np.random.default_rng(0))
    assert np.abs(warped.astype(int) - image).mean() > 5
    assert image.min() <= warped.min()
    assert warped.max() <= image.max()


def test_blend_is_arithmetic_mean():
    assert blend_images(np.uint8([250, 0]), np.uint8([200, 10]), None).tolist() == [225, 5]


@pytest.mark.parametrize(
    ("kind", "expected_values"), [("arithmetic", {16, 58, 100}), ("geometric", {16, 40, 100}), ("real", {16, 100})]
)
def test_baseline_outlier_kinds(kind, expected_values):
    images = np.stack([np.full((8, 8, 1), value, np.uint8) for value in (16, 100)])
    assert set(np.unique(stack_outliers(images, kind, count=40))) == expected_values
