"""The packed image store: decoded images in one .npy file, which is read through a memory map."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from planktosift.io.atomic import write_atomically

type ImageArray = NDArray[np.uint8] | ConcatenatedImages
"""Images of shape (count, size, size, channels)."""


def write_images(path: Path, images: Iterable[NDArray[np.uint8]], shape: tuple[int, ...]) -> int:
    """Stream any number of `images`, each of `shape`, into the .npy file `path`. Return the image count."""
    image_count = 0
    header = {"descr": "|u1", "fortran_order": False}
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as stream:
        npy.write_array_header_1_0(stream, header | {"shape": (0, *shape)})
        for image in images:
            stream.write(image.tobytes())
            image_count += 1
        # NumPy pads the header, so the length of the first axis can be rewritten in place.
        stream.seek(0)
        npy.write_array_header_1_0(stream, header | {"shape": (image_count, *shape)})
    return image_count


def open_memory_map(path: Path) -> NDArray[Any]:
    return np.load(path, mmap_mode="r")


class ConcatenatedImages:
    """A read-only concatenation of two image arrays along the first axis, which copies neither."""

    def __init__(self, first: ImageArray, second: NDArray[np.uint8]) -> None:
        self._first = first
        self._second = second
        self.shape: tuple[int, ...] = (len(first) + len(second), *first.shape[1:])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> NDArray[np.uint8]:
        rows = np.arange(*index.indices(len(self))) if isinstance(index, slice) else np.asarray(index)
        is_in_first = rows < len(self._first)
        images = np.empty((*rows.shape, *self.shape[1:]), np.uint8)
        images[is_in_first] = self._first[rows[is_in_first]]
        images[~is_in_first] = self._second[rows[~is_in_first] - len(self._first)]
        return images


def compute_file_digest(path: Path) -> str:
    """Return the hexadecimal SHA-256 of the file at `path`."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
