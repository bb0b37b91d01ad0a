"""The network's outputs for a subset of its library, on which counts are fitted if the images are not available."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from safetensors.numpy import load, save

from planktosift.detectors.outputs import Arrays, Outputs, check_array_keys

# The limits apply to each class.
MAX_IMAGES_BY_ROLE = {"calibration": 150, "train": 40}
ARRAY_KEYS = ("features", "logits", "classes", "is_trained")


class LibraryOutputs(NamedTuple):
    outputs: Outputs
    class_indices: NDArray[np.int64]
    is_trained: NDArray[np.bool_]
    """Whether the network was trained on each image."""


def select_library_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `table` with the lowest digests, up to MAX_IMAGES_BY_ROLE for each class and role.

    `table` must exclude answers: they were selected for review, and are not representative of their classes.
    """
    table = table.sort_values("digest")
    return table[table.groupby(["role", "label"]).cumcount() < table.role.map(MAX_IMAGES_BY_ROLE).astype(float)]


def write_library_outputs(
    path: Path, outputs: Outputs, class_indices: NDArray[np.int64], is_trained: NDArray[np.bool_]
) -> None:
    arrays: Arrays = {
        "features": outputs.features.astype(np.float16),
        "logits": outputs.logits,
        "classes": class_indices,
        "is_trained": np.ascontiguousarray(is_trained),
    }
    path.write_bytes(save(arrays))


def read_library_outputs(path: Path) -> LibraryOutputs:
    arrays = load(path.read_bytes())
    check_array_keys(arrays, ARRAY_KEYS, str(path))
    outputs = Outputs(arrays["features"].astype(np.float32), arrays["logits"])
    return LibraryOutputs(outputs, arrays["classes"], arrays["is_trained"])
