"""Post-training quantization of an exported network's most expensive convolutions to int8.

The quantizers of ONNX Runtime and NNCF round each weight independently, which costs these small networks up to one
percentage point of accuracy.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import openvino
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from planktosift.detectors.outputs import Arrays
from planktosift.model.engines.gptq import round_weights

# Networks with other operators, such as attention or smooth activations, are faster in bfloat16.
SUPPORTED_OPERATORS = {
    *("Add", "Cast", "Clip", "Conv", "Div", "Gemm", "MaxPool", "ReduceMean", "Relu", "Reshape", "Sub", "Transpose"),
    # Graphs from release 0.4 and earlier have these too.
    *("Constant", "Flatten", "GlobalAveragePool"),
}
# With larger weights, the sum over two channels overflows int16 on a CPU without VNNI.
MAX_WEIGHT = 63
MAX_SINGLE_CHANNEL_WEIGHT = 127
MIN_INPUT_CHANNELS = 8
# Each input channel is divided by max(its magnitude / the largest magnitude, MIN_RELATIVE_MAGNITUDE) to the power
# SMOOTHING_EXPONENT before rounding, and its weights are multiplied by the same factor (SmoothQuant, Xiao et al. 2023).
SMOOTHING_EXPONENT = 0.4
MIN_RELATIVE_MAGNITUDE = 0.05
# Exchanges N and H in N x C x H x W.
SWAP_BATCH_AND_HEIGHT = (2, 1, 0, 3)
CALIBRATION_BATCH_SIZE = 16
PATCHES_PER_BATCH = 1000


class _ConvolutionObserver:
    """Accumulates the range, mean and scatter matrix of one convolution's input."""

    def __init__(self, node: onnx.NodeProto) -> None:
        self._attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        self._batch_ranges: list[NDArray[np.float32]] = []
        self._batch_means: list[NDArray[np.float32]] = []
        self._scatter: Any = 0
        self.is_single_pixel = False

    def observe_batch(self, feature_maps: NDArray[np.float32], rng: np.random.Generator) -> None:
        """Add the statistics of `feature_maps` (N x C x H x W), from up to PATCHES_PER_BATCH random patches."""
        kernel_shape = self._attributes["kernel_shape"]
        top, left, bottom, right = self._attributes["pads"]
        row_stride, column_stride = self._attributes["strides"]
        self.is_single_pixel = feature_maps[0, 0].size == np.prod(kernel_shape) == 1
        self._batch_ranges.append(
            np.stack([feature_maps.min((0, 2, 3), initial=0), feature_maps.max((0, 2, 3), initial=1e-6)])
        )
        padded = np.pad(feature_maps, ((0, 0), (0, 0), (top, bottom), (left, right)))
        windows = sliding_window_view(padded, kernel_shape, (2, 3))[:, :, ::row_stride, ::column_stride]
        grid_shape = len(feature_maps), *windows.shape[2:4]
        images, rows, columns = np.unravel_index(rng.permutation(np.prod(grid_shape))[:PATCHES_PER_BATCH], grid_shape)
        patches = windows[images, :, rows, columns].reshape(len(images), -1)
        self._batch_means.append(patches.mean(0))
        patches -= self._batch_means[-1]
        self._scatter += patches.T @ patches

    def set_input_range(self, input_range: NDArray[np.float32]) -> None:
        """Replace the observed ranges with `input_range`: (minimum, maximum) x channels."""
        self._batch_ranges = [input_range]

    def compute_initializers(self, weights: NDArray[Any], bias: NDArray[Any]) -> Arrays:
        """Return the quantized weights, corrected bias and quantization parameters that `_insert_qdq_nodes` reads."""
        magnitudes = np.abs(self._batch_ranges).max((0, 1))
        channel_factors = (magnitudes / magnitudes.max()).clip(min=MIN_RELATIVE_MAGNITUDE) ** SMOOTHING_EXPONENT
        minima, maxima = (np.array(self._batch_ranges) / channel_factors).swapaxes(0, 1)
        low, high = minima.min(1).mean(), maxima.max(1).mean()
        input_scale = np.array((high - low) / 255, np.float32)
        zero_point = np.array(round(255 * low / (low - high)), np.uint8)

        patch_factors = channel_factors.repeat(weights[0, 0].size)
        smoothed_weights = weights.reshape(len(weights), -1) * patch_factors
        smoothed_mean = np.mean(self._batch_means, 0) / patch_factors
        smoothed_scatter = self._scatter.astype(np.float64) / np.outer(patch_factors, patch_factors)
        max_weight = MAX_WEIGHT if len(channel_factors) > 1 else MAX_SINGLE_CHANNEL_WEIGHT
        rounded, weight_scales = round_weights(smoothed_weights, smoothed_scatter, max_weight)
        return {
            "input_scale": input_scale,
            "zero_point": zero_point,
            "channel_scales": input_scale * channel_factors,
            "channel_zero_points": zero_point.repeat(len(channel_factors)),
            "quantized_weights": rounded.reshape(weights.shape),
            "weight_scales": weight_scales,
            "bias": bias + (smoothed_weights - rounded * weight_scales[:, None]) @ smoothed_mean,
        }


