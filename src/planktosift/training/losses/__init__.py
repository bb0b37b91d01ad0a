"""Training losses. Each maps a batch's logits to three weighted terms, whose sum is the loss."""

from collections.abc import Callable

from planktosift.config.training import TrainingConfig
from planktosift.training.losses import cac, cka, oe, oecc
from planktosift.training.losses.terms import BatchLogits, LossTerms

__all__ = ["LOSSES", "LOSSES_WITHOUT_OUTLIERS", "BatchLogits", "LossTerms"]

LOSSES: dict[str, Callable[[BatchLogits, TrainingConfig], LossTerms]] = {
    "cka": cka.cka_loss,
    "ce_kl": cka.ce_kl_loss,
    "ce": cka.ce_loss,
    "oe": oe.oe_loss,
    "oecc": oecc.oecc_loss,
    "cac": cac.cac_loss,
}
LOSSES_WITHOUT_OUTLIERS = ("ce", "cac")
