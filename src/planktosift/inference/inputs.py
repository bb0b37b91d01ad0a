"""Conversion of a crop to the network's input and the crop's measurements, shared by all scoring processes."""

from typing import NamedTuple

from planktosift.imaging.decoding import Pixels, decode_image, is_high_bit_depth
from planktosift.imaging.image_statistics import ImageStatistics, compute_image_statistics, compute_statistics_and_sizes
from planktosift.imaging.preprocessing import Preprocessing
from planktosift.imaging.sizes import Sizes, measure_sizes
from planktosift.io.records import Crop


class PreparedInput(NamedTuple):
    input_image: Pixels
    image_statistics: ImageStatistics | None
    sizes: Sizes | None


def read_crop_content(crop: Crop) -> bytes | Pixels:
    """Return the undecoded file of `crop`, or its pixels if it has no file of its own.

    A file of more than 8 bits is decoded too, since only `crop` has the bit depth of its source.
    """
    if crop.original and not is_high_bit_depth(content := crop.original.read()):
        return content
    return crop.load()


def prepare_input(
    content: bytes | Pixels, preprocessing: Preprocessing, *, with_statistics: bool, with_sizes: bool
) -> PreparedInput:
    """Preprocess `content`. Measurements use the full resolution, and requesting them does not change `input_image`."""
    input_image = preprocessing.preprocess_downscaled(content) if isinstance(content, bytes) else None
    if input_image is not None and not (with_statistics or with_sizes):
        return PreparedInput(input_image, None, None)
    pixels = decode_image(content) if isinstance(content, bytes) else content
    if input_image is None:
        input_image = preprocessing(pixels)
    if with_statistics and with_sizes:
        return PreparedInput(input_image, *compute_statistics_and_sizes(pixels))
    return PreparedInput(
        input_image,
        compute_image_statistics(pixels) if with_statistics else None,
        measure_sizes(pixels) if with_sizes else None,
    )
