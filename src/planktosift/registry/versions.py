"""The versions of the model in MLflow's registry, through MLflow's public client."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from string import ascii_uppercase
from typing import TYPE_CHECKING

import mlflow
from mlflow.entities.model_registry import ModelVersion, RegisteredModel

from planktosift.io.atomic import create_staging_directory
from planktosift.model.bundle import Bundle, read_bundle
from planktosift.registry.local_store import (
    DIGEST_TAG,
    BundleLocation,
    build_lookup_error,
    find_bundle_directory,
    read_local_versions,
)
from planktosift.registry.tracking import create_client, use_tracking_uri, uses_local_store
from planktosift.statistics.split import ANOMALY_ROLES
from planktosift.training_data.artifacts import PackedDataset, hash_rows
from planktosift.workspace.layout import MODEL_NAME, Workspace

if TYPE_CHECKING:
    from planktosift.config.params import Params

# Tag of a version that has been assigned its initial alias.
SETTLED_TAG = "settled"


@dataclass(frozen=True)
class VersionInfo:
    number: str
    aliases: list[str]
    created: datetime
    detector: str
    metrics: dict[str, float]
    test_set: str
    """A letter. Metrics are comparable only between versions with the same letter."""


def name_test_sets(version_tags: Sequence[Mapping[str, str]]) -> list[str]:
    """Return the name of each version's test set: A, B, ... Z, A2 and so on.

    A version of an earlier release has no `test_hash`, so versions with the same `data_hash` also share a name.
    """
    index_by_hash: dict[str, int] = {}
    indices: list[int] = []
    for tags in version_tags:
        hashes = [tags[key] for key in ("test_hash", "data_hash") if key in tags]
        index = next((index_by_hash[value] for value in hashes if value in index_by_hash), len(set(indices)))
        indices.append(index)
        index_by_hash |= dict.fromkeys(hashes, index)
    return [f"{ascii_uppercase[index % 26]}{index // 26 + 1 if index >= 26 else ''}" for index in indices]


class Registry:
    """The registered model, in the workspace's store or on the server at MLFLOW_TRACKING_URI.

    Only the `set_`, `create_` and `delete_` methods write to the store, or create it.
    """

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.is_local = uses_local_store(workspace)

    @cached_property
    def client(self) -> mlflow.MlflowClient:
        return create_client(self.workspace)

    def _has_store(self) -> bool:
        return not self.is_local or self.workspace.database.exists()

    def _search_versions(self) -> list[ModelVersion]:
        if not self._has_store():
            return []
        return sorted(self.client.search_model_versions(f"name = '{MODEL_NAME}'"), key=lambda entry: int(entry.version))

    def _find_registered_model(self) -> RegisteredModel | None:
        if not (self._has_store() and self.client.search_registered_models(f"name = '{MODEL_NAME}'")):
            return None
        return self.client.get_registered_model(MODEL_NAME)

    def get_aliases(self) -> dict[str, str]:
        """Return the version of each alias."""
        model = self._find_registered_model()
        return {alias: str(version) for alias, version in model.aliases.items()} if model else {}

    def set_alias(self, alias: str, version: str) -> None:
        self.client.set_registered_model_alias(MODEL_NAME, alias, version)

    def delete_alias(self, alias: str) -> None:
        self.client.delete_registered_model_alias(MODEL_NAME, alias)

    def get_tags(self, version: str) -> dict[str, str]:
        return self.client.get_model_version(MODEL_NAME, version).tags

    def set_tag(self, version: str, name: str, value: str) -> None:
        self.client.set_model_version_tag(MODEL_NAME, version, name, value)

    def get_model_tags(self) -> dict[str, str]:
        model = self._find_registered_model()
        return model.tags if model else {}

    def set_model_tag(self, name: str, value: str) -> None:
        self.client.set_registered_model_tag(MODEL_NAME, name, value)

    def list_versions(self) -> list[VersionInfo]:
        aliases = self.get_aliases()
        entries = self._search_versions()
        return [
            VersionInfo(
                number=str(entry.version),
                aliases=sorted(alias for alias, version in aliases.items() if version == str(entry.version)),
                created=datetime.fromtimestamp(entry.creation_timestamp / 1000),
                detector=entry.tags.get("detector", ""),
                metrics=self.client.get_run(entry.run_id).data.metrics if entry.run_id else {},
                test_set=test_set,
            )
            for entry, test_set in zip(entries, name_test_sets([entry.tags for entry in entries]), strict=True)
        ]

    def list_version_numbers(self) -> list[str]:
        """Return the versions that hold a bundle, in ascending order."""
        return [str(entry.version) for entry in self._search_versions() if DIGEST_TAG in entry.tags]

    def find_version(self, bundle: Bundle) -> str | None:
        matches = (entry for entry in self._search_versions() if entry.tags.get(DIGEST_TAG) == bundle.digest)
        return next((str(entry.version) for entry in matches), None)

    def create_version(self, bundle: Bundle, params: Params | None) -> str:
        """Register `bundle`, and return its version. `params` is None if the workspace's reports describe another."""
        from planktosift.registry.runs import log_model_run

        if not self._find_registered_model():
            self.client.create_registered_model(MODEL_NAME, description="Network, detector and threshold as one model.")
        tags = {DIGEST_TAG: bundle.digest, "detector": bundle.detector.name}
        tags |= {key: value for key in ("data_hash", "started_from") if (value := bundle.lineage.get(key))}
        if params:
            table = PackedDataset(self.workspace).table
            test_table = table.loc[table.role.isin(["test", *ANOMALY_ROLES]), ["digest", "label", "role"]]
            tags["test_hash"] = hash_rows(test_table.sort_values("digest"))
        with use_tracking_uri(self.client.tracking_uri):
            run_id, model_id = log_model_run(self.client, self.workspace, bundle, params)
            entry = self.client.create_model_version(MODEL_NAME, f"models:/{model_id}", run_id, tags, model_id=model_id)
        return str(entry.version)

    def delete_version(self, version: str) -> None:
        """Delete `version` of a local store, with its logged model and files. Its run stays."""
        model_directory = read_local_versions(self.workspace)[version].directory.parents[1]
        model_id = str(self.client.get_model_version(MODEL_NAME, version).source).removeprefix("models:/")
        self.client.delete_model_version(MODEL_NAME, version)
        self.client.delete_logged_model(model_id)
        shutil.rmtree(model_directory, ignore_errors=True)

    def resolve_version(self, ref: str) -> str:
        """Return the version for the alias or version number `ref`."""
        aliases = self.get_aliases()
        versions = self.list_version_numbers()
        if (version := aliases.get(ref, ref)) not in versions:
            raise build_lookup_error(self.workspace, ref, [*aliases, *versions])
        return version

    def load_bundle(self, ref: str) -> Bundle:
        return read_bundle(self.fetch_bundle(ref).directory)

    def fetch_bundle(self, ref: str) -> BundleLocation:
        """Locate the bundle of `ref`. A server's bundle is downloaded once, to the workspace's cache."""
        version = self.resolve_version(ref)
        if self.is_local:
            return read_local_versions(self.workspace)[version]
        directory = self.workspace.bundle_cache / Path(self.get_tags(version)[DIGEST_TAG]).name
        if not directory.exists():
            directory.parent.mkdir(parents=True, exist_ok=True)
            with create_staging_directory(directory.parent) as staging_directory:
                model_directory = mlflow.artifacts.download_artifacts(
                    f"models:/{MODEL_NAME}/{version}", dst_path=str(staging_directory)
                )
                shutil.move(find_bundle_directory(Path(model_directory)), directory)
        return BundleLocation(version, directory)
