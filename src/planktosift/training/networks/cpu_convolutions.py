"""A faster backward pass for mobile networks' convolutions, in bfloat16 on a CPU.

oneDNN has no depthwise kernel for the input gradient of a strided convolution, or for the gradient of weights wider
than 3, and its general kernels then take half of the training time. Both gradients are rewritten here as operations
that it optimises. There is no gain in float32.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.grad import conv2d_weight

# The cost of the weight gradient is input pixels x output pixels. Above this product, oneDNN's kernel is faster.
MAX_PIXEL_PAIRS = 2**15


@cache
def _build_tap_matrix(height: int, width: int, kernel_size: int, stride: int) -> Tensor:
    """Return a (output pixel, input pixel) x weight matrix, which is 1 where that weight connects the two pixels."""
    basis = torch.eye(height * width).view(-1, 1, height, width)
    return functional.unfold(basis, kernel_size, padding=kernel_size // 2, stride=stride).permute(2, 0, 1).flatten(0, 1)


class _DepthwiseFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, stride: int) -> Tensor:
        context.save_for_backward(inputs, weight)
        context.stride = stride
        return functional.conv2d(inputs, weight, None, stride, weight.shape[-1] // 2, groups=len(weight))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        inputs, weight = context.saved_tensors
        stride = context.stride
        channels, _, _, kernel_size = weight.shape
        padding = kernel_size // 2
        dilated_gradient = gradient
        if stride > 1:
            dilated_gradient = torch.zeros_like(inputs)
            dilated_gradient[..., ::stride, ::stride] = gradient
        input_gradient = functional.conv2d(dilated_gradient, weight.flip(2, 3), padding=padding, groups=channels)

        if kernel_size <= 3 or inputs[0, 0].numel() * gradient[0, 0].numel() > MAX_PIXEL_PAIRS:
            weight_gradient = conv2d_weight(inputs, weight.shape, gradient, stride, padding, groups=channels)
        else:
            pairs = _group_by_channel(gradient) @ _group_by_channel(inputs).mT
            taps = _build_tap_matrix(*inputs.shape[2:], kernel_size, stride)
            weight_gradient = pairs.flatten(1) @ taps.to(pairs.dtype)
        return input_gradient, weight_gradient.view(weight.shape), None


def _group_by_channel(feature_maps: Tensor) -> Tensor:
    """Reshape N x C x H x W to C x HW x N by a 2-D transpose, the only permutation that torch copies quickly."""
    batch_size, channels = feature_maps.shape[:2]
    transposed = feature_maps.permute(0, 2, 3, 1).reshape(-1, channels).T.contiguous()
    return transposed.view(channels, batch_size, -1).mT


class Depthwise(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else input.dtype
        return _DepthwiseFunction.apply(input.to(dtype), self.weight.to(dtype), self.stride[0])


class Pointwise(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        return functional.linear(input.permute(0, 2, 3, 1), self.weight.flatten(1)).permute(0, 3, 1, 2)


def optimize_convolutions(network: nn.Module) -> None:
    """Convert the eligible layers of `network` in place, keeping their weights and names.

    A training step then takes under half the time (benchmarks/choices.py).
    """
    for layer in network.modules():
        if type(layer) is not nn.Conv2d or layer.bias is not None:
            continue
        kernel_size = layer.kernel_size[0]
        stride = layer.stride[0]
        supported = (kernel_size,) * 2, (stride,) * 2, (kernel_size // 2,) * 2, (1, 1), "zeros"
        if (layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.padding_mode) != supported:
            continue
        if kernel_size == stride == layer.groups == 1:
            layer.__class__ = Pointwise
        elif kernel_size % 2 and layer.groups == layer.in_channels == layer.out_channels > 1:
            layer.__class__ = Depthwise
