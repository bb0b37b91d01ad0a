"""Connecting to MLflow: the workspace's own SQLite store, or the server that MLFLOW_TRACKING_URI names."""

import logging
import os
import sqlite3
from collections.abc import Generator
from contextlib import closing, contextmanager
from urllib.parse import quote

import mlflow

from planktosift.registry.local_store import ARTIFACTS_SEGMENT, BUSY_TIMEOUT_SECONDS
from planktosift.workspace.layout import MODEL_NAME, Workspace

# The column of each MLflow table that holds an absolute URI. No public call updates these, so
# tests/registry/test_local_store.py checks them against the installed schema.
LOCATION_COLUMNS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}


def get_local_uri(workspace: Workspace) -> str:
    return f"sqlite:///{quote(str(workspace.database), safe='/ ')}"


def uses_local_store(workspace: Workspace) -> bool:
    return os.environ.get("MLFLOW_TRACKING_URI", "") in ("", get_local_uri(workspace))


def create_client(workspace: Workspace) -> mlflow.MlflowClient:
    """Return a client, creating the local store if it is used and does not exist."""
    for logger_name in ("mlflow", "alembic"):
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    if server_uri := os.environ.get("MLFLOW_TRACKING_URI"):
        return mlflow.MlflowClient(server_uri)
    workspace.database.parent.mkdir(exist_ok=True)
    return mlflow.MlflowClient(get_local_uri(workspace), get_local_uri(workspace))


@contextmanager
def use_tracking_uri(uri: str) -> Generator[None]:
    """Set MLflow's global tracking URI temporarily.

    MLflow also writes it to the environment, where it would redirect other workspaces to this registry.
    """
    previous_uri = os.environ.get("MLFLOW_TRACKING_URI")
    mlflow.set_tracking_uri(uri)
    try:
        yield
    finally:
        mlflow.set_tracking_uri(previous_uri)  # type: ignore[arg-type]


def ensure_experiment(client: mlflow.MlflowClient, workspace: Workspace, name: str = MODEL_NAME) -> str:
    """Create, restore or relocate the experiment `name` so that runs can be logged to it, and return its id."""
    relocate_artifacts(workspace)
    if experiment := client.get_experiment_by_name(name):
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        return str(experiment.experiment_id)
    artifact_location = (workspace.artifacts / name).as_uri() if uses_local_store(workspace) else None
    return client.create_experiment(name, artifact_location)


def relocate_artifacts(workspace: Workspace) -> None:
    """Update the local store's absolute URIs after the workspace was moved or copied. Otherwise write nothing.

    Without this, MLflow would read from and write to the workspace's previous directory.
    """
    if not (uses_local_store(workspace) and workspace.database.exists()):
        return
    prefix = workspace.artifacts.as_uri() + "/"
    with closing(sqlite3.connect(workspace.database, timeout=BUSY_TIMEOUT_SECONDS)) as connection, connection:
        tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
        for table in tables & LOCATION_COLUMNS.keys():
            column = LOCATION_COLUMNS[table]
            for row_id, location in connection.execute(f"SELECT rowid, {column} FROM {table}").fetchall():
                _, separator, relative_path = (location or "").rpartition(ARTIFACTS_SEGMENT)
                new_location = prefix + relative_path
                if separator and location != new_location:
                    connection.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", [new_location, row_id])
