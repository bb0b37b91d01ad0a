"""Hold a lock through a long job, releasing it periodically so that waiting jobs can run."""

import time
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, ExitStack, contextmanager

# Many times the interval at which a waiting process polls the lock.
YIELD_SECONDS = 0.3

type YieldLock = Callable[[], None]


@contextmanager
def hold_cooperatively(acquire_lock: Callable[[], AbstractContextManager[None]]) -> Generator[YieldLock]:
    """Hold the lock of `acquire_lock`, and yield a function that releases it and blocks until it is reacquired."""
    with ExitStack() as stack:

        def yield_lock() -> None:
            stack.close()
            time.sleep(YIELD_SECONDS)
            stack.enter_context(acquire_lock())

        stack.enter_context(acquire_lock())
        yield yield_lock
