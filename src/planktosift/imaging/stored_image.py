"""The copy of a crop that the queue and the answer log store, so that a label outlives its source file."""

import io
from typing import NamedTuple

from PIL import Image

from planktosift.imaging.decoding import Pixels
from planktosift.imaging.footer import remove_footer
from planktosift.imaging.framing import resize_longest_side

# The upper bound of `image.size` in params.yaml.
MAX_SIDE = 1024


class StoredImage(NamedTuple):
    """`width` and `height` are those of the original crop without its footer. `png` is at most MAX_SIDE a side."""

    png: bytes
    width: int
    height: int


def encode_stored_image(crop: Pixels) -> StoredImage:
    crop = remove_footer(crop)
    height, width = crop.shape[:2]
    if max(height, width) > MAX_SIDE:
        crop = resize_longest_side(crop, MAX_SIDE)
    buffer = io.BytesIO()
    Image.fromarray(crop[..., 0] if crop.shape[2:] == (1,) else crop).save(buffer, "PNG", compress_level=1)
    return StoredImage(buffer.getvalue(), width, height)
