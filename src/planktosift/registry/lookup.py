"""Resolving an alias, a version number or a directory to a model."""

import os
from contextlib import suppress
from pathlib import Path

from planktosift.errors import PlanktosiftError
from planktosift.history.backup import get_backup_models_directory
from planktosift.inference.classifier import Classifier
from planktosift.model.bundle import Bundle, read_bundle
from planktosift.model.filenames import MANIFEST_FILE
from planktosift.registry.local_store import build_lookup_error, read_local_versions
from planktosift.workspace.layout import Workspace


def load_classifier(ref: str | int | os.PathLike[str], root: str | os.PathLike[str]) -> Classifier:
    return Classifier(*find_bundle(ref, root))


def find_bundle(ref: str | int | os.PathLike[str], root: str | os.PathLike[str]) -> tuple[Bundle, str | None]:
    """Return the bundle that `ref` names, and its version if it comes from a registry.

    Args:
        ref: An alias, a version number, or the path of a bundle's directory.
        root: A directory in the workspace whose registry to use, unless MLFLOW_TRACKING_URI is set.
    """
    name = str(ref) if isinstance(ref, int) else os.fspath(ref)
    if (
        isinstance(ref, os.PathLike)
        or Path(name).name != name
        or (not name.isdecimal() and Path(name, MANIFEST_FILE).is_file())
    ):
        return read_bundle(Path(name).expanduser()), None
    if os.environ.get("MLFLOW_TRACKING_URI"):
        from planktosift.registry.versions import Registry

        version, directory = Registry(Workspace(Path(root).resolve())).fetch_bundle(name)
        return read_bundle(directory), version
    workspace = Workspace.find(Path(root))
    local_versions = read_local_versions(workspace)
    # A clone has no registry yet, but `dvc pull` restores its champion.
    if not local_versions and name == "champion" and workspace.champion.exists():
        return read_bundle(workspace.champion), None
    if name not in local_versions:
        raise build_lookup_error(workspace, name, list(local_versions))
    version, directory = local_versions[name]
    return read_bundle(directory), version


def find_bundle_by_digest(workspace: Workspace, digest: str) -> Bundle | None:
    """Search the registry, the download cache and the backup, so a bundle is found even if its version was deleted."""
    directories = [workspace.bundle_cache / digest, get_backup_models_directory(workspace) / digest, workspace.champion]
    if location := read_local_versions(workspace, by_digest=True).get(digest):
        directories.insert(0, location.directory)
    for directory in directories:
        with suppress(PlanktosiftError):
            if (bundle := read_bundle(directory)).digest == digest:
                return bundle
    return None
