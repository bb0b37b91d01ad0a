"""Run a network over packed images, and write its outputs to disk."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from planktosift.detectors.outputs import Outputs
from planktosift.io.image_store import ImageArray
from planktosift.io.loader import DECODE_BATCH_SIZE
from planktosift.model.engines.cpu import InferenceFunction
from planktosift.parallel import get_default_thread_count
from planktosift.terminal import track_progress
from planktosift.workspace.layout import Workspace


def infer_batches(engine: InferenceFunction, batches: Iterable[NDArray[np.uint8]]) -> Iterator[Outputs]:
    """Yield the outputs of each batch in order, using a thread pool and bounded memory."""
    thread_count = get_default_thread_count()
    with ThreadPoolExecutor(thread_count) as executor:
        yield from executor.map(engine, batches, buffersize=2 * thread_count)


def store_outputs(workspace: Workspace, engine: InferenceFunction, images: ImageArray) -> None:
    """Write the features and logits of `images` as two float32 arrays, each with a row for every image."""
    workspace.features.parent.mkdir(parents=True, exist_ok=True)
    probe_outputs = engine(np.zeros((1, *images.shape[1:]), np.uint8))
    arrays = [
        np.lib.format.open_memmap(path, "w+", np.float32, (len(images), probe.shape[1]))
        for path, probe in zip((workspace.features, workspace.logits), probe_outputs, strict=True)
    ]
    batches = [slice(start, start + DECODE_BATCH_SIZE) for start in range(0, len(images), DECODE_BATCH_SIZE)]
    with track_progress("Running the network", len(images)) as advance:
        for batch, outputs in zip(batches, infer_batches(engine, (images[batch] for batch in batches)), strict=True):
            for array, values in zip(arrays, outputs, strict=True):
                array[batch] = values
            advance(len(outputs.logits))
    for array in arrays:
        array.flush()
