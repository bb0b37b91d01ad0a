"""Selection of the next batch of pending images, and of the classes to suggest for it."""

import sqlite3
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from planktosift.labels.catalogue import ClassCatalogue
from planktosift.review.queue import ReviewQueue
from planktosift.review.suggestions import compute_class_scores

type BatchOrder = Literal["quick", "strange"]

MAX_BATCH_SIZE = 48
# Only this many items at the head of the queue are scored again after each answer.
WINDOW_SIZE = 500
MAX_SUGGESTIONS = 9
# Before the first model, a class is proposed for a whole batch only if its mean score reaches this value.
MIN_COLD_START_SCORE = 0.5


class ReviewBatch(NamedTuple):
    items: list[sqlite3.Row]
    """Rows of the table `items`, by descending score for the first suggestion."""
    suggestions: list[str]
    """Class names, best first."""
    is_confident: bool = True
    """Whether the first suggestion is proposed for the whole batch."""


def select_next_batch(
    queue: ReviewQueue,
    catalogue: ClassCatalogue,
    order: BatchOrder,
    excluded_digests: Collection[str],
    rejected_labels: Mapping[str, Sequence[str]],
) -> ReviewBatch:
    """Return the pending items to show next, none of them in `excluded_digests`.

    `rejected_labels` gives, by digest, the suggestions that a person has rejected for that image.
    """
    items = _read_window(queue, order, excluded_digests)
    if not items:
        return ReviewBatch([], [])
    class_names, scores = compute_class_scores(queue, items, catalogue)
    first_cluster_rows = np.flatnonzero([item["cluster"] == items[0]["cluster"] for item in items])
    if not class_names:
        return ReviewBatch([items[row] for row in first_cluster_rows], [])
    for row, item in enumerate(items):
        if item["digest"] in rejected_labels:
            scores[row, np.isin(class_names, rejected_labels[item["digest"]])] -= 1

    has_model = bool(items[0]["label"])
    # Without a model, a few answers would give their class the top score for every item, so the cluster is used.
    if order == "strange" or not has_model:
        rows = first_cluster_rows
        top_class = int(scores[rows].sum(0).argmax())
    else:
        top_class = _select_best_class(scores)
        rows = np.flatnonzero(scores.argmax(1) == top_class)
    rows = rows[np.argsort(-scores[rows, top_class], kind="stable")][:MAX_BATCH_SIZE]
    ranking = np.argsort(-scores[rows].clip(min=0).sum(0)).tolist()
    suggested_classes = [top_class, *(index for index in ranking if index != top_class)][:MAX_SUGGESTIONS]
    return ReviewBatch(
        items=[items[row] for row in rows],
        suggestions=[class_names[index] for index in suggested_classes],
        is_confident=has_model or bool(scores[rows, top_class].mean() >= MIN_COLD_START_SCORE),
    )


def _select_best_class(scores: NDArray[np.float64]) -> int:
    """Return the column of `scores` (items x classes) whose batch has the largest sum of squared scores.

    Squaring favours a batch that is both large and pure.
    """
    predicted = scores.argmax(1)
    gains = scores.max(1).clip(1e-3, 1) ** 2
    return max(set(predicted.tolist()), key=lambda index: np.sort(gains[predicted == index])[-MAX_BATCH_SIZE:].sum())


def _read_window(queue: ReviewQueue, order: BatchOrder, excluded_digests: Collection[str]) -> list[sqlite3.Row]:
    """Return the pending items with the reason "limit" or, if there are none, those of the top clusters by `order`.

    All have the model of the first, since embeddings of different models are not comparable.
    """

    def read_items(query: str, value: object) -> list[sqlite3.Row]:
        rows = queue.connection.execute(query, (value, WINDOW_SIZE + len(excluded_digests)))
        return [row for row in rows if row["digest"] not in excluded_digests]

    items = read_items("SELECT * FROM items WHERE reason = ? AND waiting LIMIT ?", "limit")
    if not items:
        query = "SELECT cluster FROM clusters WHERE waiting ORDER BY iif(? = 'quick', quick, strange) DESC"
        for (cluster_id,) in queue.connection.execute(query, [order]).fetchall():
            items += read_items("SELECT * FROM items WHERE cluster = ? AND waiting LIMIT ?", cluster_id)
            if len(items) >= WINDOW_SIZE:
                break
    return [item for item in items if item["model"] == items[0]["model"]][:WINDOW_SIZE]
