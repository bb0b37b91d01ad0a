"""Read-only queries on objects, predictions and audit draws, from which the counts are estimated."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence

from planktosift.history.sources import SourceScope

_PREDICTION_COLUMNS = "digest, verdict, label, anomaly_score, descriptor"
# The unary plus keeps SQLite from choosing the index on `sample`.
_OF_MODEL_IN_SAMPLES = "model = ? AND NOT withdrawn AND +sample IN (SELECT value FROM json_each(?))"


def has_scans(connection: sqlite3.Connection) -> bool:
    return connection.execute("SELECT 1 FROM scans").fetchone() is not None


def find_scope_sample_ids(connection: sqlite3.Connection, scopes: Iterable[SourceScope]) -> set[int]:
    """Return the ids of the samples that have, or once had, objects in any of `scopes`."""
    query = """SELECT DISTINCT objects.sample FROM sightings JOIN objects USING (object)
        WHERE source = ?1 AND holder >= ?2 AND holder < ?2 || char(1114111)
        UNION SELECT number FROM samples WHERE source = ?1 AND ?2 = ''"""
    return {row["sample"] for scope in scopes for row in connection.execute(query, (scope.source, scope.path_prefix))}


def find_model_id(connection: sqlite3.Connection, digest: str | None) -> int | None:
    row = connection.execute("SELECT model FROM models WHERE digest = ?", [digest]).fetchone()
    return row and row["model"]


def list_undescribed_models(connection: sqlite3.Connection) -> dict[int, str]:
    """Return the digest by model id of the models that only format 1 recorded, which stored no metadata."""
    return dict(connection.execute("SELECT model, digest FROM models WHERE facts IS NULL").fetchall())


def summarize_predictions(connection: sqlite3.Connection, model_id: int) -> list[sqlite3.Row]:
    """Return each `label` that a model predicted, with `is_junk` and the `max_accepted_score`."""
    query = """SELECT label, max(verdict = 'junk') AS is_junk,
        max(iif(verdict = 'unknown', -1e9, anomaly_score)) AS max_accepted_score
        FROM predictions WHERE model = ? GROUP BY label"""
    return connection.execute(query, [model_id]).fetchall()


def list_validated_labels(connection: sqlite3.Connection) -> list[sqlite3.Row]:
    """Return the distinct pairs of a label that was `validated` in EcoTaxa and its `sample`."""
    return connection.execute("SELECT DISTINCT validated, sample FROM objects WHERE validated IS NOT NULL").fetchall()


def iter_object_samples(connection: sqlite3.Connection, digests: Sequence[str]) -> Iterator[sqlite3.Row]:
    """Yield `sample`, `digest` and the inclusion `probability` (or None) of the counted objects with `digests`."""
    query = """SELECT sample, digest, probability FROM json_each(?) CROSS JOIN objects ON digest = value
        LEFT JOIN draws USING (digest) WHERE sample AND NOT withdrawn"""
    return connection.execute(query, [json.dumps(digests)])


def read_inclusion_probabilities(connection: sqlite3.Connection, digests: Sequence[str]) -> dict[str, float]:
    """Return the inclusion probability by digest, for those of `digests` that were drawn at random."""
    query = "SELECT digest, probability FROM draws WHERE digest IN (SELECT value FROM json_each(?))"
    return dict(connection.execute(query, [json.dumps(digests)]).fetchall())


def iter_sample_predictions(
    connection: sqlite3.Connection, sample_id: int, model_ids: Sequence[int]
) -> Iterator[sqlite3.Row]:
    """Yield a sample's objects joined with their predictions by `model_ids` and by their latest model.

    The rows of one object are consecutive.
    """
    query = f"""SELECT * FROM objects CROSS JOIN predictions USING (object) WHERE sample = ? AND NOT withdrawn AND (
        model IN ({", ".join("?" * len(model_ids))})
        OR model = (SELECT max(model) FROM predictions WHERE object = objects.object))"""
    return connection.execute(query, [int(sample_id), *model_ids])


def iter_predictions_by_digest(
    connection: sqlite3.Connection, model_id: int, sample_ids: Sequence[int]
) -> Iterator[sqlite3.Row]:
    """Yield a model's predictions in `sample_ids`, in the order of the images' digests, which is random."""
    query = f"""SELECT {_PREDICTION_COLUMNS} FROM objects INDEXED BY objects_by_digest
        CROSS JOIN predictions USING (object) WHERE {_OF_MODEL_IN_SAMPLES} ORDER BY digest"""
    return connection.execute(query, (model_id, json.dumps(sample_ids)))


def list_answered_predictions(
    connection: sqlite3.Connection, model_id: int, sample_ids: Sequence[int], digests: Sequence[str], limit: int
) -> list[sqlite3.Row]:
    """Return up to `limit` of a model's predictions for the objects that are validated or have one of `digests`.

    Those that were drawn at random have `is_drawn` set, and come first.
    """
    query = f"""SELECT {_PREDICTION_COLUMNS}, validated, digest IN (SELECT digest FROM draws) AS is_drawn
        FROM objects CROSS JOIN predictions USING (object) WHERE {_OF_MODEL_IN_SAMPLES} AND object IN (
            SELECT object FROM objects WHERE digest IN (SELECT value FROM json_each(?))
            UNION SELECT object FROM objects WHERE validated IS NOT NULL) ORDER BY is_drawn DESC, digest LIMIT ?"""
    return connection.execute(query, (model_id, json.dumps(sample_ids), json.dumps(digests), limit)).fetchall()


def list_readable_digests(connection: sqlite3.Connection, sample_id: int, model_id: int) -> list[str]:
    """Return the digests of a sample's objects that have a descriptor of `model_id` and a file that still exists."""
    query = """SELECT digest FROM objects JOIN predictions USING (object)
        WHERE sample = ? AND model = ? AND descriptor IS NOT NULL AND EXISTS (
            SELECT 1 FROM sightings WHERE object = objects.object AND present)"""
    return [row["digest"] for row in connection.execute(query, (int(sample_id), model_id))]
