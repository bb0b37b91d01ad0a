"""The input and output types of a loss."""

from typing import NamedTuple

from torch import Tensor


class BatchLogits(NamedTuple):
    known: Tensor
    """Logits of the labelled images, N x K."""
    labels: Tensor
    """Their N class indices."""
    outliers: Tensor
    """Logits of the outliers, M x K. M may be 0."""
    first_stage_accuracy: float | None = None
    """In the second stage of OECC, the training accuracy after the first stage, from 0 to 1."""


class LossTerms(NamedTuple):
    cross_entropy: Tensor
    outlier: Tensor
    anchor: Tensor
    """Any additional term on the labelled images."""


def mean_or_zero(values: Tensor) -> Tensor:
    return values.sum() / max(len(values), 1)
