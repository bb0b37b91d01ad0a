"""Detection of one bit depth for a whole source, so that a single bright pixel does not darken its image."""

import math
import threading
from contextlib import suppress
from itertools import islice

import numpy as np

from planktosift.errors import UnreadableError
from planktosift.imaging.bit_depth import PER_IMAGE_DEPTH, has_unambiguous_range, infer_bit_depth, is_bayer_mosaic
from planktosift.imaging.decoding import decode_raw_array, is_high_bit_depth
from planktosift.io.filesystems import FileSystem
from planktosift.io.records import Diagnostic

HIGH_BIT_DEPTH_SUFFIXES = (".png", ".tif", ".tiff")
MAX_SAMPLED_FILES = 200
_lock = threading.Lock()


def get_source_bit_depth(filesystem: FileSystem) -> int:
    """Return the smallest bit depth that holds the brightest pixel of an evenly spaced sample of the images.

    The result is cached in `filesystem`. Thread-safe.
    """
    with _lock:
        if filesystem.bit_depth is None:
            filesystem.bit_depth = _detect_bit_depth(filesystem)
        return filesystem.bit_depth


def _detect_bit_depth(filesystem: FileSystem) -> int:
    file_count = sum(1 for _ in filesystem.list_files(*HIGH_BIT_DEPTH_SUFFIXES, include_claimed=True))
    step = math.ceil(file_count / MAX_SAMPLED_FILES) or 1
    sampled_files = list(islice(filesystem.list_files(*HIGH_BIT_DEPTH_SUFFIXES, include_claimed=True), 0, None, step))
    bit_depths = []
    mosaic_flags = []
    for file in sampled_files:
        with suppress(UnreadableError):
            content = filesystem.read_bytes(file)
            if is_high_bit_depth(content):
                array = decode_raw_array(content)
                mosaic_flags.append(is_bayer_mosaic(array))
                colour_channels = array[..., :3] if array.ndim == 3 else array
                if np.isfinite(colour_channels).all() and not has_unambiguous_range(colour_channels):
                    bit_depths.append(infer_bit_depth(float(colour_channels.max())))
    if sum(mosaic_flags) > len(mosaic_flags) / 2:
        reason = (
            "its images are a colour camera's raw Bayer mosaics, and are read as grey. Convert them to colour first"
        )
        filesystem.warnings.append(Diagnostic(filesystem.name, filesystem.name, reason))
    if len(set(bit_depths)) > 1 or max(bit_depths, default=16) < 16:
        reason = f"its deep images are taken to be {max(bit_depths)}-bit, unless the model or image.bits says otherwise"
        filesystem.warnings.append(Diagnostic(filesystem.name, filesystem.name, reason))
    return max(bit_depths, default=PER_IMAGE_DEPTH)
