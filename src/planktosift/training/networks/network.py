"""A backbone with a linear head, which takes packed 8-bit images."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize


class Network(nn.Module):
    """Maps images (N x S x S x C, 0 to 255) to features and logits.

    The input normalisation is a pair of buffers, so it is saved with the weights. The names of the submodules and
    buffers are the keys of a bundle's weights.safetensors, and must not change.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(
        self, backbone: nn.Module, widths: Sequence[int], class_count: int, mean: list[float], std: list[float]
    ) -> None:
        """`widths` lists the output widths of `backbone` and of any dense layers. `mean` and `std` are in [0, 1]."""
        super().__init__()
        self.backbone = backbone
        self.dense = nn.Sequential(*(layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())))
        self.head = nn.Linear(widths[-1], class_count)
        nn.init.normal_(self.head.weight, std=0.01)
        self.register_buffer("mean", 255 * torch.tensor(mean))
        self.register_buffer("deviation", 255 * torch.tensor(std))
        self.partners = nn.ModuleList()
        self.flips = False

    @property
    def members(self) -> dict[str, Network]:
        """The ensemble members (this network and its partners), by the prefix of their state-dict keys."""
        return {f"{name}.".lstrip("."): module for name, module in self.named_modules() if isinstance(module, Network)}

    def forward_single(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Run without partners or flips. Training uses this, so that no member comes to depend on the others."""
        features = self.dense(self.backbone(((images.float() - self.mean) / self.deviation).permute(0, 3, 1, 2)))
        return features, self.head(features)

    def forward_with_flips(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Run without partners. If `flips` is set, average over the four orientations that preserve the diagonal."""
        if not self.flips:
            return self.forward_single(images)
        mirrored = torch.cat([images, images.transpose(1, 2)])
        outputs = self.forward_single(torch.cat([mirrored, mirrored.flip(1, 2)]))
        features, logits = (output.float().reshape(4, -1, output.shape[1]).mean(0) for output in outputs)
        return features, logits

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return features and logits. An ensemble concatenates its L2-normalised features and averages its logits."""
        if not self.partners:
            return self.forward_with_flips(images)
        features, logits = zip(*(member.forward_with_flips(images) for member in self.members.values()), strict=True)
        return torch.cat([normalize(part.float()) for part in features], 1), torch.stack(logits).float().mean(0)
