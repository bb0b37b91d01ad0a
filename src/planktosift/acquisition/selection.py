"""Allocating a budget to a rule's quotas, in one pass over a stream of any length."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from planktosift.acquisition.interface import AcquisitionState, Batch, Quota, Rule


class Selection:
    """Keeps each quota's top `budget` images so far.

    Later images can only lower the rank of earlier ones, so a dropped image could never be selected, and the result
    does not depend on how the stream is split into batches.

    Attributes:
        candidates: The stream indices that may still be selected.
        seen_count: The number of images added so far.
    """

    def __init__(self, rule: Rule, state: AcquisitionState, budget: int) -> None:
        self._rule = rule
        self._state = state
        self._budget = budget
        self._quotas: list[Quota] = []
        self._labels = np.empty(0, np.intp)
        self.candidates = np.empty(0, np.intp)
        self.seen_count = 0

    def add_batch(self, batch: Batch) -> None:
        quotas = self._rule(batch, self._state)
        for index, previous in enumerate(self._quotas):
            quotas[index] = previous._replace(priority=np.concatenate([previous.priority, quotas[index].priority]))
        batch_size = len(batch.anomaly_scores)
        self._labels = np.concatenate([self._labels, batch.probabilities.argmax(1)])
        self.candidates = np.concatenate([self.candidates, self.seen_count + np.arange(batch_size)])
        self.seen_count += batch_size

        retained = np.unique(np.concatenate([self._rank_candidates(quota) for quota in quotas]))
        self._quotas = [quota._replace(priority=quota.priority[retained]) for quota in quotas]
        self._labels = self._labels[retained]
        self.candidates = self.candidates[retained]

    def _rank_candidates(self, quota: Quota) -> NDArray[np.intp]:
        """Return the quota's top `budget` indices into `candidates`, by descending penalised priority."""
        eligible = np.flatnonzero(quota.priority > -np.inf)
        priority = quota.priority[eligible]
        labels = self._labels[eligible]
        if quota.repeat_penalty or quota.class_size_penalty:
            order = np.lexsort((-priority, labels))
            class_rank = np.empty(len(order))
            class_rank[order] = 1 + np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
            priority = priority - quota.repeat_penalty * np.log(class_rank)
            priority = priority - quota.class_size_penalty * np.log(class_rank + self._state.class_sizes[labels])
        return eligible[np.argsort(-priority, kind="stable")[: self._budget]]

    def get_selected(self) -> dict[int, str]:
        """Return the reason for each of at most `budget` stream indices, in stream order."""
        reasons: dict[int, str] = {}
        rankings = [(quota, iter(self.candidates[self._rank_candidates(quota)].tolist())) for quota in self._quotas]

        def fill_selection(quota: Quota, ranking: Iterator[int], target_size: int) -> None:
            while len(reasons) < target_size and (index := next(ranking, None)) is not None:
                reasons.setdefault(index, quota.reason)

        for quota, ranking in rankings:
            fill_selection(quota, ranking, min(self._budget, len(reasons) + round(quota.fraction * self._budget)))
        for quota, ranking in sorted(rankings, key=lambda pair: -pair[0].fraction):
            fill_selection(quota, ranking, self._budget)
        return dict(sorted(reasons.items()))
