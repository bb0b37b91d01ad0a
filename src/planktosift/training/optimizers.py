"""Optimisers, their parameter groups, and layer-wise learning rates."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from planktosift.config.training import TrainingConfig
from planktosift.training.hardware import Hardware
from planktosift.training.muon import Muon, select_muon_weights
from planktosift.training.networks.network import Network

# The number of steps in which the learning rate decays from the last layer to the first.
LR_DECAY_STEPS = 12
# The key of a parameter group's learning rate relative to `train.learning_rate`. Checkpoints store it.
LR_SCALE_KEY = "share"


def create_optimizers(network: Network, config: TrainingConfig, hardware: Hardware) -> list[torch.optim.Optimizer]:
    """Create the optimisers that together cover the trainable parameters. Every group has an LR_SCALE_KEY entry.

    With Muon, AdamW updates the weights that `select_muon_weights` omits. Biases and normalisation never decay.
    """
    muon_weights: set[Tensor] = set()
    lr_scales: dict[Tensor, float] = {}
    for member in network.members.values():
        lr_scales |= compute_lr_scales(member.backbone, config)
        if config.optimizer == "muon":
            muon_weights.update(select_muon_weights(member.backbone))

    def build_groups(*, for_muon: bool) -> list[dict[str, Any]]:
        groups = defaultdict(list)
        for weight in network.parameters():
            if weight.requires_grad and (weight in muon_weights) == for_muon:
                groups[lr_scales.get(weight, 1.0), config.weight_decay if weight.ndim > 1 else 0.0].append(weight)
        return [
            {"params": weights, LR_SCALE_KEY: scale, "weight_decay": decay}
            for (scale, decay), weights in groups.items()
        ]

    if config.optimizer == "sgd":
        return [torch.optim.SGD(build_groups(for_muon=False), config.learning_rate, momentum=0.9)]
    adamw = torch.optim.AdamW(build_groups(for_muon=False), config.learning_rate, fused=True)
    if not (muon_groups := build_groups(for_muon=True)):
        return [adamw]
    dtype = torch.bfloat16 if hardware.precision == "bfloat16" else torch.float32
    return [adamw, Muon(muon_groups, config.learning_rate, config.weight_decay, dtype)]


def freeze_layers(backbone: nn.Module, fraction: float) -> None:
    """Freeze the first `fraction` of the layers. They have the largest feature maps, so their gradients cost most."""
    remaining_count = int(fraction * sum(isinstance(module, nn.Conv2d | nn.Linear) for module in backbone.modules()))
    for module in backbone.modules():
        remaining_count -= isinstance(module, nn.Conv2d | nn.Linear)
        if remaining_count < 0:
            return
        for weight in module.parameters(recurse=False):
            weight.requires_grad_(False)


def compute_lr_scales(backbone: nn.Module, config: TrainingConfig) -> dict[Tensor, float]:
    """Return each weight's relative learning rate, which decays geometrically towards the first layer.

    Early layers transfer best from pretraining. timm's layer decay gives a weight 0.75 to 2 times these rates, and
    therefore a different model (benchmarks/choices.py).
    """
    weights = list(backbone.parameters())
    ratio = config.first_layer_share / config.last_layer_share
    depths = (round(LR_DECAY_STEPS * (1 - index / len(weights))) / LR_DECAY_STEPS for index in range(len(weights)))
    return {weight: config.last_layer_share * ratio**depth for weight, depth in zip(weights, depths, strict=True)}
