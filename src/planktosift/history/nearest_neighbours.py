"""Exhaustive nearest-neighbour search over the embeddings of recorded objects.

Reading a million rows takes seconds, so the embeddings are also cached by sample in a separate, disposable database.
"""

import heapq
import json
import sqlite3
from itertools import batched
from typing import NamedTuple

import numpy as np

from planktosift.acquisition.clusters import EMBEDDING_SIZE
from planktosift.history.descriptors import unpack_embeddings
from planktosift.history.models import get_model_digest
from planktosift.io.database import begin_transaction, open_database
from planktosift.workspace.layout import Workspace

CHUNK_SIZE = 8192
CACHE_FILENAME = "look_alikes.db"
MIGRATIONS = (
    """CREATE TABLE stamps (model TEXT, sample INTEGER, stamp TEXT, PRIMARY KEY (model, sample));
    CREATE TABLE chunks (model TEXT, sample INTEGER, objects, embeddings);
    CREATE INDEX chunks_by_sample ON chunks (model, sample)""",
)
_EMBEDDINGS = f"""SELECT model, object, digest, id, sample, substr(descriptor, 1, {EMBEDDING_SIZE}) AS embedding
    FROM objects CROSS JOIN predictions USING (object) WHERE descriptor IS NOT NULL AND NOT withdrawn AND sample"""


class Neighbour(NamedTuple):
    cosine_similarity: float
    digest: str
    id: str
    sample_id: int


def find_nearest_neighbours(
    workspace: Workspace, connection: sqlite3.Connection, digest: str, max_count: int
) -> list[Neighbour]:
    """Return up to `max_count` objects by descending similarity to `digest`, under the latest model that scored it."""
    target = connection.execute(f"{_EMBEDDINGS} AND digest = ? ORDER BY model DESC", [digest]).fetchone()
    if not target:
        return []
    target_embedding = unpack_embeddings([target["embedding"]])[0]
    model_digest = get_model_digest(connection, target["model"])
    # The surplus allows for objects with the target's own digest, which the final query omits.
    max_candidates = 2 * max_count + 1
    candidate_ids = np.empty(0, np.int64)
    scores = np.empty(0, np.float32)
    with open_database(workspace.lock.with_name(CACHE_FILENAME), MIGRATIONS) as cache:
        _update_cache(connection, cache, target["model"], model_digest)
        for chunk in cache.execute("SELECT objects, embeddings FROM chunks WHERE model = ?", [model_digest]):
            embeddings = np.frombuffer(chunk["embeddings"], np.int8).reshape(-1, EMBEDDING_SIZE).astype(np.float32)
            candidate_ids = np.concatenate([candidate_ids, np.frombuffer(chunk["objects"], np.int64)])
            scores = np.concatenate([scores, embeddings @ target_embedding])
            if len(candidate_ids) > max_candidates:
                top_indices = np.argpartition(scores, -max_candidates)[-max_candidates:]
                candidate_ids = candidate_ids[top_indices]
                scores = scores[top_indices]
    query = f"{_EMBEDDINGS} AND model = ? AND digest != ? AND object IN (SELECT value FROM json_each(?))"
    rows = connection.execute(query, (target["model"], digest, json.dumps(candidate_ids.tolist()))).fetchall()
    similarities = (unpack_embeddings([row["embedding"] for row in rows]) @ target_embedding).tolist()
    neighbours = (
        Neighbour(similarity, row["digest"], row["id"], row["sample"])
        for similarity, row in zip(similarities, rows, strict=True)
    )
    return heapq.nlargest(max_count, neighbours)


def _update_cache(connection: sqlite3.Connection, cache: sqlite3.Connection, model_id: int, model_digest: str) -> None:
    """Rewrite the chunks of the samples that changed, and evict those of other models."""
    query = """SELECT number, json_array(recorded_at, finished, count(*), max(object)) AS stamp
        FROM samples JOIN objects ON sample = number GROUP BY number"""
    current_stamps = dict(connection.execute(query))
    cached_stamps = dict(cache.execute("SELECT sample, stamp FROM stamps WHERE model = ?", [model_digest]))
    if current_stamps == cached_stamps:
        return
    with begin_transaction(cache):
        for table in ("stamps", "chunks"):
            cache.execute(f"DELETE FROM {table} WHERE model != ?", [model_digest])
        for sample_id in {sample_id for sample_id, _ in current_stamps.items() ^ cached_stamps.items()}:
            key = (model_digest, sample_id)
            for table in ("stamps", "chunks"):
                cache.execute(f"DELETE FROM {table} WHERE model = ? AND sample = ?", key)
            if stamp := current_stamps.get(sample_id):
                cache.execute("INSERT INTO stamps (model, sample, stamp) VALUES (?, ?, ?)", (*key, stamp))
            rows = connection.execute(f"{_EMBEDDINGS} AND model = ? AND sample = ?", (model_id, sample_id))
            for chunk in batched(rows, CHUNK_SIZE, strict=False):
                object_ids = np.array([row["object"] for row in chunk], np.int64).tobytes()
                embeddings = b"".join(row["embedding"] for row in chunk)
                cache.execute(
                    "INSERT INTO chunks (model, sample, objects, embeddings) VALUES (?, ?, ?, ?)",
                    (*key, object_ids, embeddings),
                )
