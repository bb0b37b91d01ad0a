"""Muon (Jordan et al. 2024): momentum that is orthogonalised for each weight matrix before it is applied.

`torch.optim.Muon` accepts no convolution weights. It and timm's compute only in bfloat16, which many CPUs emulate, and
timm's is no faster and gives different updates (benchmarks/choices.py). https://kellerjordan.github.io/posts/muon/
"""

import math
from collections import defaultdict

import torch
from torch import Tensor, nn
from torch.optim.optimizer import ParamsT

MOMENTUM = 0.9
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_ITERATIONS = 5
# The cost is quadratic in a matrix's smaller dimension. Above this, it is comparable to that of the backward pass.
MAX_SHORT_SIDE = 256


def select_muon_weights(module: nn.Module) -> list[Tensor]:
    """Return the weights of `module` that mix channels and whose smaller dimension is at most MAX_SHORT_SIDE."""
    weights = (
        layer.weight
        for layer in module.modules()
        if isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv2d) and layer.groups == 1)
    )
    return [weight for weight in weights if min(weight.flatten(1).shape) <= MAX_SHORT_SIDE]


def orthogonalise(matrices: Tensor) -> Tensor:
    """Approximate U V' for each matrix U S V' of a batch (B x M x N), by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(NEWTON_SCHULZ_ITERATIONS):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(matrices, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), matrices, beta=a)
    return matrices


class Muon(torch.optim.Optimizer):
    def __init__(self, params: ParamsT, lr: float, weight_decay: float, dtype: torch.dtype) -> None:
        """`dtype` is the precision of the orthogonalisation."""
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        entries_by_shape = defaultdict(list)
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                state = self.state[weight]
                if not state:
                    state["momentum"] = torch.zeros_like(weight)
                momentum = state["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
                nesterov_update = weight.grad.lerp(momentum, MOMENTUM).flatten(1)
                entries_by_shape[nesterov_update.shape].append((weight, group, nesterov_update))
        for shape, entries in entries_by_shape.items():
            weights, groups, nesterov_updates = zip(*entries, strict=True)
            updates = orthogonalise(torch.stack(nesterov_updates).to(self.dtype))
            for weight, group, update in zip(weights, groups, updates, strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                # This scale matches AdamW's update size, so that one learning rate serves both (Liu et al. 2025).
                weight.sub_(update.reshape(weight.shape), alpha=group["lr"] * 0.2 * math.sqrt(max(shape)))
