"""Scoring in one process per core. Threads would contend for the GIL while reading and framing small crops."""

import multiprocessing
import os
import shutil
import signal
import sys
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import batched, chain
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

import numpy as np

from planktosift.errors import JobError
from planktosift.inference.classifier import Classifier
from planktosift.inference.driver import Driver, estimate_crop_bytes
from planktosift.inference.ray_cluster import check_ray_installed, open_ray_driver
from planktosift.inference.shards import (
    BundleFiles,
    RequestedOutputs,
    ShardResults,
    load_worker_classifier,
    score_shard,
)
from planktosift.io.loader import DECODE_BATCH_SIZE, set_bit_depth
from planktosift.io.predictions import ScoredCrop
from planktosift.io.records import Crop, ReadReport
from planktosift.parallel import count_usable_cores

# Below both limits, a job finishes in this process before workers would recover their start-up time.
MIN_POOL_OBJECTS = 3000
MIN_POOL_BYTES = 2**26
# A source that takes this long to list is probably large, so the workers start during the listing.
EARLY_START_DELAY_SECONDS = 0.3
# Each worker takes about 150 MB, and the driver cannot keep many more busy.
MAX_WORKERS = 12

_worker_classifier: Classifier


class WorkerPool(ExitStack):
    """A context manager for worker processes, which start at the first job that needs them."""

    def __init__(self, classifier: Classifier, engine: str = "local") -> None:
        """`engine` is `local` or `ray`."""
        super().__init__()
        self.classifier = classifier
        self._uses_ray = engine == "ray"
        self._driver: Driver | None = None
        # A heavy network saturates the cores from threads, and each worker would hold a copy of it.
        self._is_in_process = not self._uses_ray and (count_usable_cores() == 1 or classifier.bundle.network.is_heavy())
        if self._uses_ray:
            check_ray_installed()

    def score_crops(
        self, crops: Iterable[Crop], read_report: ReadReport, requested: RequestedOutputs
    ) -> Iterator[ScoredCrop]:
        """Yield results in the order of `crops`, in bounded memory, with at least the `requested` outputs."""
        crops = set_bit_depth(crops, self.classifier.bundle.preprocessing.decode_bits)
        is_small_job = False
        if not (self._is_in_process or self._uses_ray or self._driver):
            crops, is_small_job = self._peek_job_size(crops)
        if self._is_in_process or is_small_job:
            yield from self._score_in_process(crops, read_report, requested)
            return
        try:
            yield from self._start_workers().score_crops(crops, read_report, requested)
        except (BrokenProcessPool, BrokenPipeError) as error:
            raise JobError("A scoring worker terminated unexpectedly, possibly for lack of memory.") from error

    def _start_workers(self) -> Driver:
        if not self._driver:
            open_driver = open_ray_driver if self._uses_ray else _open_local_driver
            self._driver = self.enter_context(open_driver(self.classifier))
        return self._driver

    def _peek_job_size(self, crops: Iterator[Crop]) -> tuple[Iterator[Crop], bool]:
        """Return an iterator over all of `crops`, and whether they are below MIN_POOL_OBJECTS and MIN_POOL_BYTES."""
        buffer = deque[Crop]()
        total_bytes = 0
        is_small_job = True

        def start_early() -> None:
            with suppress(OSError, BrokenProcessPool):  # A job that needs the workers retries, and reports the error.
                self._start_workers()

        timer = threading.Timer(EARLY_START_DELAY_SECONDS, start_early)
        timer.start()
        try:
            for crop, byte_count in estimate_crop_bytes(crops):
                buffer.append(crop)
                total_bytes += byte_count
                if len(buffer) >= MIN_POOL_OBJECTS or total_bytes >= MIN_POOL_BYTES:
                    is_small_job = False
                    break
        finally:
            timer.cancel()
            timer.join()
        # Popping releases each buffered crop, and its open file, once it is consumed.
        return chain((buffer.popleft() for _ in range(len(buffer))), crops), is_small_job

    def _score_in_process(
        self, crops: Iterable[Crop], read_report: ReadReport, requested: RequestedOutputs
    ) -> Iterator[ScoredCrop]:
        results = self.classifier.score_crops(
            crops, read_report, with_statistics=requested.image_statistics, with_sizes=requested.sizes
        )
        for batch in batched(results, DECODE_BATCH_SIZE, strict=False):
            if not requested.encode_descriptors:
                yield from batch
                continue
            features = np.stack([scored.features for scored in batch])
            probabilities = np.stack([scored.probabilities for scored in batch])
            for scored, descriptor in zip(batch, requested.encode_descriptors(features, probabilities), strict=True):
                yield scored._replace(descriptor=descriptor)


@contextmanager
def _open_local_driver(classifier: Classifier) -> Generator[Driver]:
    # The bundle is passed through a directory. In `initargs`, it would fill the pipe to a worker that died during
    # start-up, and this process would block indefinitely.
    with TemporaryDirectory(prefix="planktosift-", ignore_cleanup_errors=True) as directory:
        BundleFiles.from_classifier(classifier).write_files(Path(directory))
        worker_count = min(count_usable_cores(), MAX_WORKERS)
        executor = ProcessPoolExecutor(
            worker_count,
            mp_context=multiprocessing.get_context("spawn"),
            initializer=_initialize_worker,
            initargs=(Path(directory), classifier.version),
        )
        try:
            with _hide_main_module():
                for _ in range(worker_count):
                    executor.submit(int)  # The executor spawns a process only for a submitted task.
            yield Driver(lambda *arguments: executor.submit(_score_in_worker, *arguments).result, worker_count)
        finally:
            executor.shutdown(cancel_futures=True)


@contextmanager
def _hide_main_module() -> Generator[None]:
    """Prevent spawned processes from running `__main__`, which may be a user's script that calls a flow."""
    main_module = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main_module


def _initialize_worker(bundle_directory: Path, version: str) -> None:
    global _worker_classifier
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=[bundle_directory], daemon=True).start()
    _worker_classifier = load_worker_classifier(bundle_directory, version)


def _exit_with_parent(bundle_directory: Path) -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        shutil.rmtree(bundle_directory, ignore_errors=True)
        os._exit(1)


def _score_in_worker(payloads: bytes, requested: RequestedOutputs) -> ShardResults | None:
    return score_shard(_worker_classifier, payloads, requested)
