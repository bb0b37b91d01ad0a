"""The CKA loss of Pu et al. 2021, built up term by term as in their Table 3."""

import math

from torch.nn import functional

from planktosift.config.training import TrainingConfig
from planktosift.training.losses.terms import BatchLogits, LossTerms, mean_or_zero


def ce_loss(batch: BatchLogits, config: TrainingConfig) -> LossTerms:
    zero = batch.known.new_zeros(())
    return LossTerms(functional.cross_entropy(batch.known, batch.labels), zero, zero)


def ce_kl_loss(batch: BatchLogits, config: TrainingConfig) -> LossTerms:
    """Add to `ce_loss` the mean over outliers of KL(uniform || softmax z) = logsumexp z - mean z - log K."""
    divergence = batch.outliers.logsumexp(1) - batch.outliers.mean(1) - math.log(batch.known.shape[1])
    return ce_loss(batch, config)._replace(outlier=config.kl_weight * mean_or_zero(divergence))


def cka_loss(batch: BatchLogits, config: TrainingConfig) -> LossTerms:
    """Add to `ce_kl_loss` the mean squared difference between known images' logits and their class's batch mean."""
    one_hot = functional.one_hot(batch.labels, batch.known.shape[1]).to(batch.known.dtype)
    class_means = one_hot.T @ batch.known / one_hot.sum(0).clamp(min=1)[:, None]
    terms = ce_kl_loss(batch, config)
    return terms._replace(anchor=config.anchor_weight * (batch.known - one_hot @ class_means).square().mean())
