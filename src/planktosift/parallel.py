"""Thread counts, and a lock for work that only sometimes gains from threads."""

import threading
import time
from collections.abc import Generator
from contextlib import contextmanager

# More threads than this only wait for the interpreter lock.
MAX_THREADS = 16
SLOW_ITEM_SECONDS = 0.0015
CONCURRENT_BATCH_COUNT = 30


def count_usable_cores() -> int:
    """Return the number of cores within this process's affinity and a container's CPU quota."""
    import joblib  # Imported here because workers never call this.

    return joblib.cpu_count()


def get_default_thread_count() -> int:
    return min(count_usable_cores(), MAX_THREADS)


class AdaptiveLock:
    """Serialise batches of fast items, and let batches of slow items run concurrently.

    Work on a small crop is many short calls, so concurrent threads mostly contend for the interpreter lock. Large crops
    and slow disks release it for long enough to gain. A batch is timed while it holds the lock. If it takes over
    SLOW_ITEM_SECONDS an item, the next CONCURRENT_BATCH_COUNT batches run unlocked. benchmarks/choices.py measures it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unlocked_batch_count = 0

    @contextmanager
    def take(self, item_count: int) -> Generator[None]:
        with self._lock:
            self._unlocked_batch_count -= 1
            if self._unlocked_batch_count < 0:
                start_time = time.perf_counter()
                yield
                is_slow = time.perf_counter() - start_time > SLOW_ITEM_SECONDS * item_count
                self._unlocked_batch_count = CONCURRENT_BATCH_COUNT if is_slow else 0
                return
        yield
