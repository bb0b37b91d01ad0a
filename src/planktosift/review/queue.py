"""The review queue, labels/queue.db: the images selected for review, in clusters of similar images.

Whether an image is answered is derived from the answer log, so a kill between the writes to the two databases loses
nothing.

| Table      | Holds                                                                                              |
|------------|----------------------------------------------------------------------------------------------------|
| `items`    | One row per image. `place` is its rank in `cluster`, and `answered_at` the log head at its answer. |
| `pictures` | The PNG of each item and example.                                                                  |
| `clusters` | The number of pending items (`waiting`), and the sort keys `quick` and `strange`.                  |
| `examples` | Training images of each class, with their embedding under each model.                              |
| `memory`   | JSON values by key.                                                                                |
"""

import json
import sqlite3
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from planktosift.acquisition.clusters import decode_embeddings, find_clusters
from planktosift.imaging.stored_image import StoredImage
from planktosift.io.database import begin_transaction, insert_rows, open_database
from planktosift.io.predictions import Prediction
from planktosift.labels.log import AnswerLog, ImageRecord, open_log, open_log_file
from planktosift.labels.review_queries import find_answered_digests
from planktosift.workspace.layout import Workspace

MAX_CLUSTER_SIZE = 60
# Rejected images vary more, so fewer of them are similar.
MAX_REJECTED_CLUSTER_SIZE = 16
# Factor on the priority of a partly answered cluster, whose remaining items are its outliers.
PARTIAL_CLUSTER_WEIGHT = 0.1

SCHEMA_V1 = """
    CREATE TABLE IF NOT EXISTS items (
        number INTEGER PRIMARY KEY, digest TEXT UNIQUE, source TEXT, id TEXT, sample TEXT, verdict TEXT, label TEXT,
        confidence, anomaly_score, model_version TEXT, reason TEXT, model TEXT, width, height, embedding,
        cluster, place, waiting DEFAULT 1, answer TEXT, answered_at);
    CREATE INDEX IF NOT EXISTS items_by_cluster ON items (cluster, waiting, place);
    CREATE INDEX IF NOT EXISTS items_by_id ON items (id);
    CREATE INDEX IF NOT EXISTS items_by_answer ON items (model, answered_at) WHERE answer IS NOT NULL;
    CREATE TABLE IF NOT EXISTS pictures (digest TEXT PRIMARY KEY, png);
    CREATE TABLE IF NOT EXISTS clusters (cluster INTEGER PRIMARY KEY, size, waiting, quick, strange);
    CREATE TABLE IF NOT EXISTS examples (model TEXT, label TEXT, digest TEXT, width, height, embedding);
    CREATE INDEX IF NOT EXISTS examples_by_model ON examples (model);
    CREATE TABLE IF NOT EXISTS memory (name TEXT PRIMARY KEY, value TEXT)
"""
MIGRATIONS = (SCHEMA_V1, "CREATE INDEX waiting_by_reason ON items (reason) WHERE waiting")

# Stored keys of the table `memory`.
MODEL_CLASSES_KEY = "classes"
ANSWERED_CLASSES_KEY = "answered classes"
SYNCED_HEAD_KEY = "log"


class QueueItem(NamedTuple):
    """An image that was selected for review."""

    digest: str
    prediction: Prediction
    reason: str
    embedding: bytes
    """`EMBEDDING_SIZE` float16 values."""
    stored_image: StoredImage

    def to_row(self) -> dict[str, Any]:
        """Return the values by stored column name. `png` belongs to the table `pictures`, the others to `items`."""
        prediction = self.prediction
        return {
            "digest": self.digest,
            "source": prediction.source,
            "id": prediction.id,
            "sample": prediction.sample,
            "verdict": prediction.verdict,
            "label": prediction.label,
            "confidence": prediction.confidence,
            "anomaly_score": prediction.anomaly_score,
            "model_version": prediction.model_version,
            "reason": self.reason,
            "width": self.stored_image.width,
            "height": self.stored_image.height,
            "embedding": self.embedding,
            "png": self.stored_image.png,
        }

    @classmethod
    def from_row(cls, row: sqlite3.Row) -> Self:
        stored_image = StoredImage(row["png"], row["width"], row["height"])
        return cls(row["digest"], _parse_prediction(row), row["reason"], row["embedding"], stored_image)


