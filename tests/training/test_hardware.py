"""The device, the precision and the thread count."""

import pytest
import torch

from planktosift.training import hardware
from planktosift.training.hardware import adapt_thread_count, select_hardware


@pytest.mark.parametrize(("has_omp_num_threads", "expected"), [(False, [4, 3, 1, 4, 2]), (True, [4] * 5)])
def test_thread_count_adapts_to_load(monkeypatch, has_omp_num_threads, expected):
    # The real clocks would include the load of the test suite itself.
    clock_readings = iter([(0, 0), (10, 2), (20, 11), (30, 51), (40, 52), (50, 72)])
    thread_counts = [4]
    monkeypatch.setattr(hardware, "_read_clocks", lambda: next(clock_readings))
    monkeypatch.setattr(hardware, "LOAD_WINDOW_SECONDS", -100)
    monkeypatch.setattr(hardware.os, "cpu_count", lambda: 4)
    monkeypatch.setattr(torch, "get_num_threads", lambda: thread_counts[-1])
    monkeypatch.setattr(torch, "set_num_threads", thread_counts.append)
    if not has_omp_num_threads:
        monkeypatch.delenv("OMP_NUM_THREADS")
    with adapt_thread_count() as update_thread_count:
        for expected_count in expected:
            update_thread_count()
            assert thread_counts[-1] == expected_count
    assert thread_counts[-1] == 4


@pytest.mark.parametrize(
    ("has_cuda", "has_bfloat16", "expected"),
    [
        (True, True, ("cuda", "bfloat16")),
        (True, False, ("cuda", "float16")),
        (False, True, ("cpu", "bfloat16")),
        (False, False, ("cpu", "float32")),
    ],
)
def test_auto_precision(monkeypatch, has_cuda, has_bfloat16, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: has_bfloat16)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bfloat16})
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    assert select_hardware() == expected
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    assert select_hardware("cpu") == ("cpu", "float32")
