"""Find clusters that earlier samples lacked, among the objects of no known taxon.

Most such objects are debris, and few of a newcomer's nearest neighbours are of its own kind. But its neighbours date
from after its arrival more often than chance allows, which a binomial test detects.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

type Embeddings = NDArray[np.float32]

NEIGHBOUR_COUNT = 40
# Evidence is -log10 of the test's p-value. A year has about 10,000 tests, and those of neighbours are correlated.
MIN_EVIDENCE = 6.5
MAX_ONSETS = 12
QUERY_BATCH_SIZE = 512


def find_new_clusters(sample_embeddings: Embeddings, earlier_embeddings: Embeddings) -> NDArray[np.intp]:
    """Return the indices of the sample's objects with over MIN_EVIDENCE of being new, the strongest first."""
    if not (len(sample_embeddings) and len(earlier_embeddings)):
        return np.empty(0, np.intp)
    embeddings = np.concatenate([sample_embeddings, earlier_embeddings])
    is_late = np.arange(len(embeddings)) < len(sample_embeddings)
    evidence = _compute_evidence(is_late, _find_neighbours(embeddings, len(sample_embeddings)))
    return np.argsort(-evidence, kind="stable")[: (evidence > MIN_EVIDENCE).sum()]


def compute_onset_evidence(embeddings: Embeddings, times: NDArray[np.integer]) -> NDArray[np.float64]:
    """Return, for each object, the strongest evidence that its neighbours date from some onset time or later."""
    evidence = np.zeros(len(times))
    if len(times) > 1:
        neighbours = _find_neighbours(embeddings, len(times))
        for onset in np.unique(np.quantile(times, np.linspace(0, 1, MAX_ONSETS + 1), method="lower"))[1:]:
            is_late = times >= onset
            evidence = np.maximum(evidence, np.where(is_late, _compute_evidence(is_late, neighbours), 0))
    return evidence


def _find_neighbours(embeddings: Embeddings, query_count: int) -> NDArray[np.intp]:
    """Return the indices of the nearest neighbours of each of the first `query_count` rows."""
    neighbour_count = min(NEIGHBOUR_COUNT, len(embeddings) - 1)
    neighbours = np.empty((query_count, neighbour_count), np.intp)
    for start in range(0, query_count, QUERY_BATCH_SIZE):
        batch = slice(start, min(start + QUERY_BATCH_SIZE, query_count))
        similarities = embeddings[batch] @ embeddings.T
        np.fill_diagonal(similarities[:, start:], -np.inf)
        neighbours[batch] = np.argpartition(-similarities, neighbour_count, axis=1)[:, :neighbour_count]
    return neighbours


def _compute_evidence(is_late: NDArray[np.bool_], neighbours: NDArray[np.intp]) -> NDArray[np.float64]:
    """Return the evidence against each row of `neighbours`, of an object that is late itself, being late by chance."""
    late_probability = (is_late.sum() - 1) / max(len(is_late) - 1, 1)
    p_values = bdtrc(is_late[neighbours].sum(1) - 1, neighbours.shape[1], late_probability)
    return -np.log10(p_values.clip(min=1e-300))
