"""Class scores for queued images, from the model, the library examples and the most recent answers."""

import sqlite3
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from planktosift.acquisition.clusters import decode_embeddings
from planktosift.labels.catalogue import ClassCatalogue
from planktosift.review.queue import ReviewQueue

MAX_RECENT_ANSWERS = 500
# Both kernels are exp(gamma * (cosine - 1)). The library is dense, so its kernel is narrow.
LIBRARY_KERNEL_GAMMA = 15
ANSWER_KERNEL_GAMMA = 3
# A constant term in the answer kernel learns the class frequencies of this queue.
ANSWER_KERNEL_BIAS = 0.1
RIDGE_PENALTY = 0.5
# Factors on the prior scores, by the model's verdict.
ACCEPTED_PRIOR_WEIGHT = 0.8
REJECTED_PRIOR_WEIGHT = 0.3


def compute_class_scores(
    queue: ReviewQueue, items: Sequence[sqlite3.Row], catalogue: ClassCatalogue
) -> tuple[list[str], NDArray[np.float64]]:
    """Return the class names, and approximate probabilities (items x classes) for `items` of one model.

    The prior averages the model's prediction with a kernel-weighted vote of the library examples. Kernel ridge
    regression on the recent answers predicts the residual of that prior.
    """
    model_digest = items[0]["model"]
    query = "SELECT label, embedding FROM examples WHERE model = ?"
    examples = queue.connection.execute(query, [model_digest]).fetchall()
    query = "SELECT * FROM items WHERE model = ? AND answer IS NOT NULL ORDER BY answered_at DESC LIMIT ?"
    answered_items = queue.connection.execute(query, (model_digest, MAX_RECENT_ANSWERS)).fetchall()
    all_items = [*answered_items, *items]
    class_names = list(catalogue.is_junk_by_class)

    def encode_one_hot(rows: Sequence[sqlite3.Row], column: str) -> NDArray[np.float32]:
        current_names = {label: catalogue.get_current_name(label) for label in {row[column] for row in rows}}
        labels = np.array([current_names[row[column]] for row in rows], str)
        return (labels[:, None] == np.array(class_names, str)).astype(np.float32)

    embeddings = decode_embeddings(all_items)
    library_kernel = np.exp(LIBRARY_KERNEL_GAMMA * (embeddings @ decode_embeddings(examples).T - 1))
    library_votes = library_kernel @ encode_one_hot(examples, "label")
    library_votes /= library_votes.sum(1, keepdims=True).clip(min=1e-30)
    model_votes = encode_one_hot(all_items, "label") * np.array([[item["confidence"]] for item in all_items])
    is_rejected = np.array([[item["verdict"] == "unknown"] for item in all_items])
    prior = (library_votes + model_votes) / 2 * np.where(is_rejected, REJECTED_PRIOR_WEIGHT, ACCEPTED_PRIOR_WEIGHT)

    answer_count = len(answered_items)
    kernel = np.exp(ANSWER_KERNEL_GAMMA * (embeddings @ embeddings[:answer_count].T - 1)) + ANSWER_KERNEL_BIAS
    residuals = encode_one_hot(answered_items, "answer") - prior[:answer_count]
    coefficients = np.linalg.solve(kernel[:answer_count] + RIDGE_PENALTY * np.eye(answer_count), residuals)
    return class_names, prior[answer_count:] + kernel[answer_count:] @ coefficients
