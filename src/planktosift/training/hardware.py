"""Selecting the device, the precision and the thread count for training."""

import os
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager
from typing import NamedTuple

import psutil
import torch

from planktosift.errors import ConfigurationError
from planktosift.parallel import count_usable_cores

# The CPU load of other processes is averaged over this interval.
LOAD_WINDOW_SECONDS = 2


class Hardware(NamedTuple):
    device: str
    precision: str

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device, getattr(torch, self.precision), enabled=self.precision != "float32")


def select_hardware(device: str = "auto", precision: str = "auto") -> Hardware:
    """Resolve `auto` values, and limit torch's thread count to the usable cores."""
    is_available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if device == "auto":
        device = next(name for name in is_available if is_available[name])
    elif not is_available[device]:
        raise ConfigurationError(f"train.device is {device}, which this computer does not have. Set it to auto.")
    # torch counts the host's cores and ignores a container's CPU quota.
    torch.set_num_threads(min(torch.get_num_threads(), count_usable_cores()))
    return Hardware(device, _select_precision(device) if precision == "auto" else precision)


@contextmanager
def adapt_thread_count() -> Generator[Callable[[], None]]:
    """Yield a function to call between steps, which limits torch to the cores that other processes leave idle.

    torch's threads synchronise thousands of times in a step, so one descheduled thread stalls them all. The thread
    count affects floating-point rounding, so it stays fixed if the user has set OMP_NUM_THREADS.
    """
    max_threads = torch.get_num_threads()
    window_start, cpu_start = _read_clocks()

    def update_thread_count() -> None:
        nonlocal window_start, cpu_start
        if "OMP_NUM_THREADS" in os.environ or time.monotonic() - window_start < LOAD_WINDOW_SECONDS:
            return
        now, cpu_now = _read_clocks()
        busy_cores = round((cpu_now - cpu_start) / (now - window_start))
        torch.set_num_threads(max(1, min(max_threads, (os.cpu_count() or 1) - busy_cores)))
        window_start = now
        cpu_start = cpu_now

    try:
        yield update_thread_count
    finally:
        torch.set_num_threads(max_threads)


def _read_clocks() -> tuple[float, float]:
    """Return the monotonic time and the cumulative CPU time of all other processes, in seconds."""
    cpu_times = psutil.cpu_times()
    return time.monotonic(), cpu_times.user + cpu_times.system - time.process_time()


def _select_precision(device: str) -> str:
    """Select half precision only if it is native. Emulated, it is several times slower than float32."""
    if device == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    # get_cpu_capability respects ATEN_CPU_CAPABILITY; get_capabilities does not.
    capabilities = torch.cpu.get_capabilities() if torch.backends.cpu.get_cpu_capability() == "AVX512" else {}
    has_bfloat16 = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
    return "bfloat16" if device == "cpu" and has_bfloat16 else "float32"
