"""Labelled example images, which are shown beside a suggested class."""

import json
import sqlite3
from collections.abc import Sequence

import numpy as np

from planktosift.acquisition.clusters import decode_embeddings, project_features
from planktosift.imaging.stored_image import encode_stored_image
from planktosift.inference.classifier import Classifier
from planktosift.io.database import begin_transaction, insert_rows
from planktosift.review.queue import ReviewQueue
from planktosift.training_data.artifacts import PackedDataset
from planktosift.workspace.layout import Workspace

MAX_EXAMPLES_PER_CLASS = 40


def store_examples(workspace: Workspace, queue: ReviewQueue, classifier: Classifier) -> None:
    """Store training images of each class with their embeddings under `classifier`, unless that has been done."""
    bundle = classifier.bundle
    connection = queue.connection
    if connection.execute("SELECT 1 FROM examples WHERE model = ?", [bundle.digest]).fetchone():
        return
    if not PackedDataset.exists(workspace):
        return
    dataset = PackedDataset(workspace)
    training_table = dataset.table[dataset.table.role == "train"]
    examples = training_table.sort_values("digest").groupby("label").head(MAX_EXAMPLES_PER_CLASS)
    if examples.empty:
        return
    rows = examples.index.to_numpy()
    inputs = dataset.preprocess_rows(bundle.preprocessing, rows)
    features = classifier.compute_outputs(inputs, np.arange(len(inputs))).features
    embeddings = project_features(features, bundle.reference.feature_mean)
    with begin_transaction(connection):
        for example, image, embedding in zip(examples.itertuples(), dataset.images[rows], embeddings, strict=True):
            row = {
                "model": bundle.digest,
                "label": example.label,
                "digest": example.digest,
                "width": round(example.extent),
                "height": round(example.extent),
                "embedding": embedding.tobytes(),
            }
            insert_rows(connection, "examples", [row])
            png = encode_stored_image(image.squeeze()).png
            insert_rows(connection, "pictures", [{"digest": example.digest, "png": png}], "INSERT OR IGNORE")


def find_nearest_examples(
    queue: ReviewQueue, labels: Sequence[str], items: Sequence[sqlite3.Row], limit: int
) -> list[sqlite3.Row]:
    """Return the `limit` examples or recently answered items with one of `labels` that are most similar to `items`.

    All `items` must be of one model.
    """
    query = """SELECT digest, width, height, embedding FROM examples
        WHERE model = :model AND label IN (SELECT value FROM json_each(:labels))
        UNION ALL SELECT * FROM (
            SELECT digest, width, height, embedding FROM items
            WHERE model = :model AND answer IS NOT NULL AND answer IN (SELECT value FROM json_each(:labels))
            ORDER BY answered_at DESC LIMIT :max_answered)"""
    parameters = {"model": items[0]["model"], "labels": json.dumps(labels), "max_answered": MAX_EXAMPLES_PER_CLASS}
    candidates = queue.connection.execute(query, parameters).fetchall()
    similarities = decode_embeddings(candidates) @ decode_embeddings(items).mean(0)
    return [candidates[index] for index in np.argsort(-similarities)[:limit]]
