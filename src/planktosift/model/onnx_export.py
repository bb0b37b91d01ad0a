"""Export of a trained network to a bundle's weights file and ONNX graph."""

import copy
import logging
import warnings
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path

import onnx
import torch
from safetensors.torch import save
from torch import Tensor, nn

from planktosift.imaging.preprocessing import Preprocessing
from planktosift.model.filenames import GRAPH_FILE, WEIGHTS_FILE
from planktosift.training.networks.network import Network

OPSET_VERSION = 18
EXPORTER_LOGGERS = ("torch.onnx", "torch.export", "onnxscript", "onnx_ir")


def export_network(network: Network, preprocessing: Preprocessing, directory: Path) -> None:
    """Write `WEIGHTS_FILE` and `GRAPH_FILE` to `directory`, leaving `network` on the CPU in evaluation mode.

    The graph maps `images` (batch x size x size x channels, uint8) to `features` and `logits`.
    """
    network = network.cpu().eval()
    weights = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
    (directory / WEIGHTS_FILE).write_bytes(save(weights))
    # torch.export would treat a batch size of 1 as a constant.
    example = torch.zeros(2, preprocessing.size, preprocessing.size, preprocessing.channels, dtype=torch.uint8)
    with _suppress_exporter_output():
        program = torch.onnx.export(
            _replace_global_pooling(network),
            (example,),
            input_names=["images"],
            output_names=["features", "logits"],
            dynamic_shapes=({0: "batch"},),
            opset_version=OPSET_VERSION,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    _strip_metadata(model.graph)
    onnx.save(model, directory / GRAPH_FILE)


class _SpatialMean(nn.Module):
    def forward(self, feature_maps: Tensor) -> Tensor:
        return feature_maps.mean((2, 3), keepdim=True)


def _replace_global_pooling(network: Network) -> Network:
    """Return a copy of `network` with `_SpatialMean` for each `AdaptiveAvgPool2d(1)`.

    On channels-last input, that layer is exported with an `as_strided`, which becomes a Gather over computed indices.
    """
    network = copy.deepcopy(network)
    for name, module in list(network.named_modules()):
        if isinstance(module, nn.AdaptiveAvgPool2d) and module.output_size in (1, (1, 1)):
            network.set_submodule(name, _SpatialMean())
    return network


def _strip_metadata(graph: onnx.GraphProto) -> None:
    """Delete the exporter's stack traces, whose local paths would be published with a bundle and change its digest."""
    for element in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        element.ClearField("metadata_props")
        element.ClearField("doc_string")


@contextmanager
def _suppress_exporter_output() -> Generator[None]:
    levels = {logger: logger.level for logger in map(logging.getLogger, EXPORTER_LOGGERS)}
    for logger in levels:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