def quantize_graph(graph: Path, examples: NDArray[np.uint8], output_path: Path) -> bool:
    """Write an int8 version of the ONNX file `graph`, calibrated on `examples` (N x size x size x channels).

    Return False, and write nothing, if the graph has an operator outside SUPPORTED_OPERATORS.
    """
    model = onnx.load(graph)
    if any(node.op_type not in SUPPORTED_OPERATORS for node in model.graph.node):
        return False
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    # Convolutions with few input channels, such as depthwise ones, lose the most accuracy and gain the least speed. The
    # stem loses little on grayscale images, and in floating point its large feature maps take a fifth of the time.
    stem, *convolutions = (node for node in model.graph.node if node.op_type == "Conv")
    selected = [node for node in convolutions if arrays[node.input[1]].shape[1] >= MIN_INPUT_CHANNELS]
    is_grayscale = examples.shape[-1] == 1
    observers = _observe_inputs(graph, [stem, *selected] if is_grayscale else selected, examples)
    if is_grayscale:
        # With the range from black to white, quantization preserves all 256 gray levels.
        observers[stem.name].set_input_range(_compute_normalized_range(model.graph, arrays))
    nodes = []
    for node in model.graph.node:
        if observer := observers.get(node.name):
            weights = arrays[node.input[1]]
            bias = arrays[node.input[2]] if len(node.input) > 2 else np.zeros(len(weights), np.float32)
            for key, array in observer.compute_initializers(weights, bias).items():
                arrays[f"{node.name}/{key}"] = array
            nodes += _insert_qdq_nodes(node, observer.is_single_pixel)
        else:
            nodes.append(node)
    input_names = {name for node in nodes for name in node.input}
    initializers = [numpy_helper.from_array(array, name) for name, array in arrays.items() if name in input_names]
    model.graph.CopyFrom(helper.make_graph(nodes, "int8", model.graph.input, model.graph.output, initializers))
    onnx.save(model, output_path)
    return True


def _compute_normalized_range(graph: onnx.GraphProto, arrays: Arrays) -> NDArray[np.float32]:
    """Return the pixel values 0 and 255 after the graph's normalization, (x - mean) / std, as 2 x channels."""
    # The exporter merges equal initializers, so they are found through the nodes and not by name.
    mean, std = (
        next(arrays[node.input[1]] for node in graph.node if node.op_type == operator) for operator in ("Sub", "Div")
    )
    return ((np.array([[0], [255]], np.float32) - mean) / std).astype(np.float32)


def _observe_inputs(
    graph: Path, nodes: list[onnx.NodeProto], examples: NDArray[np.uint8]
) -> dict[str, _ConvolutionObserver]:
    """Run `graph` on `examples` in float32, and return an observer for each of `nodes` by its name."""
    model = openvino.Core().read_model(graph)
    model.add_outputs(sorted({node.input[0] for node in nodes}))
    compiled_model = openvino.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    observers = {node.name: _ConvolutionObserver(node) for node in nodes}
    rng = np.random.default_rng(0)
    for start in range(0, len(examples), CALIBRATION_BATCH_SIZE):
        tensors = compiled_model(examples[start : start + CALIBRATION_BATCH_SIZE])
        for node in nodes:
            observers[node.name].observe_batch(tensors[node.input[0]], rng)
    return observers


def _insert_qdq_nodes(node: onnx.NodeProto, is_single_pixel: bool) -> list[onnx.NodeProto]:
    """Rewire the convolution `node` in the QuantizeLinear-DequantizeLinear pattern that engines fuse.

    Return it with its new neighbours, in topological order.
    """

    def qualify_names(*keys: str) -> list[str]:
        return [f"{node.name}/{key}" for key in keys]

    source = node.input[0]
    preceding, following = [], []
    if is_single_pixel:
        # With the batch as the rows of one image, the weights are read once for each batch.
        transposed_input, transposed_output = qualify_names("transposed_input", "transposed_output")
        preceding.append(helper.make_node("Transpose", [source], [transposed_input], perm=SWAP_BATCH_AND_HEIGHT))
        following.append(helper.make_node("Transpose", [transposed_output], node.output, perm=SWAP_BATCH_AND_HEIGHT))
        source = transposed_input
        node.output[0] = transposed_output
    preceding += [
        helper.make_node(
            "QuantizeLinear",
            [source, *qualify_names("channel_scales", "channel_zero_points")],
            qualify_names("quantized_input"),
            axis=1,
        ),
        helper.make_node(
            "DequantizeLinear", qualify_names("quantized_input", "input_scale", "zero_point"), qualify_names("input")
        ),
        helper.make_node(
            "DequantizeLinear", qualify_names("quantized_weights", "weight_scales"), qualify_names("weights"), axis=0
        ),
    ]
    node.input[:] = qualify_names("input", "weights", "bias")
    return [*preceding, node, *following]
