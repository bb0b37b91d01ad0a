import numpy as np
import pytest
from helpers import draw_image, encode_image, read_all_crops
from instruments import add_footer

from planktosift.imaging.decoding import decode_image
from planktosift.imaging.footer import remove_footer
from planktosift.imaging.framing import pad_to_square
from planktosift.imaging.preprocessing import Preprocessing


@pytest.mark.parametrize("style", [{}, {"ticks": True, "field": 254}, {"field": 0}, {"text": False}, {"height": 22}])
def test_preprocessing_removes_footer(style):
    image = draw_image() // 2
    image_with_footer = add_footer(image, **style)
    preprocessing = Preprocessing(48, 1, align=True)
    assert np.array_equal(preprocessing(image_with_footer), preprocessing(image))
    jpeg = encode_image(np.dstack([image_with_footer] * 3), "JPEG")
    assert len(remove_footer(decode_image(jpeg))) <= len(image)


def test_image_without_footer_is_unchanged():
    with_corner_mark = np.full((60, 60), 255, np.uint8)
    with_corner_mark[10:30, 10:30] = 90
    with_corner_mark[50, 40:51] = with_corner_mark[40:51, 50] = 0
    padded_images = [np.pad(draw_image(seed), 9, constant_values=255) for seed in range(20)]
    for image in [with_corner_mark, np.zeros((40, 40), np.uint8), *padded_images]:
        assert remove_footer(image) is image


def test_real_crops_have_no_footer(samples):
    for name in ("flowcam", "zoolake"):
        for crop in read_all_crops(samples / f"data/{name}.zip")[::7]:
            image = crop.load()
            assert remove_footer(image) is image, crop.id


@pytest.mark.parametrize(
    ("background", "foreground"), [(255, 85), (255, 170), (200, 0), (128, 255), (0, 110), (40, 160)]
)
@pytest.mark.parametrize("style", [{}, {"ticks": True}, {"text": False}])
def test_grey_footer_removed_after_revision_1(style, background, foreground):
    image = draw_image() // 2
    image_with_footer = add_footer(image, field=background, ink=foreground, **style)
    assert np.array_equal(remove_footer(image_with_footer), image)
    assert np.array_equal(remove_footer(np.dstack([image_with_footer] * 3))[..., 0], image)
    revision_1 = Preprocessing(48, 1, align=False, revision=1)
    assert np.array_equal(revision_1(image_with_footer), pad_to_square(image_with_footer[..., None], 48).input_image)
