import cv2
import numpy as np
import pytest
from helpers import draw_image, encode_image
from instruments import add_footer

from planktosift.imaging.decoding import decode_image
from planktosift.imaging.preprocessing import Preprocessing
from planktosift.inference.inputs import prepare_input

PREPROCESSING = Preprocessing(48, 1, align=True, framing=2)


def compute_mean_difference(first, second):
    return np.abs(first.astype(int) - second).mean()


def draw_resized_image(width, seed=0):
    return cv2.resize(np.pad(draw_image(seed), 8, "edge"), (width, width - 37), interpolation=cv2.INTER_CUBIC)


def test_pose_invariant_to_mirroring_and_rotation():
    """Downscaling rounds rows and columns differently, which can move a large crop's edge by one pixel."""
    crops = [draw_resized_image(width, seed) for width in (70, 87, 134, 370) for seed in range(10)]
    transforms = np.flipud, np.fliplr, np.transpose, np.rot90, np.flip
    differences = np.array(
        [
            [
                compute_mean_difference(PREPROCESSING(transform(crop).copy()), PREPROCESSING(crop))
                for transform in transforms
            ]
            for crop in crops
        ]
    )
    assert differences[:10].max() < 0.01
    assert (differences < 0.5).mean() > 0.9


@pytest.mark.parametrize("shape", [(1, 1), (1, 700), (700, 2), (5, 5, 3)])
def test_blank_or_thin_crop(shape):
    assert (PREPROCESSING(np.full(shape, 77, np.uint8)) == 77).all()


@pytest.mark.parametrize("width", [260, 500, 1003])
@pytest.mark.parametrize("channels", [1, 3])
class TestDownscaledDecoding:
    @pytest.fixture
    def jpeg(self, width):
        return encode_image(np.dstack([draw_resized_image(width)] * 3), "JPEG")

    def test_approximates_full_decoding(self, jpeg, channels):
        preprocessing = Preprocessing(48, channels, align=True, framing=2)
        assert compute_mean_difference(preprocessing.preprocess_downscaled(jpeg), preprocessing(decode_image(jpeg))) < 2

    def test_independent_of_measurements(self, jpeg, channels):
        preprocessing = Preprocessing(48, channels, align=True, framing=2)
        prepared = prepare_input(jpeg, preprocessing, with_statistics=True, with_sizes=True)
        assert np.array_equal(prepared.input_image, preprocessing.preprocess_downscaled(jpeg))

    def test_skipped_for_framing_1(self, jpeg, channels):
        assert Preprocessing(48, channels, align=True).preprocess_downscaled(jpeg) is None

    def test_skipped_for_truncated_file(self, jpeg, channels):
        assert Preprocessing(48, channels, align=True, framing=2).preprocess_downscaled(jpeg[: len(jpeg) // 2]) is None


@pytest.mark.parametrize("width", [260, 261, 502, 503, 1003, 1006])
@pytest.mark.parametrize(("background", "ink"), [(255, 0), (0, 255), (255, 170), (128, 255), (40, 160)])
@pytest.mark.parametrize("style", [{}, {"ticks": True, "text": False}, {"text": False}])
def test_footer_prevents_downscaled_decoding(width, background, ink, style):
    image = add_footer(draw_resized_image(width), field=background, ink=ink, **style)
    assert PREPROCESSING.preprocess_downscaled(encode_image(image, "JPEG")) is None
