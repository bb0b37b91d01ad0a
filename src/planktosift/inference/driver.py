"""Scoring in other processes. The driver lists the sources, submits shards of objects, and orders the results.

A worker reads an object's file itself if it has access. Otherwise the driver reads it and sends the content.
"""

import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import batched
from typing import NamedTuple

import numpy as np

from planktosift.errors import UnreadableError
from planktosift.imaging.image_statistics import ImageStatistics
from planktosift.imaging.sizes import Sizes
from planktosift.inference.inputs import read_crop_content
from planktosift.inference.shards import Content, Payload, RequestedOutputs, ShardResults
from planktosift.io.loader import DECODE_BATCH_SIZE, prefetch_crops
from planktosift.io.predictions import Prediction, ScoredCrop
from planktosift.io.records import Crop, ReadReport
from planktosift.terminal import track_progress

MAX_SHARD_OBJECTS = 4 * DECODE_BATCH_SIZE
MAX_SHARD_BYTES = 2**23
# The limits on how far listing and reading run ahead of the results.
MAX_PENDING_SHARDS_PER_WORKER = 8
MAX_PENDING_BYTES = 2**28
# A pending crop keeps its archive or bin open. Counting each such file as this many bytes bounds the open files.
OPEN_FILE_BYTES = 2**21
# After this many consecutive shards whose files a worker could not read, the driver reads all remaining files.
MAX_ACCESS_FAILURES = 3

type WaitForResults = Callable[[], ShardResults | None]
type SubmitShard = Callable[[bytes, RequestedOutputs], WaitForResults]
"""Submits the `payloads` and `requested` arguments of `score_shard` to a worker."""

_NO_PROBABILITIES = np.empty(0)
_NO_FEATURES = np.empty(0, np.float32)


class _PendingShard(NamedTuple):
    crops: list[Crop]
    byte_count: int
    wait_for_results: WaitForResults


class Driver:
    def __init__(self, submit_shard: SubmitShard, worker_count: int) -> None:
        self._submit_shard = submit_shard
        self._max_pending_shards = MAX_PENDING_SHARDS_PER_WORKER * worker_count
        self._access_failure_count = 0

    def score_crops(
        self, crops: Iterable[Crop], read_report: ReadReport, requested: RequestedOutputs
    ) -> Iterator[ScoredCrop]:
        """Yield the predictions of `Classifier.score_crops` in the same order, with the `requested` outputs."""
        pending: deque[_PendingShard] = deque()
        with track_progress("Classifying") as advance:
            for shard in self._submit_crops(crops, requested, allow_references=True):
                pending.append(shard)
                while self._exceeds_limits(pending):
                    advance(len(pending[0].crops))
                    yield from self._collect_shard(pending.popleft(), read_report, requested)
            for shard in pending:
                advance(len(shard.crops))
                yield from self._collect_shard(shard, read_report, requested)

    def _exceeds_limits(self, pending: deque[_PendingShard]) -> bool:
        return len(pending) > self._max_pending_shards or sum(shard.byte_count for shard in pending) > MAX_PENDING_BYTES

    def _submit_crops(
        self, crops: Iterable[Crop], requested: RequestedOutputs, *, allow_references: bool
    ) -> Iterator[_PendingShard]:
        shard_crops: list[Crop] = []
        payloads: list[Payload] = []
        shard_bytes = 0
        for crop, payload, byte_count in self._iter_payloads(crops, allow_references):
            shard_crops.append(crop)
            payloads.append(payload)
            shard_bytes += byte_count
            if len(shard_crops) == MAX_SHARD_OBJECTS or shard_bytes >= MAX_SHARD_BYTES:
                yield _PendingShard(shard_crops, shard_bytes, self._submit_shard(pickle.dumps(payloads), requested))
                shard_crops = []
                payloads = []
                shard_bytes = 0
        if shard_crops:
            yield _PendingShard(shard_crops, shard_bytes, self._submit_shard(pickle.dumps(payloads), requested))

    def _iter_payloads(self, crops: Iterable[Crop], allow_references: bool) -> Iterator[tuple[Crop, Payload, int]]:
        """Yield each crop with its payload and byte count. The payload is a reference where a worker can read one."""
        for batch in batched(estimate_crop_bytes(crops), DECODE_BATCH_SIZE, strict=False):
            use_references = allow_references and self._access_failure_count < MAX_ACCESS_FAILURES
            prefetch_crops([crop for crop, _ in batch if not (use_references and crop.stored_bytes)])
            for crop, byte_count in batch:
                if use_references and crop.stored_bytes:
                    yield crop, crop.original or crop.load, byte_count  # type: ignore[misc]
                else:
                    content = _read_content_or_error(crop)
                    content_bytes = len(content) if isinstance(content, bytes | str) else content.size
                    yield crop, content, max(byte_count, content_bytes)

    def _collect_shard(
        self, shard: _PendingShard, read_report: ReadReport, requested: RequestedOutputs
    ) -> Iterator[ScoredCrop]:
        """Yield the results of `shard`, resubmitting it with content if the worker could not read its files."""
        if (results := shard.wait_for_results()) is None:
            self._access_failure_count += 1
            for retry in self._submit_crops(shard.crops, requested, allow_references=False):
                yield from _unpack_results(retry.crops, retry.wait_for_results(), read_report)
        else:
            if self._access_failure_count < MAX_ACCESS_FAILURES:
                self._access_failure_count = 0
            yield from _unpack_results(shard.crops, results, read_report)


def estimate_crop_bytes(crops: Iterable[Crop]) -> Iterator[tuple[Crop, int]]:
    """Yield each crop with its `stored_bytes`, plus OPEN_FILE_BYTES if it is the first from its container."""
    previous_container = None
    for crop in crops:
        container = crop.source if crop.original else crop.container_path
        yield crop, crop.stored_bytes + OPEN_FILE_BYTES * (container != previous_container)
        previous_container = container


def _read_content_or_error(crop: Crop) -> Content:
    try:
        return read_crop_content(crop)
    except UnreadableError as error:
        return str(error)


def _unpack_results(crops: list[Crop], results: ShardResults | None, read_report: ReadReport) -> Iterator[ScoredCrop]:
    assert results, "score_shard returns None only for payloads that are references"
    for index, reason in results.errors.items():
        read_report.record_unreadable(crops[index], reason)
    readable_crops = (crop for index, crop in enumerate(crops) if index not in results.errors)
    for crop, row in zip(readable_crops, results.rows, strict=True):
        values, probabilities, features, statistics, sizes, descriptor = row
        read_report.count_crop(crop)
        yield ScoredCrop(
            crop,
            Prediction(crop.id, crop.source, crop.sample, *values),
            _NO_PROBABILITIES if probabilities is None else probabilities,
            _NO_FEATURES if features is None else features,
            statistics and ImageStatistics(*statistics),
            sizes and Sizes(*sizes),
            descriptor,
        )
