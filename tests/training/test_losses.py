"""Each loss against its formula, evaluated without torch."""

from math import exp, hypot, log
from typing import get_args

import pytest
import torch

from planktosift.config.training import TrainingConfig
from planktosift.training.losses import LOSSES, BatchLogits

BATCH = BatchLogits(
    known=torch.tensor([[2.0, 0.0], [4.0, 0.0], [0.0, 1.0]]),
    labels=torch.tensor([0, 0, 1]),
    outliers=torch.tensor([[log(3), 0.0], [5.0, 5.0]]),
)
MARGINS = (2, 4, 1)
CROSS_ENTROPY = sum(log(1 + exp(-margin)) for margin in MARGINS) / 3
KL_DIVERGENCE = (0.5 * log(0.5 / 0.75) + 0.5 * log(0.5 / 0.25) + 0) / 2
CONFIDENCE_ERROR = sum((1 / (1 + exp(-margin)) - 0.9) ** 2 for margin in MARGINS) / 3
# Each image's distance from the anchor of its class, and from that of the other class.
ANCHOR_DISTANCES = ((8, hypot(2, 10)), (6, hypot(4, 10)), (9, hypot(10, 1)))
EXPECTED_TERMS = {
    "ce": (CROSS_ENTROPY, 0, 0),
    "ce_kl": (CROSS_ENTROPY, 0.3 * KL_DIVERGENCE, 0),
    "cka": (CROSS_ENTROPY, 0.3 * KL_DIVERGENCE, 0.1 * (1 + 1 + 0) / 6),
    "oe": (CROSS_ENTROPY, 0.5 * (KL_DIVERGENCE + log(2)), 0),
    "oecc": (CROSS_ENTROPY, 12.8 * (0.5 + 0) / 2, 8.96 * CONFIDENCE_ERROR),
    "cac": (sum(log(1 + exp(near - far)) for near, far in ANCHOR_DISTANCES) / 3, 0, 0.1 * (8 + 6 + 9) / 3),
}
LOSS_NAMES = get_args(TrainingConfig.model_fields["loss"].annotation)
CONFIG = TrainingConfig(kl_weight=0.3, anchor_weight=0.1)


@pytest.mark.parametrize("name", LOSS_NAMES)
def test_loss_terms(name):
    terms = LOSSES[name](BATCH._replace(first_stage_accuracy=0.9), CONFIG)
    assert list(map(float, terms)) == pytest.approx(EXPECTED_TERMS[name], abs=1e-5)


@pytest.mark.parametrize("name", LOSS_NAMES)
def test_loss_without_outliers(name):
    assert LOSSES[name](BATCH._replace(outliers=BATCH.outliers[:0], first_stage_accuracy=0.9), CONFIG).outlier == 0


def test_oecc_first_stage_is_cross_entropy():
    terms = LOSSES["oecc"](BATCH, TrainingConfig())
    assert list(map(float, terms)) == pytest.approx(EXPECTED_TERMS["ce"], abs=1e-6)
