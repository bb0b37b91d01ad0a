"""Decode and preprocess crops into a packed image array."""

import hashlib
import heapq
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from planktosift.config.params import Params
from planktosift.datasets import DATASETS
from planktosift.errors import WorkspaceError
from planktosift.imaging.decoding import Pixels
from planktosift.imaging.image_statistics import IMAGE_STATISTICS, compute_image_statistics
from planktosift.imaging.preprocessing import Preprocessing, has_colour
from planktosift.io.image_store import write_images
from planktosift.io.loader import decode_crops, set_bit_depth
from planktosift.io.readers.bit_depth import get_source_bit_depth
from planktosift.io.readers.images import ImageFile
from planktosift.io.records import Crop, ReadReport
from planktosift.workspace.layout import Workspace

# The number of images from which the channel count and the bit depth are inferred.
PROBE_IMAGE_COUNT = 400
# On a mix of grey and colour images, a colour network would learn which classes were saved in which mode.
MIN_COLOUR_FRACTION = 0.98
INDEX_COLUMNS = {"id": str, "sample": str, "label": str, "extent": float, "digest": str} | dict.fromkeys(
    IMAGE_STATISTICS, float
)


def pack_crops(
    crops: Iterable[Crop],
    read_report: ReadReport,
    preprocessing: Preprocessing,
    path: Path,
    *,
    include_keys: bool = False,
) -> pd.DataFrame:
    """Write the preprocessed `crops` to the .npy file `path`, and return a row of INDEX_COLUMNS for each readable one.

    Digests are computed before preprocessing, so no image parameter changes the split. `include_keys` adds the column
    `key`, with each crop's `sampling_key`.
    """
    rows = []
    sampling_keys = []

    def iter_input_images() -> Iterator[Pixels]:
        for crop, (framed, statistics) in decode_crops(
            set_bit_depth(crops, preprocessing.decode_bits),
            read_report,
            lambda pixels: (preprocessing.frame_crop(pixels), compute_image_statistics(pixels)),
        ):
            rows.append((crop.id, crop.sample, crop.label or "", framed.extent, *statistics))
            sampling_keys.append(crop.sampling_key)
            yield framed.input_image

    write_images(path, iter_input_images(), create_empty_images(preprocessing).shape[1:])
    index = pd.DataFrame(rows, columns=list(INDEX_COLUMNS)).astype(INDEX_COLUMNS)
    return index.assign(key=np.array(sampling_keys, np.int64)) if include_keys else index


def create_empty_images(preprocessing: Preprocessing) -> NDArray[np.uint8]:
    return np.empty((0, preprocessing.size, preprocessing.size, preprocessing.channels), np.uint8)


def select_probe_crops(crops: Iterable[Crop]) -> list[Crop]:
    """Return a pseudo-random subset of `crops` that does not depend on their order."""
    return heapq.nsmallest(PROBE_IMAGE_COUNT, crops, key=lambda crop: hashlib.sha256(crop.id.encode()).digest())


def resolve_preprocessing(params: Params, crops: Iterable[Crop]) -> Preprocessing:
    """Build the preprocessing from `params.image`, inferring unset values from a subset of `crops`."""
    config = params.image
    probe_crops = select_probe_crops(crops)
    channels = _infer_channel_count(config.colour, probe_crops)
    bits = _infer_bit_depth(probe_crops)
    return Preprocessing(config.size, channels, config.align, config.bits or bits, framing=config.framing)


def _infer_channel_count(colour: str, crops: list[Crop]) -> int:
    if colour != "auto":
        return 3 if colour == "rgb" else 1
    is_colour = [flag for _, flag in decode_crops(crops, ReadReport(), has_colour)]
    return 3 if is_colour and np.mean(is_colour) >= MIN_COLOUR_FRACTION else 1


def _infer_bit_depth(crops: list[Crop]) -> int | None:
    """The model stores the depth, so that a few dim images from the same camera are later scaled like the library."""
    filesystems = {crop.original.filesystem for crop in crops if isinstance(crop.original, ImageFile)}
    return max(map(get_source_bit_depth, filesystems), default=None) or None


def resolve_source_location(workspace: Workspace, params: Params) -> str:
    """Return the location of data.source. A built-in data set is generated or downloaded on first use."""
    if not (source := params.data.source):
        raise WorkspaceError("This workspace has no library of labelled images: data.source is empty.")
    if source not in DATASETS:
        return workspace.resolve_location(source)
    if not (archive_path := workspace.sources / f"{source}.zip").exists():
        DATASETS[source].write_archive(archive_path)
    return str(archive_path)
