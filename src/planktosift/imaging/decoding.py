"""Decoding of image files and arrays to 8-bit grayscale or RGB, independent of the storage format."""

import io
import warnings
from contextlib import suppress
from typing import Any

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError
from PIL.TiffImagePlugin import BITSPERSAMPLE

from planktosift.errors import UnreadableError
from planktosift.imaging.bit_depth import PER_IMAGE_DEPTH, convert_to_8_bit

type Pixels = NDArray[np.uint8]
"""Height x width for grayscale, height x width x 3 for RGB."""

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp")
PILLOW_FORMATS = ("PNG", "JPEG", "TIFF", "BMP")
JPEG_SIGNATURE = b"\xff\xd8"
PNG_SIGNATURE = b"\x89PNG"
TIFF_SIGNATURES = (b"II", b"MM")
MAX_PIXELS = 50_000_000
# Large images are converted in horizontal strips of this many pixels, which bounds the temporary memory.
STRIP_PIXELS = 2**20
TOO_LARGE_MESSAGE = f"larger than the limit of {MAX_PIXELS:,} pixels"


def configure_image_libraries() -> None:
    """Set process-wide options of Pillow and OpenCV. Call it in Planktosift's processes, never in a host program."""
    # Pillow warns of large images and damaged headers. Both are reported as UnreadableError, with the file name.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    # Crops are small, and callers already process one on each core.
    cv2.setNumThreads(0)


def decode_image(content: bytes, bits: int = PER_IMAGE_DEPTH) -> Pixels:
    """Decode an image file. `bits` is the camera's bit depth, which applies only to files of more than 8 bits."""
    return convert_array(decode_raw_array(content), bits)


def decode_downscaled_jpeg(content: bytes, min_side: float, grayscale: bool) -> tuple[Pixels, int] | None:
    """Decode a JPEG at the smallest of 1/8, 1/4 and 1/2 scale at which its longer side is at least `min_side` pixels.

    Return the pixels and the divisor, or None if `content` is too small or is not a valid grayscale or YCbCr JPEG.
    """
    if content.startswith(JPEG_SIGNATURE):
        with suppress(ValueError, KeyError):
            height, width, colorspace, _ = simplejpeg.decode_jpeg_header(content)
            check_pixel_count(width, height)
            for divisor in (8, 4, 2):
                if max(height, width) >= divisor * min_side and min(height, width) >= 8 * divisor:
                    output_colorspace = {"Gray": "GRAY", "YCbCr": "GRAY" if grayscale else "RGB"}[colorspace]
                    pixels = simplejpeg.decode_jpeg(
                        content, output_colorspace, min_height=height // divisor, min_width=width // divisor
                    )
                    return convert_array(pixels), divisor
    return None


def read_dimensions(content: bytes) -> tuple[int, int]:
    """Return (width, height) from the file's header."""
    return _open_image(content).size


def is_high_bit_depth(content: bytes) -> bool:
    """Return whether the file's header declares more than 8 bits per channel."""
    if content.startswith(PNG_SIGNATURE):
        return content[24:25] == b"\x10"
    with suppress(UnreadableError):
        return content.startswith(TIFF_SIGNATURES) and max(_open_image(content).tag_v2.get(BITSPERSAMPLE, (1,))) > 8
    return False


def decode_raw_array(content: bytes) -> NDArray[Any]:
    """Decode an image file at its stored bit depth, including any alpha channel."""
    if not content:
        raise UnreadableError("empty file")
    # simplejpeg gives the same pixels as Pillow in half the time. Damaged and CMYK files fall back to Pillow.
    if content.startswith(JPEG_SIGNATURE):
        with suppress(ValueError, KeyError):
            height, width, colorspace, _ = simplejpeg.decode_jpeg_header(content)
            check_pixel_count(width, height)
            pixels = simplejpeg.decode_jpeg(content, {"Gray": "GRAY", "YCbCr": "RGB"}[colorspace])
            return pixels[..., 0] if colorspace == "Gray" else pixels
    image = _open_image(content)
    if image.mode in ("RGB", "RGBA") and ";16" in str(image.tile[0].args) and image.format != "BMP":
        # Pillow keeps only the high byte of 16-bit colour, which makes 12-bit values almost black.
        check_pixel_count(*image.size)
        bgra = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
        if bgra is None:
            raise UnreadableError("damaged image")
        return bgra[..., [2, 1, 0, 3][: bgra.shape[2]]]
    return _load_array(image)


