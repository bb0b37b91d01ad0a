"""A grid that shows generated outliers below their source images."""

import math
from collections.abc import Sequence

from PIL import Image

from planktosift.imaging.decoding import Pixels

COLUMN_COUNT = 12
PAIR_COUNT = 4 * COLUMN_COUNT
TILE_PIXELS = 96
GAP_PIXELS = 4


def to_pil_image(pixels: Pixels) -> Image.Image:
    """Convert an array of H x W x 1 or H x W x 3."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def render_contact_sheet(pairs: Sequence[tuple[Pixels, Pixels]]) -> Image.Image:
    """Lay out `pairs` of a source image and its outlier."""
    cell_width = TILE_PIXELS + GAP_PIXELS
    cell_height = 2 * TILE_PIXELS + 4 * GAP_PIXELS
    row_count = math.ceil(len(pairs) / COLUMN_COUNT)
    sheet = Image.new("RGB", (COLUMN_COUNT * cell_width, row_count * cell_height), "white")
    for pair_index, pair in enumerate(pairs):
        row, column = divmod(pair_index, COLUMN_COUNT)
        for tile_index, pixels in enumerate(pair):
            tile = to_pil_image(pixels).resize((TILE_PIXELS, TILE_PIXELS), Image.Resampling.NEAREST)
            sheet.paste(tile, (column * cell_width, row * cell_height + tile_index * (TILE_PIXELS + 1)))
    return sheet
