"""An in-memory cache of recorded objects' images, which are read from the watched files."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from itertools import batched

from planktosift.history.database import open_history
from planktosift.history.image_cache import find_cached_pngs
from planktosift.labels.log import ImageRecord
from planktosift.monitoring.images import load_image_records
from planktosift.workspace.layout import Workspace

# Opening a bin or an archive costs more than reading one image from it.
PREFETCH_BATCH_SIZE = 64
MAX_CACHE_BYTES = 2**27
MAX_PREFETCH_ENTRIES = 50_000


class RecordedImageCache:
    """A first-in, first-out cache. A miss also reads the images that are displayed next to the requested one."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._lock = threading.Lock()
        self._records: OrderedDict[str, ImageRecord] = OrderedDict()
        self._size_bytes = 0
        self._prefetch_batches: dict[str, Sequence[str]] = {}

    def plan_prefetch(self, digests: Sequence[str]) -> None:
        """Group `digests`, given in display order, into batches that are read together."""
        previous_batches = self._prefetch_batches if len(self._prefetch_batches) < MAX_PREFETCH_ENTRIES else {}
        batches = batched(digests, PREFETCH_BATCH_SIZE, strict=False)
        self._prefetch_batches = previous_batches | {digest: batch for batch in batches for digest in batch}

    def get_png(self, digest: str) -> bytes | None:
        record = self._records.get(digest) or self.get_records(self._prefetch_batches.get(digest, [digest])).get(digest)
        if record:
            return record.stored_image.png
        if not self._workspace.history.exists():
            return None
        # The file is no longer readable, but a report may have stored the image.
        self._prefetch_batches.pop(digest, None)
        with open_history(self._workspace) as connection:
            return find_cached_pngs(connection, [digest]).get(digest)

    def get_records(self, digests: Sequence[str]) -> dict[str, ImageRecord]:
        """Return the records of those of `digests` that are cached or readable."""
        with self._lock:
            records = {digest: self._records[digest] for digest in digests if digest in self._records}
            missing_digests = set(digests) - records.keys()
            if missing_digests and self._workspace.history.exists():
                with open_history(self._workspace) as connection:
                    loaded_records = load_image_records(self._workspace, connection, missing_digests)
                self._records.update(loaded_records)
                self._size_bytes += sum(len(record.stored_image.png) for record in loaded_records.values())
                records |= loaded_records
            while self._size_bytes > MAX_CACHE_BYTES:
                _, evicted_record = self._records.popitem(last=False)
                self._size_bytes -= len(evicted_record.stored_image.png)
        return records
