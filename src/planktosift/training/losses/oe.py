"""Outlier exposure (Hendrycks et al. 2019): https://arxiv.org/abs/1812.04606"""

from planktosift.config.training import TrainingConfig
from planktosift.training.losses.cka import ce_loss
from planktosift.training.losses.terms import BatchLogits, LossTerms, mean_or_zero

OUTLIER_WEIGHT = 0.5


def oe_loss(batch: BatchLogits, config: TrainingConfig) -> LossTerms:
    """Return cross-entropy + 0.5 x the mean over outliers of (logsumexp z - mean z)."""
    terms = ce_loss(batch, config)
    return terms._replace(outlier=OUTLIER_WEIGHT * mean_or_zero(batch.outliers.logsumexp(1) - batch.outliers.mean(1)))
