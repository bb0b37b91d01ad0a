"""Queries of history.db for filling the review queue, and for the app."""

import json
import sqlite3
from collections.abc import Iterable, Sequence

from planktosift.io.database import insert_rows


def get_last_recording_time(connection: sqlite3.Connection) -> float:
    """Return the POSIX time at which a finished sample was last recorded, or 0 if there is none."""
    return connection.execute("SELECT coalesce(max(recorded_at), 0) FROM samples WHERE finished").fetchone()[0]


def list_present_digests(connection: sqlite3.Connection, sample_ids: Iterable[int], limit: int) -> list[str]:
    """Return the `limit` lowest digests among the objects of `sample_ids` that are still in a file."""
    query = """SELECT digest FROM objects WHERE sample IN (SELECT value FROM json_each(?)) AND NOT withdrawn
        AND EXISTS (SELECT 1 FROM sightings WHERE object = objects.object AND present)
        ORDER BY digest LIMIT ?"""
    return [row["digest"] for row in connection.execute(query, (json.dumps(list(map(int, sample_ids))), limit))]


def get_prediction_row(connection: sqlite3.Connection, digest: str, model_id: int) -> sqlite3.Row:
    """Return the verdict, label, confidence, anomaly_score and descriptor of an object that `model_id` has scored."""
    query = """SELECT verdict, label, confidence, anomaly_score, descriptor
        FROM objects JOIN predictions USING (object) WHERE digest = ? AND model = ?"""
    return connection.execute(query, (digest, model_id)).fetchone()


def record_audit_draw(connection: sqlite3.Connection, digest: str, inclusion_probability: float) -> None:
    insert_rows(connection, "draws", [{"digest": digest, "probability": inclusion_probability}], "REPLACE")


def list_object_samples(connection: sqlite3.Connection, digests: Sequence[str]) -> list[sqlite3.Row]:
    """Return the digest, sample_id and pixel_um of each recorded object among `digests`."""
    query = """SELECT digest, sample AS sample_id, pixel_um FROM json_each(?) CROSS JOIN objects ON digest = value
        WHERE NOT withdrawn"""
    return connection.execute(query, [json.dumps(digests)]).fetchall()
