"""Outlier exposure with confidence control (Papadopoulos et al. 2021): https://arxiv.org/abs/1906.03509"""

from planktosift.config.training import TrainingConfig
from planktosift.training.losses.cka import ce_loss
from planktosift.training.losses.terms import BatchLogits, LossTerms, mean_or_zero

# The paper's weights apply to sums over batches of 128 and 256. Converted to weights of means, they suit any batch.
CONFIDENCE_WEIGHT = 0.07 * 128
OUTLIER_WEIGHT = 0.05 * 256
# The second stage's fraction of all steps, and its learning rate relative to the first stage's.
SECOND_STAGE_FRACTION = 0.25
SECOND_STAGE_LR_SCALE = 0.1


def oecc_loss(batch: BatchLogits, config: TrainingConfig) -> LossTerms:
    """Return the loss of the current stage.

    The first stage is cross-entropy alone, and reaches a training accuracy A. The second adds (max p - A)^2 for known
    images, and the sum over classes of |p - 1/K| for outliers.
    """
    terms = ce_loss(batch, config)
    if batch.first_stage_accuracy is None:
        return terms
    confidence_error = (batch.known.softmax(1).amax(1) - batch.first_stage_accuracy).square()
    distance_from_uniform = (batch.outliers.softmax(1) - 1 / batch.known.shape[1]).abs().sum(1)
    return terms._replace(
        outlier=OUTLIER_WEIGHT * mean_or_zero(distance_from_uniform),
        anchor=CONFIDENCE_WEIGHT * mean_or_zero(confidence_error),
    )
