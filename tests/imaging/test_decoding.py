import io
import struct
import sys
import zlib

import cv2
import numpy as np
import pytest
from helpers import draw_image, encode_image, run_program
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from planktosift.errors import UnreadableError
from planktosift.imaging.decoding import convert_array, decode_image
from planktosift.imaging.preprocessing import Preprocessing, has_colour

GRAY = draw_image()
GRAY_UINT16 = GRAY.astype(np.uint16)
RGB = np.dstack([GRAY] * 3)
TWELVE_BIT = np.rint(GRAY_UINT16 * (4095 / 255)).astype(np.uint16)

CONTENT_BY_ENCODING = {
    "png": encode_image(GRAY),
    "tiff": encode_image(GRAY, "TIFF"),
    "bmp": encode_image(GRAY, "BMP"),
    "rgb": encode_image(RGB),
    "rgba": encode_image(Image.fromarray(GRAY).convert("RGBA")),
    "gray and alpha": encode_image(Image.fromarray(GRAY).convert("LA")),
    "palette": encode_image(Image.fromarray(GRAY).convert("P")),
    "cmyk": encode_image(Image.fromarray(RGB).convert("CMYK"), "TIFF"),
    "16-bit png": encode_image(GRAY_UINT16 * 257),
    "16-bit little-endian": encode_image(GRAY_UINT16 * 257, "TIFF"),
    "16-bit big-endian": encode_image(
        Image.frombytes("I;16B", GRAY.shape[::-1], (GRAY_UINT16 * 256).astype(">u2").tobytes()), "TIFF"
    ),
    "12 bits in 16": encode_image(TWELVE_BIT),
    "12 bits, shifted": encode_image(GRAY_UINT16 * 16),
    "8 bits in 16": encode_image(GRAY_UINT16),
    "12-bit colour png": cv2.imencode(".png", np.dstack([TWELVE_BIT] * 3))[1].tobytes(),
    "16-bit colour tiff": cv2.imencode(".tif", np.dstack([GRAY_UINT16 * 257] * 3))[1].tobytes(),
    "32-bit": encode_image(GRAY.astype(np.int32), "TIFF"),
    "float to 1": encode_image((GRAY / 255).astype(np.float32), "TIFF"),
    "float to 255": encode_image(GRAY.astype(np.float32), "TIFF"),
}


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("encoding", CONTENT_BY_ENCODING)
def test_input_independent_of_encoding(encoding, channels):
    preprocessing = Preprocessing(48, channels, align=True)
    assert np.array_equal(preprocessing(decode_image(CONTENT_BY_ENCODING[encoding])), preprocessing(GRAY))
    assert not has_colour(decode_image(CONTENT_BY_ENCODING[encoding]))


def test_16_bit_colour_channel_order():
    bgr = np.full((4, 4, 3), (0, 30000, 65535), np.uint16)
    assert decode_image(cv2.imencode(".png", bgr)[1].tobytes())[0, 0].tolist() == [255, 117, 0]


@pytest.mark.parametrize(("foreground", "background"), [(40, 255), (220, 0)])
def test_alpha_composited_on_contrasting_background(foreground, background):
    rgba = np.zeros((9, 9, 4), np.uint8)
    rgba[3:6, 3:6] = foreground, foreground, foreground, 255
    assert decode_image(encode_image(rgba))[[0, 4], [0, 4], 0].tolist() == [background, foreground]


@pytest.mark.parametrize("file_format", ["PNG", "JPEG", "TIFF", "BMP"])
@given(fraction=st.floats(0, 0.9))
def test_truncated_file_is_unreadable(file_format, fraction):
    content = encode_image(GRAY, file_format)
    with pytest.raises(UnreadableError):
        decode_image(content[: int(fraction * len(content))])


@pytest.mark.parametrize("side", [8_000, 100_000])
def test_oversized_image_rejected_by_header(side):
    header = b"IHDR" + struct.pack(">2I5B", side, side, 8, 0, 0, 0, 0)
    content = (
        CONTENT_BY_ENCODING["png"][:12]
        + header
        + struct.pack(">I", zlib.crc32(header))
        + CONTENT_BY_ENCODING["png"][33:]
    )
    with pytest.raises(UnreadableError, match="50,000,000 pixels"):
        decode_image(content)


def test_largest_real_crop_size():
    assert decode_image(encode_image(np.zeros((4000, 4000), np.uint8))).shape == (4000, 4000)


@pytest.mark.parametrize("array", [np.zeros(5), np.zeros((0, 3)), np.zeros((3, 9, 9)), np.full((3, 3), np.nan)])
def test_invalid_array_is_unreadable(array):
    with pytest.raises(UnreadableError):
        convert_array(array)


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"subsampling": 0}, {"progressive": True}])
def test_jpeg_matches_pillow(mode, options):
    colours = np.random.default_rng(0).integers(0, 256, (37, 53, 3), np.uint8)
    Image.fromarray(colours).convert(mode).save(buffer := io.BytesIO(), "JPEG", **options)
    assert np.array_equal(decode_image(buffer.getvalue()), Image.open(buffer).convert("L" if mode == "L" else "RGB"))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA")
def test_largest_rgba_image_within_memory_limit(tmp_path):
    image = Image.new("RGBA", (7070, 7070))
    image.paste((40, 40, 40, 200), (2000, 2000, 5000, 5000))
    image.save(tmp_path / "large.png", compress_level=1)
    script = """
import pathlib, sys
from planktosift.imaging.decoding import configure_image_libraries, decode_image
from planktosift.imaging.image_statistics import compute_statistics_and_sizes
configure_image_libraries()
print(compute_statistics_and_sizes(decode_image(pathlib.Path(sys.argv[1]).read_bytes()))[1].area)
"""

    def limit_memory():
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (1_200 * 2**20,) * 2)

    result = run_program(sys.executable, "-c", script, tmp_path / "large.png", preexec_fn=limit_memory)
    assert float(result.stdout) == 3000**2
