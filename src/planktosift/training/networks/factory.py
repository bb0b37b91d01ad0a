"""Building a `Network` from a timm model or a built-in backbone."""

import logging
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from torch import Tensor, nn

from planktosift.config.training import NetworkConfig
from planktosift.errors import ConfigurationError, ModelError, suggest_name
from planktosift.training.networks.network import Network
from planktosift.training.networks.vgg import build_vgg_11
from planktosift.training.networks.wide_resnet import build_wide_resnet

# These have no pretrained weights.
BUILTIN_BACKBONES = ("wrn_40_2", "vgg_11")
HUB_FILE = "model.safetensors"


def build_network(config: NetworkConfig, class_count: int, size: int, channels: int) -> Network:
    """Build the network for images of `size` x `size` x `channels`.

    A file in `config.weights` applies only to the main backbone. The partners then use pretrained weights.
    """

    def build_member(backbone: str, weights: str) -> Network:
        member = _build_member(
            backbone, weights, size, channels, class_count=class_count, dropout=config.dropout, dense=config.dense
        )
        member.flips = config.flips
        return member

    network = build_member(config.backbone, config.weights)
    partner_weights = "pretrained" if config.has_weights_file else config.weights
    network.partners.extend(build_member(partner, partner_weights) for partner in config.partners)
    return network


def build_frozen_teacher(backbone: str, size: int, channels: int) -> Network:
    """Build a pretrained feature extractor. It omits the last stage, whose features are too specific to ImageNet."""
    return _build_member(backbone, "pretrained", size, channels, class_count=1, use_statistics_pooling=True).eval()


class _StatisticsPooling(nn.Module):
    """Concatenates the mean and the standard deviation of each feature map of `body`."""

    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, images: Tensor) -> Tensor:
        stages = self.body(images)
        means, squares = (torch.cat([maps.float().pow(power).mean((2, 3)) for maps in stages], 1) for power in (1, 2))
        return torch.cat([means, (squares - means.square()).clamp(min=0).sqrt()], 1)


def _build_member(
    backbone: str,
    weights: str,
    size: int,
    channels: int,
    *,
    class_count: int,
    dropout: float = 0,
    dense: Sequence[int] = (),
    use_statistics_pooling: bool = False,
) -> Network:
    if backbone in BUILTIN_BACKBONES:
        if weights != "none":
            raise ConfigurationError(f"{backbone} trains from scratch. Set network.weights to none in params.yaml.")
        layers, width = build_vgg_11(channels) if backbone == "vgg_11" else build_wide_resnet(40, 2, channels, dropout)
        return Network(layers, [width, *dense], class_count, [0.5] * channels, [0.25] * channels)

    timm_config = _get_timm_config(backbone)
    options: dict[str, Any] = {"drop_rate": dropout} if dropout else {}
    options |= {"features_only": True, "out_indices": (-3, -2)} if use_statistics_pooling else {"num_classes": 0}
    if timm_config.fixed_input_size:
        options["img_size"] = size
    if weights != "none":
        is_pretrained = weights == "pretrained"
        path = _download_weights(backbone, timm_config.hf_hub_id) if is_pretrained else Path(weights).expanduser()
        options |= {"pretrained": True, "pretrained_cfg_overlay": {"file": str(path), "custom_load": False}}
    try:
        body = timm.create_model(backbone, in_chans=channels, **options)
        if use_statistics_pooling:
            body = _StatisticsPooling(body)
        with torch.no_grad():
            width = body.eval()(torch.zeros(1, channels, size, size)).shape[1]
    except Exception as error:  # timm reports a wrong size or checkpoint through many types, including AssertionError.
        raise ConfigurationError(
            f"Cannot build {backbone} at {size} px with the weights '{weights}': {str(error)[:200]}\n"
            "Check the settings under network and teacher, and image.size, in params.yaml."
        ) from error
    mean, std = ([fmean(values)] if channels == 1 else list(values) for values in (timm_config.mean, timm_config.std))
    return Network(body, [width, *dense], class_count, mean, std)


def _get_timm_config(backbone: str) -> Any:
    try:
        timm_config = timm.get_pretrained_cfg(backbone) if timm.is_model(backbone) else None
    except RuntimeError:
        timm_config = None
    if timm_config is None:
        names = [*BUILTIN_BACKBONES, *timm.list_pretrained()]
        raise ConfigurationError(f"params.yaml: timm has no '{backbone}'. {suggest_name(backbone, names)}")
    return timm_config


def _download_weights(backbone: str, repository: str | None) -> Path:
    """Return the path of the weights in the hub's cache, making no request if they are already there."""
    if not repository:
        raise ConfigurationError(f"{backbone} has no weights on the model hub. Set network.weights to a file, or none.")
    if isinstance(cached_path := try_to_load_from_cache(repository, HUB_FILE), str):
        return Path(cached_path)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return Path(hf_hub_download(repository, HUB_FILE))
    except Exception as error:  # The hub client propagates the exceptions of its HTTP library.
        raise ModelError(
            f"Cannot download {backbone} from the model hub ({type(error).__name__}). Check the connection, or fetch "
            f"https://huggingface.co/{repository}/resolve/main/{HUB_FILE} on another computer and set "
            "network.weights in params.yaml to that file. A teacher cannot come from a file: leave it empty."
        ) from error
