"""Distillation from a teacher's probabilities, alongside the labels."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from planktosift.io.image_store import ImageArray
from planktosift.training.batches import sample_epoch_indices

# Soft targets replace at most this fraction of a batch's labelled examples.
MAX_BATCH_FRACTION = 0.8
# The network would memorise a few unknown images, so each slot in a batch requires this many.
UNKNOWN_IMAGES_PER_SLOT = 20


class SampledIndices(NamedTuple):
    """Indices into `SoftTargets.rows`, with one row for each step of an epoch."""

    named: NDArray[np.intp]
    """Images that the teacher assigns to a class."""
    unknown: NDArray[np.intp]


@dataclass(frozen=True)
class SoftTargets:
    """Rows of a packed image store, with a teacher's probabilities for each."""

    images: ImageArray
    rows: NDArray[np.intp]
    class_probabilities: NDArray[np.float32]
    """N x K."""
    unknown_probability: NDArray[np.float32]
    teacher_weight: float
    """From 0 to 1. A lower value gives fewer slots in a batch, and mixes more of the student's own prediction in."""

    def sample_epoch(self, step_count: int, batch_size: int, max_unknown_count: int, rng: Generator) -> SampledIndices:
        """Sample the images of `step_count` batches, each with at most `max_unknown_count` unknown images."""

        def sample_from(pool: NDArray[np.intp], per_step: int) -> NDArray[np.intp]:
            if not (per_step and len(pool)):
                return np.empty((step_count, 0), np.intp)
            indices = sample_epoch_indices(np.zeros(len(pool), np.int64), step_count * per_step, 0, rng)
            return pool[indices].reshape(step_count, per_step)

        named = np.flatnonzero(self.unknown_probability < 0.5)
        unknown = np.flatnonzero(self.unknown_probability >= 0.5)
        named_count = int(MAX_BATCH_FRACTION * self.teacher_weight * batch_size)
        unknown_count = min(max_unknown_count, math.ceil(len(unknown) / UNKNOWN_IMAGES_PER_SLOT))
        return SampledIndices(sample_from(named, named_count), sample_from(unknown, unknown_count))

    def compute_loss(self, logits: Tensor, indices: NDArray[np.intp]) -> Tensor:
        """Return the summed cross-entropy of `logits`. An unknown image's target is uniform, as for an outlier."""
        student_log_probabilities = logits.log_softmax(1)
        teacher_log_probabilities = (logits.new_tensor(self.class_probabilities[indices]) + 1e-5).log()
        unknown = logits.new_tensor(self.unknown_probability[indices, None])
        mixed_logits = teacher_log_probabilities + (1 - self.teacher_weight) * student_log_probabilities.detach()
        targets = mixed_logits.softmax(1) * (1 - unknown) + unknown / logits.shape[1]
        return -(targets * student_log_probabilities).sum()
