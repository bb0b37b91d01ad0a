"""The records of the models that scored a series, including those of history format 1, which stored no metadata."""

import sqlite3
from collections.abc import Sequence
from itertools import compress

import numpy as np

from planktosift.history.count_queries import list_undescribed_models, summarize_predictions
from planktosift.history.estimates import (
    list_models_without_training_digests,
    read_training_digests,
    write_training_digests,
)
from planktosift.history.models import ModelRecord, load_model_record, register_model
from planktosift.imaging.digests import truncate_digests
from planktosift.inference.classifier import format_model_version
from planktosift.model.bundle import Bundle
from planktosift.registry.local_store import read_local_versions
from planktosift.registry.lookup import find_bundle_by_digest
from planktosift.workspace.layout import Workspace


def register_legacy_models(workspace: Workspace, connection: sqlite3.Connection) -> None:
    """Store the metadata of each format 1 model whose bundle is available."""
    for digest in list_undescribed_models(connection).values():
        if bundle := find_bundle_by_digest(workspace, digest):
            version_by_directory = {path: version for version, path in read_local_versions(workspace).values()}
            register_model(connection, bundle, format_model_version(bundle, version_by_directory.get(bundle.directory)))


def load_model(connection: sqlite3.Connection, model_id: int) -> ModelRecord:
    """Return the stored record of `model_id`, or else one inferred from its predictions."""
    if model := load_model_record(connection, model_id):
        return model
    digest = list_undescribed_models(connection)[model_id]
    rows = summarize_predictions(connection, model_id)
    return ModelRecord(
        model_id=model_id,
        digest=digest,
        version=f"bundle-{digest[:12]}",
        is_junk_by_class={row["label"]: bool(row["is_junk"]) for row in rows},
        threshold=max(row["max_accepted_score"] for row in rows),
        score_std=1.0,
        started_from=None,
    )


def store_training_digests(workspace: Workspace, connection: sqlite3.Connection, champion: Bundle) -> None:
    """Store which images each model trained on, where that is missing and its bundle is available."""
    for model_id, digest in list_models_without_training_digests(connection).items():
        if bundle := champion if digest == champion.digest else find_bundle_by_digest(workspace, digest):
            write_training_digests(connection, model_id, bundle.reference.trained_digests)


def find_trained_digests(connection: sqlite3.Connection, model_id: int, digests: Sequence[str]) -> set[str]:
    """Return those of the image `digests` that the model trained on, or none if its bundle was never available."""
    if not digests:
        return set()
    return set(compress(digests, np.isin(truncate_digests(digests), read_training_digests(connection, model_id))))
