"""Variants of a trained workspace's bundle, which differ from it only in threshold and lineage."""

import json
import shutil
import sqlite3
from contextlib import closing

from planktosift.model.bundle import read_bundle


def create_variant(workspace, number, threshold=None, **lineage):
    """Copy the bundle of `workspace`. Without `threshold`, `number` perturbs it so that each digest is unique."""
    directory = workspace.root.parent / f"variant{number}" / "bundle"
    shutil.copytree(workspace.bundle, directory, dirs_exist_ok=True)
    manifest = json.loads((directory / "bundle.json").read_bytes())
    manifest["threshold"] = threshold or manifest["threshold"] + number * 1e-9
    manifest["lineage"] |= lineage
    (directory / "bundle.json").write_text(json.dumps(manifest))
    return read_bundle(directory)


def register_variant(registry, number, **overrides):
    return registry.create_version(create_variant(registry.workspace, number, **overrides), None)


def write_history(workspace, digest):
    """Record the model `digest` in a minimal history, which has only the table that the backup reads."""
    workspace.history.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(workspace.history)) as connection, connection:
        connection.execute("CREATE TABLE IF NOT EXISTS models (digest TEXT)")
        connection.execute("INSERT INTO models (digest) VALUES (?)", [digest])
