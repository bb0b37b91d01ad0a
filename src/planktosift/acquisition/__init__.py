"""Acquisition rules, which select the images of a stream to label.

A rule maps a `Batch` of the stream and an `AcquisitionState` to one or more quotas.
"""

from planktosift.acquisition import mixed, u3dal
from planktosift.acquisition.interface import AcquisitionState, Batch, Rule
from planktosift.acquisition.selection import Selection

__all__ = ["QUESTION_BATCH_SIZE", "RULES", "THRESHOLD_RULES", "AcquisitionState", "Batch", "Selection"]

# The counts are refitted after about this many answers, so that the next questions build on them.
QUESTION_BATCH_SIZE = 100
# These accept images in stream order, without ranking them.
THRESHOLD_RULES: dict[str, Rule] = {
    "uncertainty": u3dal.select_by_uncertainty,
    "diversity": u3dal.select_by_diversity,
    "unknown_unknown": u3dal.select_unknown_unknowns,
}
RULES: dict[str, Rule] = {"mixed": mixed.compute_quotas, "random": u3dal.select_at_random, **THRESHOLD_RULES}
