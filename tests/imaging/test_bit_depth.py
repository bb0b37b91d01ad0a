import numpy as np
import pytest
from helpers import draw_image, encode_image, inspect_sources, read_all_crops, write_files

from planktosift.imaging.decoding import decode_image
from planktosift.imaging.preprocessing import Preprocessing
from planktosift.io.loader import set_bit_depth

GRAY = draw_image() // 2 + 100


def encode_tiff(bits, gray=GRAY):
    return encode_image((gray.astype(np.uint16) << (bits - 8)) + (bits > 8), "TIFF")


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_dim_image_uses_source_bit_depth(tmp_path, bits):
    files = {
        "bright.tif": encode_tiff(bits),
        "dim.tif": encode_tiff(bits, GRAY // 20),
        "scaled.png": encode_image(GRAY * np.uint16(257)),
    }
    images = [crop.load() for crop in read_all_crops(write_files(tmp_path, files))]
    assert np.array_equal(images, [GRAY, GRAY // 20, GRAY])


@pytest.mark.parametrize(
    ("file_bits", "gray", "settings", "expected"),
    [
        (14, GRAY // 20, {"bits": 14}, GRAY // 20),
        (16, GRAY, {"bits": 12}, GRAY),
        (10, GRAY, {"revision": 1}, GRAY // 4),
    ],
    ids=["trained depth", "deeper camera", "revision 1"],
)
def test_model_uses_training_bit_depth(tmp_path, file_bits, gray, settings, expected):
    crops = read_all_crops(write_files(tmp_path, {"a.tif": encode_tiff(file_bits, gray)}))
    bits = Preprocessing(32, 1, align=True, **settings).decode_bits
    assert np.array_equal(next(set_bit_depth(crops, bits)).load(), expected)


def test_out_of_range_pixel_is_clipped():
    pixels = GRAY * np.uint16(16) + 1
    pixels[9, 9] = 4200
    expected = GRAY.copy()
    expected[9, 9] = 255
    assert np.array_equal(decode_image(encode_image(pixels), 12), expected)


def test_bayer_mosaic_warning(tmp_path):
    assert inspect_sources(write_files(tmp_path, {"a.tif": encode_tiff(16)}))["warnings"] == []
    mosaic = GRAY[:40, :40] * np.tile([[150, 250], [250, 280]], (20, 20))
    report = inspect_sources(write_files(tmp_path, {"a.tif": encode_image(mosaic.astype(np.uint16), "TIFF")}))
    assert "Bayer" in report["warnings"][0]["reason"]
