"""Inference on the CPU, with OpenVINO."""

import os
import platform
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import openvino
from numpy.typing import NDArray

from planktosift.detectors.outputs import Outputs
from planktosift.imaging.decoding import Pixels
from planktosift.io.image_store import ImageArray
from planktosift.parallel import get_default_thread_count

# Every batch is padded to a fixed size, so that an image's result does not depend on the other images in its batch.
BATCH_SIZE = 16
# An int8 network has smaller feature maps, so more of them fit in the CPU cache.
INT8_BATCH_SIZE = 32
ROWS_PER_TASK = 8 * BATCH_SIZE

type InferenceFunction = Callable[[Pixels], Outputs]
"""Maps N x size x size x channels input images to their outputs."""


@cache
def _get_core() -> openvino.Core:
    return openvino.Core()


def has_bfloat16() -> bool:
    # If oneDNN is restricted to AVX2, OpenVINO still reports BF16 but cannot compile for it.
    is_restricted = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper().startswith("AVX2")
    return not is_restricted and "BF16" in _get_core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def has_int8() -> bool:
    # On architectures other than x86, OpenVINO emulates many int8 operations.
    return platform.machine().lower() in ("x86_64", "amd64")


class CpuEngine:
    """An InferenceFunction whose calls each use one core. Callers use threads, so decoding overlaps with inference."""

    def __init__(self, graph: Path, precision: str = "float32", thread_count: int | None = None) -> None:
        """Compile the ONNX file `graph` for up to `thread_count` concurrent calls.

        Floating-point operations use bfloat16 if that is `precision` and the CPU supports it, otherwise float32.
        """
        thread_count = thread_count or get_default_thread_count()
        self._batch_size = INT8_BATCH_SIZE if precision == "int8" else BATCH_SIZE
        model = _get_core().read_model(graph)
        image_shape = [dimension.get_length() for dimension in model.input().get_partial_shape()[1:]]
        model.reshape([self._batch_size, *image_shape])
        options = {
            "INFERENCE_PRECISION_HINT": "bf16" if precision == "bfloat16" and has_bfloat16() else "f32",
            "NUM_STREAMS": thread_count,
            "INFERENCE_NUM_THREADS": thread_count,
            "ENABLE_CPU_PINNING": False,
        }
        self._compiled_model = _get_core().compile_model(model, "CPU", options)
        self._thread_local = threading.local()
        # Warm up: OpenVINO's bindings can deadlock if two threads make the process's first call concurrently.
        self(np.zeros((1, *image_shape), np.uint8))

    def __call__(self, images: Pixels) -> Outputs:
        if not hasattr(self._thread_local, "request"):
            self._thread_local.request = self._compiled_model.create_infer_request()
        request = self._thread_local.request
        outputs = Outputs(
            *(np.empty((len(images), port.shape[1]), np.float32) for port in self._compiled_model.outputs)
        )
        for start in range(0, len(images), self._batch_size):
            batch = images[start : start + self._batch_size]
            request.get_input_tensor().data[: len(batch)] = batch
            for output, batch_output in zip(outputs, request.infer(share_outputs=True).to_tuple(), strict=True):
                output[start : start + len(batch)] = batch_output[: len(batch)]
        return outputs


def infer_rows(engine: InferenceFunction, images: ImageArray, rows: NDArray[np.intp]) -> Outputs:
    """Return the outputs for `images[rows]`, computed on all cores."""
    thread_count = get_default_thread_count()
    chunks = (images[rows[start : start + ROWS_PER_TASK]] for start in range(0, len(rows), ROWS_PER_TASK))
    with ThreadPoolExecutor(thread_count) as executor:
        chunk_outputs = list(executor.map(engine, chunks, buffersize=2 * thread_count))
    return Outputs(*map(np.concatenate, zip(*chunk_outputs, strict=True)))
