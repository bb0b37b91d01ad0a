"""Batched inference with torch."""

import numpy as np
import torch
from numpy.typing import NDArray

from planktosift.detectors.outputs import Outputs
from planktosift.io.image_store import ImageArray
from planktosift.training.hardware import Hardware
from planktosift.training.networks.network import Network

BATCH_SIZE = 64


@torch.no_grad()
def compute_outputs(
    network: Network,
    images: ImageArray,
    rows: NDArray[np.intp],
    hardware: Hardware,
    *,
    single_pass: bool = False,
    padded_batch_size: int | None = None,
) -> Outputs:
    """Return the float32 features and logits of `images[rows]`, leaving `network` on the device in evaluation mode.

    `single_pass` disables partners and flips. With `padded_batch_size`, every batch is padded to that size, so that an
    image's result does not depend on the size of its batch.
    """
    network.to(hardware.device).eval()
    forward = network.forward_single if single_pass else network
    batch_size = padded_batch_size or BATCH_SIZE
    results = []
    for start in range(0, len(rows), batch_size):
        batch_rows = rows[start : start + batch_size]
        padded_rows = np.resize(batch_rows, padded_batch_size or len(batch_rows))
        with hardware.autocast():
            outputs = forward(torch.from_numpy(images[padded_rows]).to(hardware.device))
        results.append([output[: len(batch_rows)].float().cpu().numpy() for output in outputs])
    return Outputs(*map(np.concatenate, zip(*results, strict=True)))
