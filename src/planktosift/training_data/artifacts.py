"""Read the outputs of the pipeline's stages."""

import hashlib
import io
import json
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from planktosift.detectors.outputs import Outputs
from planktosift.imaging.digests import truncate_digests
from planktosift.imaging.image_statistics import IMAGE_STATISTICS
from planktosift.imaging.preprocessing import Preprocessing
from planktosift.io.atomic import write_atomically
from planktosift.io.image_store import ConcatenatedImages, open_memory_map
from planktosift.io.json_files import read_json
from planktosift.statistics.split import SPLITS
from planktosift.workspace.layout import Workspace

STREAM_COLUMNS = {"source": "int64", "key": "int64", "sample": "str", "id": "str", "digest": "str"} | dict.fromkeys(
    ["extent", *IMAGE_STATISTICS], "float64"
)


class PackedDataset:
    """The preprocessed library images, followed by the images that were answered in review."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        library_images = open_memory_map(workspace.images)
        self.images = ConcatenatedImages(library_images, open_memory_map(workspace.answer_images))
        self.first_answer_index = len(library_images)
        self.preprocessing = Preprocessing.from_dict(read_json(workspace.preprocessing))

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each image, with its id, label, digest, role, extent and image statistics."""
        return pd.read_parquet(self._workspace.roles)

    def preprocess_rows(self, preprocessing: Preprocessing, rows: NDArray[np.intp]) -> NDArray[np.uint8]:
        """Return the images `rows` as N x S x S x C input for a model whose `preprocessing` may differ from ours."""
        images = self.images[rows]
        if preprocessing == self.preprocessing or not len(rows):
            return images
        return np.stack([preprocessing(image.squeeze()) for image in images])

    @staticmethod
    def exists(workspace: Workspace) -> bool:
        """Return False in a clone that has not pulled its data, and while the first stages are running."""
        if not all(path.exists() for path in (workspace.preprocessing, workspace.answer_index, workspace.roles)):
            return False
        dataset = PackedDataset(workspace)
        return len(dataset.table) == len(dataset.images)


class StreamDataset:
    """Distinct unlabelled images of the stream, preprocessed like the library. Empty until the stage `stream` has run.

    Rows are interleaved by sample, so every prefix is as evenly spread over the samples as the whole.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._exists = workspace.stream_index.exists()
        self.images = (
            open_memory_map(workspace.stream_images) if self._exists else open_memory_map(workspace.images)[:0]
        )

    def __len__(self) -> int:
        return len(self.images)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row of STREAM_COLUMNS for each image. `source` is an index into watch.sources."""
        return pd.read_parquet(self._workspace.stream_index) if self._exists else create_empty_stream_table()

    @property
    def hash(self) -> str | None:
        """A hash of the images' digests, for a model's lineage."""
        return hash_rows(self.table[["digest"]]) if len(self) else None


def create_empty_stream_table() -> pd.DataFrame:
    return pd.DataFrame(columns=list(STREAM_COLUMNS)).astype(STREAM_COLUMNS)


def write_table_if_changed(table: pd.DataFrame, path: Path) -> None:
    """Write `table` as Parquet, unless `path` already holds the same values.

    Parquet files embed the versions of pandas and pyarrow. Rewriting an unchanged table after an upgrade of either
    would change its hash, and DVC would retrain the network.
    """
    content = table.to_parquet(index=False)
    try:
        if pd.read_parquet(path).equals(pd.read_parquet(io.BytesIO(content))):
            return
    except OSError, ValueError:
        pass  # The file is missing or damaged.
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def hash_rows(rows: pd.DataFrame) -> str:
    return hashlib.sha256(json.dumps(rows.to_numpy().tolist()).encode()).hexdigest()


def compute_data_hashes(table: pd.DataFrame) -> dict[str, str]:
    """Return the lineage keys `data_hash`, of the whole split, and `labels_hash`, of the training images and labels."""
    train_rows = table.loc[table.role == "train", ["digest", "label"]].sort_values(["digest", "label"])
    return {"data_hash": hash_rows(table[["id", "label", "digest", "role"]]), "labels_hash": hash_rows(train_rows)}


def get_split_answers_digest_path(workspace: Workspace) -> Path:
    """Return the file that holds the digest of the answer index from which the split was computed."""
    return workspace.roles.with_name("answers.sha256")


def read_labelled_digests(workspace: Workspace) -> NDArray[np.uint64]:
    """Return the truncated digests of the training, calibration and test images."""
    if not workspace.roles.exists():
        return truncate_digests([])
    table = pd.read_parquet(workspace.roles, columns=["digest", "role"])
    return truncate_digests(table.digest[table.role.isin(SPLITS)])


def open_outputs(workspace: Workspace) -> Outputs:
    """Memory-map the network's features and logits for every packed image."""
    return Outputs(open_memory_map(workspace.features), open_memory_map(workspace.logits))