def _parse_prediction(row: sqlite3.Row) -> Prediction:
    return Prediction(
        id=row["id"],
        source=row["source"],
        sample=row["sample"],
        verdict=row["verdict"],
        label=row["label"],
        confidence=row["confidence"],
        anomaly_score=row["anomaly_score"],
        model_version=row["model_version"],
    )


class ReviewQueue:
    def __init__(self, connection: sqlite3.Connection, log: AnswerLog) -> None:
        self.connection = connection
        self.log = log

    def get_state(self, key: str, default: Any) -> Any:
        row = self.connection.execute("SELECT value FROM memory WHERE name = ?", [key]).fetchone()
        return json.loads(row["value"]) if row else default

    def set_state(self, key: str, value: Any) -> None:
        self.connection.execute("REPLACE INTO memory VALUES (?, ?)", (key, json.dumps(value)))

    def get_model_classes(self) -> dict[str, bool]:
        """Return `is_junk` by class name, for the model that last added items."""
        return self.get_state(MODEL_CLASSES_KEY, {})

    def set_model_classes(self, is_junk_by_class: Mapping[str, bool]) -> None:
        self.set_state(MODEL_CLASSES_KEY, is_junk_by_class)

    def get_answered_classes(self) -> dict[str, bool]:
        """Return `AnswerLog.get_classes()` as of the last sync, without scanning the log."""
        cached_classes = self.get_state(ANSWERED_CLASSES_KEY, {})
        return {name: is_junk for name, is_junk in cached_classes.items() if self.log.is_label_used(name)}

    def count_pending(self) -> int:
        return int(self.connection.execute("SELECT total(waiting) FROM clusters").fetchone()[0])

    def count_enqueued(self) -> int:
        """Return the number of items ever added, answered or not."""
        return self.connection.execute("SELECT coalesce(max(number), 0) FROM items").fetchone()[0]

    def find_seen_digests(self, digests: Sequence[str]) -> set[str]:
        """Return those of `digests` that have been enqueued or answered."""
        return {item["digest"] for item in self.get_items(digests)} | find_answered_digests(self.log, digests)

    def get_items(self, digests: Sequence[str]) -> list[sqlite3.Row]:
        """Return the rows of `items` for those of `digests` that have one, in the order of `digests`."""
        query = "SELECT items.* FROM json_each(?) CROSS JOIN items ON digest = value"
        return self.connection.execute(query, [json.dumps(digests)]).fetchall()

    def iter_pending(self) -> Iterator[tuple[Prediction, str]]:
        """Yield the prediction and the reason of each pending item, cluster by cluster."""
        for row in self.connection.execute("SELECT * FROM items WHERE waiting ORDER BY cluster, place"):
            yield _parse_prediction(row), row["reason"]

    def get_png(self, digest: str) -> bytes | None:
        """Return the PNG of an item or an example."""
        row = self.connection.execute("SELECT png FROM pictures WHERE digest = ?", [digest]).fetchone()
        return row and row["png"]

    def get_image_record(self, digest: str) -> ImageRecord | None:
        query = """SELECT *, iif(verdict = 'unknown', NULL, label) AS predicted
            FROM items JOIN pictures USING (digest) WHERE digest = ?"""
        row = self.connection.execute(query, [digest]).fetchone()
        return row and ImageRecord.from_row(row)

    def add_items(self, items: Iterable[QueueItem], model_digest: str) -> None:
        """Insert and cluster `items`. Call this inside a transaction.

        `model_digest` identifies the embedding space: only items with the same value are compared.
        """
        for item in items:
            row = item.to_row() | {"model": model_digest}
            insert_rows(self.connection, "pictures", [{"digest": item.digest, "png": row.pop("png")}], "REPLACE")
            insert_rows(self.connection, "items", [row], "INSERT OR IGNORE")
        self._assign_clusters(model_digest)

    def _assign_clusters(self, model_digest: str) -> None:
        """Cluster the new items by predicted label, together with the pending items of small clusters."""
        query = """SELECT number, cluster, verdict, label, embedding FROM items
            WHERE (cluster IS NULL OR cluster IN (SELECT cluster FROM clusters WHERE waiting BETWEEN 1 AND ?))
            AND waiting AND model = ?"""
        rows_by_label: dict[str | None, list[sqlite3.Row]] = {}
        for row in self.connection.execute(query, (MAX_REJECTED_CLUSTER_SIZE // 2, model_digest)):
            rows_by_label.setdefault(None if row["verdict"] == "unknown" else row["label"], []).append(row)
        changed_clusters = {row["cluster"] for rows in rows_by_label.values() for row in rows} - {None}
        for label, rows in rows_by_label.items():
            max_size = MAX_REJECTED_CLUSTER_SIZE if label is None else MAX_CLUSTER_SIZE
            for indices in find_clusters(decode_embeddings(rows), max_size):
                cursor = self.connection.execute("INSERT INTO clusters (size) VALUES (?)", [len(indices)])
                cluster_id = cursor.lastrowid
                assignments = ((cluster_id, rank, rows[index]["number"]) for rank, index in enumerate(indices))
                self.connection.executemany("UPDATE items SET cluster = ?, place = ? WHERE number = ?", assignments)
                changed_clusters.add(cluster_id)
        self._update_priorities(changed_clusters)

    def _update_priorities(self, cluster_ids: Iterable[int]) -> None:
        """Recompute the pending count and both sort keys of the clusters `cluster_ids`.

        `quick` = sum of confidence ** 2, about the number of correct labels if the suggestion is accepted.
        `strange` = mean anomaly score. Partly answered clusters rank lower by both keys.
        """
        self.connection.executemany(
            """UPDATE clusters SET (waiting, quick, strange) = (
                SELECT count(*), total(confidence * confidence) * iif(count(*) < size, :weight, 1),
                    avg(anomaly_score) - 1e6 * (count(*) < size)
                FROM items WHERE cluster = :cluster AND waiting) WHERE cluster = :cluster""",
            ({"weight": PARTIAL_CLUSTER_WEIGHT, "cluster": cluster_id} for cluster_id in cluster_ids),
        )

    def sync_with_log(self) -> None:
        """Apply the actions that were logged since the last sync."""
        if self.log.get_head() == self.get_state(SYNCED_HEAD_KEY, 0):
            return
        with begin_transaction(self.connection):
            head = self.log.get_head()
            synced_head = self.get_state(SYNCED_HEAD_KEY, 0)
            changed_clusters: set[int] = set()
            update = "UPDATE items SET waiting = ?, answer = ?, answered_at = ? WHERE digest = ? RETURNING cluster"
            for digest in self.log.list_changed_digests(synced_head):
                is_answered, label = self.log.get_answer_state(digest)
                rows = self.connection.execute(update, (not is_answered, label, head, digest))
                changed_clusters.update(row["cluster"] for row in rows)
            self._update_priorities(changed_clusters)
            # An undo can restore an earlier answer, so it invalidates the cached classes.
            cached_classes = {} if self.log.has_undo_since(synced_head) else self.get_state(ANSWERED_CLASSES_KEY, {})
            new_classes = self.log.get_classes(synced_head if cached_classes else 0)
            self.set_state(ANSWERED_CLASSES_KEY, cached_classes | new_classes)
            self.set_state(SYNCED_HEAD_KEY, head)


@contextmanager
def open_queue(workspace: Workspace) -> Generator[ReviewQueue]:
    """Open the queue and the log for writing, and sync the queue with the log."""
    with open_log(workspace) as log, open_database(workspace.queue, MIGRATIONS) as connection:
        queue = ReviewQueue(connection, log)
        queue.sync_with_log()
        yield queue


@contextmanager
def open_queue_read_only(workspace: Workspace) -> Generator[ReviewQueue]:
    """Open the log, and the queue as of its last sync. A write through the queue's connection fails."""
    with open_log_file(workspace.log) as log, open_database(workspace.queue, MIGRATIONS) as connection:
        connection.execute("PRAGMA query_only = ON")
        yield ReviewQueue(connection, log)
