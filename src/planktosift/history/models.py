"""The models that have scored objects, with the metadata that estimation needs when their bundles are missing."""

import json
import sqlite3
from typing import NamedTuple

from planktosift.acquisition.clusters import EMBEDDING_SIZE
from planktosift.history.state import get_state, set_state
from planktosift.model.bundle import Bundle
from planktosift.statistics.drift import widen_ranges

# The champion, and the models that count in its place or that a rollback returns to.
MAX_RETAINED_MODELS = 3
# By bundle digest, the digest of the earliest ancestor. It links the two once the models between them are deleted.
_ROOT_MODELS_KEY = "root models"
_LATEST_MODELS_KEY = "latest models"
# Field of ModelRecord -> key in the JSON column `models.facts`. The keys and their order are a stored format.
_STORED_KEYS = {
    "version": "version",
    "is_junk_by_class": "kinds",
    "threshold": "threshold",
    "score_std": "spread",
    "started_from": "started_from",
    "statistic_ranges": "ranges",
}


class ModelRecord(NamedTuple):
    model_id: int
    digest: str
    version: str
    is_junk_by_class: dict[str, bool]
    """In the order of the model's logits."""
    threshold: float
    score_std: float
    """Standard deviation of the anomaly scores of the calibration images of taxa."""
    started_from: str | None
    statistic_ranges: dict[str, list[list[float]]] | None = None
    """Lower and upper bounds of the image statistics, by class. None in rows that earlier releases wrote."""

    @property
    def descriptor_size(self) -> int:
        return EMBEDDING_SIZE + len(self.is_junk_by_class)


def register_model(connection: sqlite3.Connection, bundle: Bundle, version: str) -> ModelRecord:
    """Insert or update the row of `bundle`. A row that is up to date is not rewritten."""
    model = _build_model_record(0, bundle, version)
    metadata = json.dumps({key: getattr(model, field) for field, key in _STORED_KEYS.items()})
    query = "SELECT model FROM models WHERE digest = ? AND facts = ?"
    if not connection.execute(query, (bundle.digest, metadata)).fetchone():
        connection.execute(
            "INSERT INTO models (digest, facts) VALUES (?1, ?2) ON CONFLICT (digest) DO UPDATE SET facts = ?2",
            (bundle.digest, metadata),
        )
    return model._replace(model_id=connection.execute(query, (bundle.digest, metadata)).fetchone()["model"])


def find_model_record(connection: sqlite3.Connection, bundle: Bundle, version: str) -> ModelRecord | None:
    """Return what `register_model` would, without writing. Return None if `bundle` has no row."""
    row = connection.execute("SELECT model FROM models WHERE digest = ?", [bundle.digest]).fetchone()
    return _build_model_record(row["model"], bundle, version) if row else None


def load_model_record(connection: sqlite3.Connection, model_id: int) -> ModelRecord | None:
    """Return the stored record, or None for a row of format 1, which has only a digest."""
    row = connection.execute("SELECT digest, facts FROM models WHERE model = ?", [model_id]).fetchone()
    if not row["facts"]:
        return None
    metadata = json.loads(row["facts"])
    fields = {field: metadata[key] for field, key in _STORED_KEYS.items() if key in metadata}
    return ModelRecord(model_id, row["digest"], **fields)


def get_model_digest(connection: sqlite3.Connection, model_id: int) -> str:
    return connection.execute("SELECT digest FROM models WHERE model = ?", [model_id]).fetchone()["digest"]


def find_root_model(connection: sqlite3.Connection, model: ModelRecord) -> ModelRecord | None:
    """Return the earliest model in the history from which `model` descends, or None."""
    root_digests = get_state(connection, _ROOT_MODELS_KEY, {})
    ancestors = {model.digest: model}
    while (digest := root_digests.get(model.digest, model.started_from)) not in ancestors:
        row = connection.execute("SELECT model FROM models WHERE digest = ?", [digest]).fetchone()
        if not (parent := row and load_model_record(connection, row["model"])):
            break
        model = ancestors[parent.digest] = parent
    return model if len(ancestors) > 1 else None


def prune_old_models(connection: sqlite3.Connection, model: ModelRecord, source: str) -> None:
    """Delete superseded predictions, after `model` has scored all of `source`.

    An object that `model` has scored keeps the predictions of the latest MAX_RETAINED_MODELS models, and of
    its earliest ancestor, which has trained on the fewest answers. Otherwise each round would add a prediction for
    every object. Predictions of format 1 have no descriptor, are small, and stay.
    """
    earlier_ids = [model_id for model_id in get_state(connection, _LATEST_MODELS_KEY, []) if model_id != model.model_id]
    retained_ids = [*earlier_ids, model.model_id][-MAX_RETAINED_MODELS:]
    set_state(connection, _LATEST_MODELS_KEY, retained_ids)
    if root := find_root_model(connection, model):
        retained_ids.append(root.model_id)
        set_state(
            connection, _ROOT_MODELS_KEY, get_state(connection, _ROOT_MODELS_KEY, {}) | {model.digest: root.digest}
        )
    is_old = f"model NOT IN ({', '.join(map(str, retained_ids))})"
    if not connection.execute(f"DELETE FROM progress WHERE watched = ? AND {is_old}", [source]).rowcount:
        return
    connection.execute(
        f"""DELETE FROM predictions WHERE {is_old} AND descriptor IS NOT NULL
        AND EXISTS (SELECT 1 FROM predictions AS later WHERE later.object = predictions.object AND later.model = ?)""",
        [model.model_id],
    )
    connection.execute("UPDATE samples SET contents = NULL")
    is_unused = f"{is_old} AND model NOT IN (SELECT model FROM predictions UNION SELECT model FROM progress)"
    for table in ("skipped", "models"):
        connection.execute(f"DELETE FROM {table} WHERE {is_unused}")


def _build_model_record(model_id: int, bundle: Bundle, version: str) -> ModelRecord:
    reference = bundle.reference
    taxon_scores = reference.calibration_score[~bundle.is_junk[reference.calibration_truth]]
    ranges = widen_ranges(reference.statistic_ranges).tolist()
    return ModelRecord(
        model_id=model_id,
        digest=bundle.digest,
        version=version,
        is_junk_by_class=bundle.is_junk_by_class,
        threshold=bundle.threshold,
        score_std=float(taxon_scores.std()) or 1.0,
        started_from=bundle.lineage.get("started_from"),
        statistic_ranges=dict(zip(bundle.classes, ranges, strict=False)),
    )
