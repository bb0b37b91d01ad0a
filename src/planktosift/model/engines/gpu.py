"""Inference on an NVIDIA GPU, with torch."""

import ctypes
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from planktosift.detectors.outputs import Outputs
from planktosift.imaging.decoding import Pixels
from planktosift.imaging.preprocessing import Preprocessing
from planktosift.model.engines.cpu import InferenceFunction
from planktosift.model.filenames import WEIGHTS_FILE

# Every batch is padded to this size, so that an image's result does not depend on the other images in its batch.
BATCH_SIZE = 128


def has_gpu() -> bool:
    """Return whether torch can use CUDA. torch takes seconds to import, so the driver is checked first."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return False
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    if not all(map(find_spec, ("torch", "timm"))):
        return False
    import torch

    return torch.cuda.is_available()


def create_torch_engine(
    directory: Path,
    network_config: Mapping[str, Any],
    class_count: int,
    preprocessing: Preprocessing,
    *,
    precision: str,
    device: str,
) -> InferenceFunction:
    """Load the weights in `directory` for `device`. A `precision` of bfloat16 selects mixed precision, else float32."""
    from safetensors.torch import load_file

    from planktosift.config.training import NetworkConfig
    from planktosift.training.hardware import select_hardware
    from planktosift.training.inference import compute_outputs
    from planktosift.training.networks.factory import build_network

    config = NetworkConfig(**network_config).without_weights()
    network = build_network(config, class_count, preprocessing.size, preprocessing.channels)
    network.load_state_dict(load_file(directory / WEIGHTS_FILE))
    hardware = select_hardware(device, "auto" if precision == "bfloat16" else "float32")
    # cuDNN takes seconds to plan a network for each calling thread, so all calls run on one thread.
    executor = ThreadPoolExecutor(1)

    def infer_batch(images: Pixels) -> Outputs:
        rows = np.arange(len(images))
        return executor.submit(compute_outputs, network, images, rows, hardware, padded_batch_size=BATCH_SIZE).result()

    return infer_batch
