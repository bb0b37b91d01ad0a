"""Make another lab's model the champion of a new workspace."""

import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from planktosift.errors import JobError, ModelError, UsageError
from planktosift.io.image_store import compute_file_digest
from planktosift.model.bundle import Bundle, read_bundle
from planktosift.model.filenames import MANIFEST_FILE
from planktosift.pipeline.adopted_bundle import list_bundle_files
from planktosift.registry.lookup import find_bundle
from planktosift.workspace.layout import Workspace


def read_verified_bundle(path: Path) -> Bundle:
    """Read a bundle and verify its checksums. `path` is its directory, its manifest, or a workspace's root."""
    path = path.expanduser()
    if not path.exists():
        raise UsageError(f"{path}: no such directory. --model takes a copy of a workspace's models/champion.")
    if path.is_file() and path.name != MANIFEST_FILE:
        raise UsageError(f"{path}: --model takes a bundle's whole directory. If this is an archive of one, unpack it.")
    if Workspace(path).exists():
        bundle = find_bundle("champion", path)[0]
    else:
        bundle = read_bundle(path.parent if path.is_file() else path)
    for file, expected in list_bundle_files(bundle).items():
        if (actual := compute_file_digest(file)) != expected:
            raise ModelError(f"Checksum mismatch for {file}: expected {expected}, got {actual}. Copy the bundle again.")
    return bundle


def adopt_bundle(workspace: Workspace, bundle: Bundle) -> None:
    """Copy `bundle` into `workspace`, and register it as champion. The workspace can score once the files are copied.

    After a kill, or with the scoring-only install, the first `learn` or `dvc repro` registers the model.
    """
    for directory in (workspace.adopted, workspace.champion):
        directory.mkdir(parents=True)
        for file in (*list_bundle_files(bundle), bundle.directory / MANIFEST_FILE):
            shutil.copyfile(file, directory / file.name)
    if find_spec("dvc"):
        _add_to_dvc(workspace)
        _register_champion(workspace)


def _add_to_dvc(workspace: Workspace) -> None:
    """Every adaptation starts from this copy, so `dvc push` must back it up."""
    command = [sys.executable, "-m", "dvc", "add", "--quiet", workspace.adopted.name]
    if subprocess.run(command, cwd=workspace.root).returncode:
        raise JobError(f"DVC could not track {workspace.adopted}. Run `dvc add adopted` in the workspace.")


def _register_champion(workspace: Workspace) -> None:
    from planktosift.registry.promotion import get_champion, set_champion
    from planktosift.registry.versions import SETTLED_TAG, Registry

    registry = Registry(workspace)
    bundle = read_bundle(workspace.champion)
    version = registry.find_version(bundle) or registry.create_version(bundle, None)
    if (champion := get_champion(registry)) not in (None, version):
        raise ModelError(
            f"The registry at MLFLOW_TRACKING_URI has a champion already, version {champion}. The adopted model is "
            f'version {version}. To use it: planktosift promote {version} --force --reason "adopted"'
        )
    registry.set_tag(version, SETTLED_TAG, "true")
    set_champion(registry, version, "it was adopted")
