"""Draw unlabelled images from the stream, evenly over its samples."""

from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from planktosift.errors import PlanktosiftError
from planktosift.imaging.preprocessing import Preprocessing
from planktosift.io.image_store import ConcatenatedImages, ImageArray, open_memory_map
from planktosift.io.readers import read_filesystem
from planktosift.io.records import Crop, ReadReport
from planktosift.io.samples.sample_keys import infer_sample_key
from planktosift.io.samples.table import SampleTable
from planktosift.training_data.artifacts import create_empty_stream_table
from planktosift.training_data.pack import create_empty_images, pack_crops
from planktosift.training_data.stream_files import SourceListing, compute_hash_rank, get_offline_reason

# The number of directories, bins and archives that are opened in a source, unless they hold too few objects.
INITIAL_UNIT_COUNT = 300
# Some candidates turn out to be labelled, duplicates or unreadable.
OVERSAMPLING_FACTOR = 3
CANDIDATE_COLUMNS = {"source": np.int64, "key": np.int64, "sample": str, "is_validated": bool}


class StreamSource:
    """The candidates of one source for a draw of `image_count` images. `index` is its position in watch.sources."""

    def __init__(
        self, index: int, location: str, seed: int, image_count: int, sample_table: SampleTable | None = None
    ) -> None:
        self._index = index
        self._seed = seed
        self._listing = SourceListing(location, seed)
        self._unit_count = INITIAL_UNIT_COUNT
        self._candidate_count = OVERSAMPLING_FACTOR * image_count
        self._sample_table = sample_table
        self.read_report = ReadReport()
        while True:
            rows = [
                (index, key, crop.sample, bool(crop.ecotaxa and crop.ecotaxa.validated_label))
                for key, crop in self.iter_crops()
            ]
            if len(rows) >= self._candidate_count or self._unit_count >= len(self._listing.units):
                break
            self._unit_count *= 4
        self.candidates = pd.DataFrame(rows, columns=list(CANDIDATE_COLUMNS)).astype(CANDIDATE_COLUMNS)

    def iter_crops(self) -> Iterator[tuple[int, Crop]]:
        """Yield each crop with its key, which is its rank in the draw."""
        filesystem = self._listing.select_subset(self._unit_count, self._candidate_count)
        self.read_report = ReadReport()
        for crop in read_filesystem(filesystem, self.read_report, self._sample_table, keep_duplicates=True):
            crop.sample = infer_sample_key(crop, filesystem.name, is_declared=False).name
            name = f"{self._index} {crop.source.removeprefix(filesystem.name)} {crop.id}"
            yield compute_hash_rank(self._seed, name), crop


def open_stream_sources(locations: list[str], seed: int, image_count: int) -> tuple[list[StreamSource], dict[int, str]]:
    """Return the readable sources, and an error message for each of the others by its index in `locations`."""
    sources = []
    failures = {}
    for index, location in enumerate(locations):
        if reason := get_offline_reason(location):
            failures[index] = reason
            continue
        try:
            sources.append(StreamSource(index, location, seed, image_count))
        except PlanktosiftError as error:
            failures[index] = str(error)
    return sources, failures


def interleave_samples(candidates: pd.DataFrame) -> pd.DataFrame:
    """Order `candidates` round-robin by sample, and by key within each round."""
    ranked = candidates.drop_duplicates("key").sort_values("key")
    return ranked.iloc[np.argsort(ranked.groupby(["source", "sample"]).cumcount().to_numpy(), kind="stable")]


def draw_stream_sample(
    candidates: pd.DataFrame,
    sources: list[StreamSource],
    *,
    previous_draw: tuple[pd.DataFrame, ImageArray] | None,
    excluded_digests: Collection[str],
    image_count: int,
    preprocessing: Preprocessing,
    scratch_directory: Path,
    read_report: ReadReport,
) -> tuple[pd.DataFrame, ImageArray]:
    """Select up to `image_count` distinct `candidates`, decoding only those that are not in `previous_draw`.

    Returns:
        The selected candidates, and an image array that their column `row` indexes. The array maps files in
        `scratch_directory`.
    """
    ordered = interleave_samples(candidates)
    packed, images = previous_draw or (create_empty_stream_table(), create_empty_images(preprocessing))
    packed = packed.drop(columns=["source", "sample"]).assign(row=np.arange(len(packed)))
    selected = ordered[:0].merge(packed, on="key")
    tried_count = 0
    while len(selected) < image_count and tried_count < len(ordered):
        # Every pass lists the sources again, so a further pass is sized for the loss rate observed so far.
        missing_count = image_count - len(selected)
        pass_size = int(1.2 * missing_count * tried_count / max(len(selected), 1)) + 64 if tried_count else image_count
        keys = set(ordered.key[tried_count : tried_count + pass_size]) - set(packed.key)
        tried_count += pass_size
        if keys:
            path = scratch_directory / f"{tried_count}.npy"
            new_rows = pack_crops(iter_crops_by_key(sources, keys), read_report, preprocessing, path, include_keys=True)
            new_rows = new_rows.assign(row=len(images) + np.arange(len(new_rows)))
            packed = pd.concat([packed, new_rows[packed.columns]], ignore_index=True)
            images = ConcatenatedImages(images, open_memory_map(path))
        selected = ordered[:tried_count].merge(packed, on="key").drop_duplicates("digest")
        selected = selected[~selected.digest.isin(excluded_digests)]
    return selected[:image_count], images


def iter_crops_by_key(sources: list[StreamSource], keys: Collection[int]) -> Iterator[Crop]:
    """Yield the crops whose key is in `keys`, with `sampling_key` set."""
    for source in sources:
        for key, crop in source.iter_crops():
            if key in keys:
                crop.sampling_key = key
                yield crop
