"""Which images are eligible for review."""

from itertools import compress

import numpy as np

from planktosift.imaging.digests import truncate_digests
from planktosift.model.bundle import Bundle
from planktosift.review.queue import ReviewQueue
from planktosift.training_data.artifacts import read_labelled_digests
from planktosift.workspace.layout import Workspace


class CandidateFilter:
    def __init__(self, workspace: Workspace, queue: ReviewQueue, bundle: Bundle) -> None:
        self._queue = queue
        self._labelled_digests = np.union1d(read_labelled_digests(workspace), bundle.reference.trained_digests)

    def __call__(self, digests: list[str]) -> set[str]:
        """Return those of `digests` that have no label, and have never been enqueued or answered."""
        short_digests = truncate_digests(digests)
        indices = np.searchsorted(self._labelled_digests, short_digests).clip(max=len(self._labelled_digests) - 1)
        is_labelled = self._labelled_digests[indices] == short_digests
        return set(compress(digests, ~is_labelled)) - self._queue.find_seen_digests(digests)
