"""The state that the server keeps between requests."""

import threading
import time
from collections.abc import Generator
from contextlib import contextmanager, suppress
from typing import Annotated

import pandas as pd
from fastapi import Depends, Request

from planktosift.abundance.series import Series, open_series
from planktosift.errors import PlanktosiftError
from planktosift.labels.catalogue import ClassCatalogue
from planktosift.model.bundle import Bundle
from planktosift.review.known_classes import find_champion, get_stored_classes, load_known_classes
from planktosift.review.queue import ReviewQueue, open_queue, open_queue_read_only
from planktosift.web.image_cache import RecordedImageCache
from planktosift.web.job_runner import JobRunner
from planktosift.workspace.layout import Workspace

# Finding the champion verifies its files, and may query an MLflow server.
CHAMPION_TTL_SECONDS = 10
SAMPLE_METADATA_TTL_SECONDS = 60
LEASE_SECONDS = 600
# In objects. A larger update would block a request for minutes, and is left to `report`.
MAX_UPDATE_COST = 3_000_000


class Leases:
    """The digests that each user has open, so that two users do not get the same images. Hold `lock` while using it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._leases: dict[str, tuple[float, list[str]]] = {}

    def get_digests_of_others(self, user_name: str) -> set[str]:
        now = time.monotonic()
        return {
            digest
            for owner, (expiry, digests) in self._leases.items()
            if owner != user_name and expiry > now
            for digest in digests
        }

    def acquire(self, user_name: str, digests: list[str]) -> None:
        """Replace the lease of `user_name` with one on `digests`."""
        self._leases[user_name] = time.monotonic() + LEASE_SECONDS, digests


class AppState:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.leases = Leases()
        self.image_cache = RecordedImageCache(workspace)
        self.jobs = JobRunner(workspace)
        self._series_lock = threading.Lock()
        self._champion: tuple[Bundle | None, str | None] = None, None
        self._champion_expiry = 0.0
        self._sample_metadata = pd.DataFrame()
        self._sample_metadata_expiry = 0.0

    def get_champion(self, *, refresh: bool = False) -> tuple[Bundle | None, str | None]:
        """Return the champion's bundle and version, cached for `CHAMPION_TTL_SECONDS` unless `refresh` is set."""
        if refresh or time.monotonic() > self._champion_expiry:
            self._champion = find_champion(self.workspace)
            self._champion_expiry = time.monotonic() + CHAMPION_TTL_SECONDS
        return self._champion

    def get_stored_classes(self, queue: ReviewQueue) -> dict[str, bool]:
        return get_stored_classes(queue, self.get_champion()[0])

    def sync_queue(self) -> None:
        """Merge pulled answers into the log, and apply the log to the queue."""
        with open_queue(self.workspace):
            pass

    @contextmanager
    def open_queue(self) -> Generator[tuple[ReviewQueue, ClassCatalogue]]:
        """Open the queue for a POST handler. It is synced with the log before and after the block."""
        with open_queue(self.workspace) as queue:
            yield queue, load_known_classes(self.workspace, queue, self.get_champion()[0])
            queue.sync_with_log()

    @contextmanager
    def open_queue_read_only(self) -> Generator[tuple[ReviewQueue, ClassCatalogue]]:
        with open_queue_read_only(self.workspace) as queue:
            yield queue, load_known_classes(self.workspace, queue, self.get_champion()[0])

    @contextmanager
    def open_updated_series(self) -> Generator[Series]:
        """Open the series for a POST handler, after updating its stored estimates with the latest answers."""
        with self._series_lock, open_series(self.workspace) as series:
            series.update(max_cost=MAX_UPDATE_COST)
            yield series

    def get_sample_metadata(self) -> pd.DataFrame:
        """Return `sample`, `time`, `pixel_um` and `default_pixel_um` by sample id, cached for a minute.

        The table is empty while there is no champion or no history.
        """
        if time.monotonic() > self._sample_metadata_expiry:
            with suppress(PlanktosiftError), open_series(self.workspace) as series:
                metadata = series.recorded_samples[["sample", "time", "pixel_um"]]
                self._sample_metadata = metadata.assign(default_pixel_um=series.params.image.pixel_um)
                self._sample_metadata_expiry = time.monotonic() + SAMPLE_METADATA_TTL_SECONDS
        return self._sample_metadata


# FastAPI would run a synchronous dependency in a worker thread.
async def _get_app_state(request: Request) -> AppState:
    return request.app.state.app_state


State = Annotated[AppState, Depends(_get_app_state)]
