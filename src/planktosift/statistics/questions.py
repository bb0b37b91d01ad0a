"""Drawing questions with known inclusion probabilities, so that every answer both trains and audits."""

import numpy as np

from planktosift.statistics.descriptors import FloatArray, IndexArray
from planktosift.statistics.kernel_features import fit_projection

# Every object keeps this weight, so that the audit also covers what the estimate is sure of. Named junk, which
# can be most of a stream, keeps a fraction of it.
WEIGHT_FLOOR = 0.002
JUNK_FLOOR_FACTOR = 0.2
UNCERTAINTY_POWER = 3
# The candidate pool holds this many objects for each question.
POOL_FACTOR = 5
POWER_ITERATIONS = 4


def score_questions(probabilities: FloatArray, taxon_count: int) -> FloatArray:
    """Compute each object's sampling weight from the (members, objects, columns) probabilities.

    The weight is (sum over taxa of p (1 - p))^UNCERTAINTY_POWER plus a floor. p is the average of the point estimate
    and the mean of the other members, so an object scores high if its class is uncertain or if the members disagree.
    """
    mean = (probabilities[0] + probabilities[1:].mean(0)) / 2 if len(probabilities) > 1 else probabilities[0]
    taxa = mean[:, :taxon_count].astype(float)
    floor = WEIGHT_FLOOR * (1 - (1 - JUNK_FLOOR_FACTOR) * mean[:, taxon_count:-1].sum(1, dtype=float))
    return (taxa * (1 - taxa)).sum(1).clip(min=0) ** UNCERTAINTY_POWER + floor


def draw_questions(
    weights: FloatArray, keys: FloatArray, embeddings: FloatArray, budget: int, rng: np.random.Generator
) -> tuple[IndexArray, FloatArray]:
    """Draw up to `budget` candidates in proportion to their weights, spread evenly over the embedding space.

    The candidates are a priority sample (Duffield et al. 2007): the POOL_FACTOR * budget + 1 objects with the largest
    keys weight / u, u uniform on (0, 1], or all objects if there are fewer. The second phase is systematic sampling
    along an order that keeps similar objects adjacent, so that a batch does not repeat one question.

    Args:
        weights: (candidates,), from `score_questions`.
        keys: (candidates,).
        embeddings: (candidates, embedding width).
        budget: The number of questions.
        rng: The source of randomness.

    Returns:
        The indices of the drawn candidates in random order, and their inclusion probabilities over both phases.
    """
    if budget <= 0 or len(weights) <= budget:
        indices = rng.permutation(len(weights))[: max(budget, 0)]
        return indices, np.ones(len(indices))
    ranking = np.argsort(-keys, kind="stable")
    pool = ranking[: POOL_FACTOR * budget]
    threshold = keys[ranking[len(pool)]] if len(ranking) > len(pool) else 0.0
    expanded_weights = np.maximum(weights[pool], threshold).astype(float)
    second_phase = compute_inclusion_probabilities(expanded_weights, budget)
    pool_embeddings = embeddings[pool].astype(np.float32)
    order = _order_by_similarity(fit_projection(pool_embeddings).transform(pool_embeddings), second_phase)
    positions = np.searchsorted(np.cumsum(second_phase[order]), rng.random() + np.arange(budget), side="right")
    drawn = rng.permutation(order[np.unique(positions.clip(max=len(pool) - 1))])
    return pool[drawn], (weights[pool] / expanded_weights * second_phase)[drawn]


def compute_inclusion_probabilities(weights: FloatArray, sample_size: int) -> FloatArray:
    """Return min(1, c * weights), with c such that the sum is `sample_size`, which is at most len(weights)."""
    tail_sums = np.cumsum(np.sort(weights))[::-1][:sample_size]
    return np.minimum(1, weights * ((sample_size - np.arange(sample_size)) / tail_sums).max())


def _order_by_similarity(points: FloatArray, probabilities: FloatArray) -> IndexArray:
    """Order the rows by recursive bisection along the first principal axis, down to about one expected draw a leaf."""
    leaves = []
    stack = [np.arange(len(points))]
    while stack:
        rows = stack.pop()
        weights = probabilities[rows]
        centred = points[rows] - np.average(points[rows], 0, weights)
        axis = centred[weights.argmax()]
        for _ in range(POWER_ITERATIONS):
            axis = weights * (centred @ axis) @ centred
        is_positive = centred @ axis > 0
        if weights.sum() <= 1.5 or is_positive.all() or not is_positive.any():
            leaves.append(rows)
        else:
            stack += [rows[is_positive], rows[~is_positive]]
    return np.concatenate(leaves)
