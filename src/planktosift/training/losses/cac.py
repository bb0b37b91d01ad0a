"""Class anchor clustering (Miller et al. 2021): https://arxiv.org/abs/2004.02434"""

import torch
from torch.nn import functional

from planktosift.config.training import TrainingConfig
from planktosift.training.losses.terms import BatchLogits, LossTerms

ANCHOR_MAGNITUDE = 10
ANCHOR_WEIGHT = 0.1


def cac_loss(batch: BatchLogits, config: TrainingConfig) -> LossTerms:
    """Return cross-entropy(-d, y) + 0.1 d_y, where d_k is the distance from the logits z to the anchor 10 e_k."""
    anchors = ANCHOR_MAGNITUDE * torch.eye(batch.known.shape[1], device=batch.known.device)
    distances = (batch.known[:, None] - anchors).norm(dim=2)
    anchor_distance = distances.gather(1, batch.labels[:, None]).mean()
    return LossTerms(
        cross_entropy=functional.cross_entropy(-distances, batch.labels),
        outlier=anchor_distance.new_zeros(()),
        anchor=ANCHOR_WEIGHT * anchor_distance,
    )
