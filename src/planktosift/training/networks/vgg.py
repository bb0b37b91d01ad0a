"""VGG-11 with batch normalisation, in its usual form for 32 px: the baseline in the case study of Pu et al."""

from torch import nn

STAGE_WIDTHS = ((64,), (128,), (256, 256), (512, 512), (512, 512))
INPUT_SIZE = 32


def build_vgg_11(channels: int) -> tuple[nn.Module, int]:
    """Return the backbone, which first resizes its input to INPUT_SIZE, and the number of its features."""
    layers: list[nn.Module] = [nn.AdaptiveAvgPool2d(INPUT_SIZE)]
    for widths in STAGE_WIDTHS:
        for width in widths:
            layers += [nn.Conv2d(channels, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU()]
            channels = width
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers, nn.Flatten()), channels
