"""Read the images of recorded objects from their source files."""

import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress

from planktosift.errors import PlanktosiftError, UnreadableError
from planktosift.history.files import FileSelection
from planktosift.history.image_cache import cache_png, find_cached_pngs
from planktosift.history.occurrences import ImageLocation, find_image_locations
from planktosift.imaging.digests import compute_image_digest
from planktosift.imaging.stored_image import encode_stored_image
from planktosift.io.readers import read_filesystem
from planktosift.io.records import Crop, ReadReport
from planktosift.labels.log import ImageRecord
from planktosift.monitoring.pending_files import PendingFiles, open_source_filesystem
from planktosift.workspace.layout import Workspace


def read_recorded_crops(
    workspace: Workspace, connection: sqlite3.Connection, digests: Collection[str]
) -> Iterator[tuple[str, Crop]]:
    """Yield each digest with a crop that has its recorded sample. Omit deleted and unreachable files."""
    locations_by_source: dict[str, dict[tuple[str, str, str], ImageLocation]] = defaultdict(dict)
    for location in find_image_locations(connection, digests):
        key = location.key
        locations_by_source[key.source][key.container_path, key.part, key.crop_id] = location
    for source, remaining in locations_by_source.items():
        selection = FileSelection(connection, source)
        selection.add_paths({container_path for container_path, *_ in remaining})
        # A source can fail through its files, its storage or a missing optional library.
        with suppress(PlanktosiftError):
            filesystem = PendingFiles(selection, open_source_filesystem(workspace, source))
            for crop in read_filesystem(filesystem, ReadReport(), None, keep_duplicates=True):
                if match := remaining.pop((crop.container_path, crop.source.removeprefix(source), crop.id), None):
                    crop.sample = match.sample_name
                    yield match.digest, crop
                if not remaining:
                    break


def load_image_records(
    workspace: Workspace, connection: sqlite3.Connection, digests: Collection[str]
) -> dict[str, ImageRecord]:
    """Return records by digest. Omit files whose pixels have changed, so that no answer refers to an unseen image."""
    records = {}
    for digest, crop in read_recorded_crops(workspace, connection, digests):
        with suppress(UnreadableError):
            pixels = crop.load()
            if compute_image_digest(pixels) == digest:
                records[digest] = ImageRecord(
                    digest=digest,
                    source=crop.source,
                    id=crop.id,
                    sample=crop.sample,
                    reason="",
                    predicted=None,
                    stored_image=encode_stored_image(pixels),
                )
    return records


def load_cached_pngs(
    workspace: Workspace, connection: sqlite3.Connection, digests: Collection[str]
) -> dict[str, bytes]:
    """Return PNGs by digest, and cache new ones in the history, so that reports still have them after archiving."""
    pngs = find_cached_pngs(connection, digests)
    for digest, record in load_image_records(workspace, connection, set(digests) - pngs.keys()).items():
        pngs[digest] = record.stored_image.png
        cache_png(connection, digest, pngs[digest])
    return pngs
