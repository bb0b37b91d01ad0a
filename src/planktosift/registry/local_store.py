"""Reading a workspace's own registry without importing MLflow, which takes seconds.

This depends on MLflow's database schema. tests/registry/test_local_store.py checks it against the public client.
"""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from planktosift.errors import ModelError, StorageError, suggest_name
from planktosift.model.filenames import MANIFEST_FILE
from planktosift.workspace.layout import MODEL_NAME, Workspace

DIGEST_TAG = "bundle_digest"
# In a stored URI, this separates the workspace's absolute path from the path inside `Workspace.artifacts`.
ARTIFACTS_SEGMENT = "/mlruns/artifacts/"
BUSY_TIMEOUT_SECONDS = 60


class NoModelYetError(ModelError):
    """The registry is empty. Unlike a damaged or deleted champion, this is the initial state of every workspace."""


class BundleLocation(NamedTuple):
    version: str
    directory: Path


def find_bundle_directory(model_directory: Path) -> Path:
    """Find the bundle in a logged model. MLflow names it after its source directory, which is not always `bundle`."""
    manifests = model_directory.glob(f"artifacts/*/{MANIFEST_FILE}")
    return next((manifest.parent for manifest in manifests), model_directory / "artifacts/bundle")


def build_lookup_error(workspace: Workspace, ref: str, valid_refs: list[str]) -> ModelError:
    if not valid_refs:
        # Scoring must not wait for this module's import of the params schema.
        from planktosift.workspace.next_steps import describe_missing_model

        return NoModelYetError(describe_missing_model(workspace))
    if ref == "champion":
        return ModelError(
            "No version is champion, as it or its alias was deleted in MLflow. `planktosift rollback` gives the alias "
            "back to the last champion that is left."
        )
    return ModelError(f"'{ref}' is not an alias, a version or a bundle folder. {suggest_name(ref, valid_refs)}")


def read_local_versions(workspace: Workspace, by_digest: bool = False) -> dict[str, BundleLocation]:
    """Return each version's bundle, keyed by its number and by its aliases or, if `by_digest`, its digest."""
    if not workspace.database.exists():
        return {}
    # mode=rw does not create the file. Unlike mode=ro, it can roll back the journal of a killed writer.
    uri = f"{workspace.database.as_uri()}?mode=rw"
    with closing(sqlite3.connect(uri, uri=True, timeout=BUSY_TIMEOUT_SECONDS)) as connection:
        try:
            storage_locations = connection.execute(
                "SELECT version, storage_location FROM model_versions "
                "WHERE name = ? AND current_stage != 'Deleted_Internal'",
                [MODEL_NAME],
            ).fetchall()
            if by_digest:
                query = "SELECT value, version FROM model_version_tags WHERE name = ? AND key = ?"
                version_by_ref = dict(connection.execute(query, [MODEL_NAME, DIGEST_TAG]))
            else:
                query = "SELECT alias, version FROM registered_model_aliases WHERE name = ?"
                version_by_ref = dict(connection.execute(query, [MODEL_NAME]))
        except sqlite3.DatabaseError as error:
            raise StorageError(f"{workspace.database}: cannot read the registry ({error}).") from error
    # The stored locations are absolute, and the workspace may have moved.
    relative_paths = {version: location.rpartition(ARTIFACTS_SEGMENT)[2] for version, location in storage_locations}
    version_by_ref |= {str(version): version for version in relative_paths}
    return {
        ref: BundleLocation(str(version), find_bundle_directory(workspace.artifacts / relative_paths[version]))
        for ref, version in version_by_ref.items()
        if version in relative_paths
    }
