"""The class probabilities of one sample's objects, given its answers and its composition."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from planktosift.abundance.estimator import Estimator
from planktosift.history.count_queries import read_inclusion_probabilities
from planktosift.statistics.abundance import (
    adjust_held_out,
    estimate_prevalence_ratios,
    estimate_sample_effects,
    reweight,
)
from planktosift.statistics.descriptors import FloatArray
from planktosift.statistics.posterior import MEMBER_COUNT

# The ensemble's probabilities for a large sample would not fit in memory at once.
OBJECT_BATCH_SIZE = 4096


class SamplePosterior:
    """Depends only on the stored fits and on the sample itself."""

    def __init__(self, estimator: Estimator, sample_id: int) -> None:
        self._estimator = estimator
        self._taxon_count = len(estimator.classes.taxa)
        self.objects = estimator.load_objects(sample_id)
        answers = self.objects.answers
        self.probabilities = np.zeros((len(answers), len(estimator.classes.columns)), np.float32)
        """The point estimate, of shape (objects, columns). An answered object's row is one-hot."""
        self.probabilities[answers >= 0, answers[answers >= 0]] = 1
        self._stream_mean = estimator.compute_stream_mean(self.objects)
        self._open_indices = np.flatnonzero(answers < 0)
        # A sample of one batch, as most are, needs only one pass through the ensemble.
        member_count = MEMBER_COUNT if len(self._open_indices) <= OBJECT_BATCH_SIZE else 1
        batches = [self._predict(batch, member_count) for batch in self._iter_batches()]
        self._members = batches[0] if len(batches) == 1 else None
        unadjusted = np.concatenate([members[0] for members in batches] or [self.probabilities[:0]])
        answer_counts = self.probabilities.sum(0)
        self._ratios = estimate_prevalence_ratios(unadjusted, answer_counts, self._stream_mean, self._taxon_count)
        self.probabilities[self._open_indices] = reweight(unadjusted, self._ratios)

        self.draws = self._find_draws()
        """The inclusion probability by object index, of the random draws that were answered or skipped."""
        answered_indices = [index for index in self.draws if answers[index] >= 0]
        self.held_out = self._predict_held_out(answered_indices)
        """For the answered ones among `draws`, the probabilities that they would have without their own answers."""
        self._effects = estimate_sample_effects(self.held_out, answers[answered_indices], MEMBER_COUNT)
        self.probabilities[self._open_indices] = reweight(unadjusted, self._ratios * self._effects[0])

    def iter_members(self) -> Iterator[tuple[NDArray[np.intp], FloatArray]]:
        """Yield batches of the unanswered objects: their indices, and probabilities (members, objects, columns)."""
        for batch in self._iter_batches():
            members = self._predict(batch, MEMBER_COUNT) if self._members is None else self._members
            yield self._open_indices[batch], reweight(members, self._ratios[batch] * self._effects)

    def _find_draws(self) -> dict[int, float]:
        """Leave out a draw on which its model has trained, since that cannot test the model."""
        estimator = self._estimator
        index_by_digest = {
            row["digest"]: index
            for index, row in enumerate(self.objects.predictions)
            if (self.objects.answers[index] >= 0 or row["digest"] in estimator.skipped_digests)
            and row["digest"] not in estimator.get_trained_answers(row["model"])
        }
        draws = read_inclusion_probabilities(estimator.connection, list(index_by_digest)) if index_by_digest else {}
        return {index_by_digest[digest]: probability for digest, probability in draws.items()}

    def _predict_held_out(self, indices: list[int]) -> FloatArray:
        if not indices:
            return self.probabilities[:0]
        held_out = self._estimator.predict_held_out([self.objects.predictions[index] for index in indices])
        counts = self.probabilities.sum(0)
        return adjust_held_out(held_out, counts, self.objects.answers[indices], self._stream_mean, self._taxon_count)

    def _iter_batches(self) -> Iterator[slice]:
        starts = range(0, len(self._open_indices), OBJECT_BATCH_SIZE)
        return (slice(start, start + OBJECT_BATCH_SIZE) for start in starts)

    def _predict(self, batch: slice, member_count: int) -> FloatArray:
        predictions = [self.objects.predictions[index] for index in self._open_indices[batch]]
        return self._estimator.predict(predictions, member_count)
