"""The wide residual network of Zagoruyko and Komodakis 2016, with adaptive pooling so that any image size works.

https://arxiv.org/abs/1605.07146
"""

from torch import Tensor, nn


class ResidualBlock(nn.Module):
    """A pre-activation block. Its attribute names are keys of a bundle's weights.safetensors."""

    def __init__(self, in_channels: int, out_channels: int, stride: int, dropout: float) -> None:
        super().__init__()
        self.activate = nn.Sequential(nn.BatchNorm2d(in_channels), nn.ReLU())
        self.residual = nn.Sequential(
            nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False),
            nn.BatchNorm2d(out_channels),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Conv2d(out_channels, out_channels, 3, 1, 1, bias=False),
        )
        is_identity = in_channels == out_channels
        self.project = None if is_identity else nn.Conv2d(in_channels, out_channels, 1, stride, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        activated = self.activate(x)
        return self.residual(activated) + (x if self.project is None else self.project(activated))


def build_wide_resnet(depth: int, widen_factor: int, channels: int, dropout: float) -> tuple[nn.Module, int]:
    """Return the backbone, up to its pooled features, and the number of those features."""
    width = 16
    layers: list[nn.Module] = [nn.Conv2d(channels, width, 3, 1, 1, bias=False)]
    for stage in range(3):
        out_channels = 16 * widen_factor * 2**stage
        for block in range((depth - 4) // 6):
            layers.append(ResidualBlock(width, out_channels, 2 if stage and not block else 1, dropout))
            width = out_channels
    network = nn.Sequential(*layers, nn.BatchNorm2d(width), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
    return network, width
