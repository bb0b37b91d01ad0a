"""Multi-threaded decoding and prefetching of crops."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from typing import NamedTuple

from planktosift.errors import PlanktosiftError, UnreadableError
from planktosift.imaging.decoding import Pixels
from planktosift.io import s3
from planktosift.io.records import Crop, OriginalFile, ReadReport
from planktosift.parallel import AdaptiveLock, get_default_thread_count
from planktosift.terminal import track_progress

DECODE_BATCH_SIZE = 128
MAX_CONCURRENT_DOWNLOADS = 16


class _ReadFailure(NamedTuple):
    crop: Crop
    reason: str


def map_crops[Transformed, Result](
    crops: Iterable[Crop],
    read_report: ReadReport,
    *,
    transform: Callable[[Crop], Transformed],
    process_batch: Callable[[list[Transformed]], Iterable[Result]],
    task: str,
    threads: int | None = None,
) -> Iterator[tuple[Crop, Result]]:
    """Yield each readable crop with its result, in input order, and record the others in `read_report`.

    `transform` decodes and reduces one crop. Only its output is retained, because a decoded crop can be 50 MB.
    `process_batch` maps a batch of those outputs to one result each. `task` labels the progress display.
    """
    lock = AdaptiveLock()
    # The extra thread keeps the cores busy while another waits for the lock.
    thread_count = 1 + (threads or get_default_thread_count())

    def run_batch(batch: Sequence[Crop]) -> tuple[list[tuple[Crop, Result]], list[_ReadFailure]]:
        readable_crops: list[Crop] = []
        transformed: list[Transformed] = []
        failures: list[_ReadFailure] = []
        with lock.take(len(batch)):
            for crop in batch:
                try:
                    transformed.append(transform(crop))
                    readable_crops.append(crop)
                except UnreadableError as error:
                    failures.append(_ReadFailure(crop, str(error)))
                except MemoryError:
                    raise PlanktosiftError(f"{crop.id}: there is not enough memory to read this image.") from None
        results = list(zip(readable_crops, process_batch(transformed), strict=True)) if transformed else []
        return results, failures

    batches = map(prefetch_crops, batched(crops, DECODE_BATCH_SIZE, strict=False))
    with track_progress(task) as advance, ThreadPoolExecutor(thread_count) as pool:
        for results, failures in pool.map(run_batch, batches, buffersize=2 * thread_count):
            for crop, reason in failures:
                read_report.record_unreadable(crop, reason)
            for crop, result in results:
                read_report.count_crop(crop)
                yield crop, result
            advance(len(results))


def decode_crops[Result](
    crops: Iterable[Crop], read_report: ReadReport, transform: Callable[[Pixels], Result]
) -> Iterator[tuple[Crop, Result]]:
    """Yield each readable crop with `transform` of its pixels, and record the others in `read_report`."""
    return map_crops(
        crops, read_report, transform=lambda crop: transform(crop.load()), process_batch=iter, task="Reading images"
    )


def set_bit_depth(crops: Iterable[Crop], bit_depth: int | None) -> Iterator[Crop]:
    """Decode the files of `crops` that exceed 8 bits at `bit_depth`. With None, it is detected for each source."""
    for crop in crops:
        if crop.original:
            crop.original.bit_depth = bit_depth
        yield crop


def prefetch_crops[Batch: Sequence[Crop]](batch: Batch) -> Batch:
    """Download the remote image files of `batch`, and return `batch`."""
    prefetch_files([crop.original for crop in batch if crop.original])
    return batch


def prefetch_files(files: Sequence[OriginalFile]) -> None:
    """Download the remote ones of `files` concurrently, since latency dominates a small download."""
    remote_files = [file for file in files if file.is_remote]
    if not remote_files:
        return
    pending_files = iter(remote_files)

    def download_pending(_worker_index: int) -> None:
        for file in pending_files:
            file.prefetch()

    s3.get_client()  # Fill the cache first, so that the threads share one client.
    with ThreadPoolExecutor(MAX_CONCURRENT_DOWNLOADS) as pool:
        list(pool.map(download_pending, range(MAX_CONCURRENT_DOWNLOADS)))