def check_pixel_count(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnreadableError(f"{width:,} x {height:,} is {TOO_LARGE_MESSAGE}")


def convert_pil_image(image: Image.Image, bits: int = PER_IMAGE_DEPTH) -> Pixels:
    return convert_array(_load_array(image), bits)


def convert_array(array: NDArray[Any], bits: int = PER_IMAGE_DEPTH) -> Pixels:
    """Convert `array` to 8 bits without alpha.

    Its shape is height x width, with an optional last axis of gray, gray and alpha, RGB or RGBA.
    """
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim != 3 or array.shape[2] > 4 or array.size == 0 or array.dtype.kind not in "buif":
        raise UnreadableError(
            f"an array of shape {array.shape} and type {array.dtype} is not height x width x channels"
        )
    check_pixel_count(array.shape[1], array.shape[0])
    if array.shape[2] in (2, 4):
        pixels = _composite_alpha(convert_to_8_bit(array[..., :-1], bits), convert_to_8_bit(array[..., -1]))
    else:
        pixels = convert_to_8_bit(array, bits)
    return np.ascontiguousarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _open_image(content: bytes) -> Any:
    try:
        return Image.open(io.BytesIO(content), formats=PILLOW_FORMATS)
    except Image.DecompressionBombError as error:
        raise UnreadableError(TOO_LARGE_MESSAGE) from error
    except UnidentifiedImageError as error:
        raise UnreadableError("not a PNG, JPEG, TIFF or BMP image of a supported kind") from error
    except (OSError, ValueError) as error:
        raise UnreadableError(f"damaged image: {error}") from error


def _load_array(image: Image.Image) -> NDArray[Any]:
    check_pixel_count(*image.size)
    try:
        if image.mode not in ("L", "LA", "RGB", "RGBA", "F") and not image.mode.startswith("I"):
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        image.load()
    except (OSError, ValueError, SyntaxError) as error:
        raise UnreadableError(f"damaged image: {error}") from error
    if image.width * image.height <= STRIP_PIXELS:
        return np.asarray(image)
    # np.asarray(image) makes two temporary copies of the image.
    first_row = np.asarray(image.crop((0, 0, image.width, 1)))
    array = np.empty((image.height, *first_row.shape[1:]), first_row.dtype)
    for rows in _split_into_strips(array):
        array[rows] = np.asarray(image.crop((0, rows.start, image.width, rows.stop)))
    return array


def _split_into_strips(array: NDArray[Any]) -> list[slice]:
    height, width = array.shape[:2]
    strip_height = max(STRIP_PIXELS // width, 1)
    return [slice(top, min(top + strip_height, height)) for top in range(0, height, strip_height)]


def _composite_alpha(colour: Pixels, alpha: Pixels) -> Pixels:
    """Blend `colour` (H x W x C) onto white if its visible pixels are dark on average, otherwise onto black."""
    if alpha.min() == 255 or alpha.max() == 0:
        return colour
    strips = _split_into_strips(colour)
    visible_values = (colour[rows][alpha[rows] > 0] for rows in strips)
    is_dark = sum(int(values.sum(dtype=np.int64)) - 128 * values.size for values in visible_values) < 0
    composite = np.empty(colour.shape, np.uint8)
    for rows in strips:
        strip = np.ascontiguousarray(colour[rows])
        background = np.full_like(strip, 255 if is_dark else 0)
        opacity = alpha[rows].astype(np.float32) / 255
        composite[rows] = cv2.blendLinear(strip, background, opacity, 1 - opacity).reshape(strip.shape)
    return composite
