"""The queries that depend on MLflow's database schema, against its public client."""

import sqlite3
from contextlib import closing

from helpers import run_cli
from variants import register_variant

from planktosift.model.bundle import read_bundle
from planktosift.registry.local_store import ARTIFACTS_SEGMENT, DIGEST_TAG, read_local_versions
from planktosift.registry.tracking import LOCATION_COLUMNS, relocate_artifacts
from planktosift.registry.versions import Registry
from planktosift.workspace.layout import MODEL_NAME, Workspace


def find_artifact_uris(workspace):
    """Return (table, column, value) for each value in the database that is a URI in an artifacts directory."""
    with closing(sqlite3.connect(workspace.database)) as connection:
        connection.row_factory = sqlite3.Row
        tables = [row["name"] for row in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return [
            (table, column, value)
            for table in tables
            for row in connection.execute(f'SELECT * FROM "{table}"')
            for column, value in dict(row).items()
            if isinstance(value, str) and ARTIFACTS_SEGMENT in value
        ]


def test_local_versions_match_client(workspace):
    registry = Registry(Workspace(workspace))
    registry.set_alias("challenger", register_variant(registry, 2))
    registry.client.delete_model_version(MODEL_NAME, register_variant(registry, 3))
    digests = {version: registry.get_tags(version)[DIGEST_TAG] for version in registry.list_version_numbers()}
    assert list(digests) == ["1", "2"]

    by_alias = read_local_versions(registry.workspace)
    assert {ref: location.version for ref, location in by_alias.items()} == registry.get_aliases() | {
        "1": "1",
        "2": "2",
    }
    by_digest = read_local_versions(registry.workspace, by_digest=True)
    assert by_digest.keys() == {*digests, *digests.values()}
    for version, digest in digests.items():
        assert by_digest[digest] == by_alias[version]
        assert read_bundle(by_digest[digest].directory).digest == digest


def test_relocation_updates_every_uri(workspace):
    moved = Workspace(workspace)
    prefix = moved.artifacts.as_uri() + "/"
    stale_uris = find_artifact_uris(moved)
    assert {(table, column) for table, column, _ in stale_uris} == set(LOCATION_COLUMNS.items())
    assert not any(uri.startswith(prefix) for *_, uri in stale_uris)

    relocate_artifacts(moved)
    assert all(uri.startswith(prefix) for *_, uri in find_artifact_uris(moved))
    assert Registry(moved).client.get_model_version_download_uri(MODEL_NAME, "1").startswith(prefix)


def test_models_command_relocates(workspace):
    moved = Workspace(workspace)
    run_cli("models", cwd=workspace)
    assert all(uri.startswith(moved.artifacts.as_uri()) for *_, uri in find_artifact_uris(moved))
