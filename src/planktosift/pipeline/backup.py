"""Update DVC's copy of the history, and of the models that its counts need."""

import shutil

from ruamel.yaml import YAML

from planktosift.errors import WorkspaceError
from planktosift.history.backup import (
    BACKUP_DIRECTORY,
    back_up_history,
    get_backup_models_directory,
    get_backup_path,
    read_backup_markers,
    read_model_digests,
)
from planktosift.model.bundle import list_scoring_files
from planktosift.model.filenames import MANIFEST_FILE
from planktosift.registry.lookup import find_bundle_by_digest
from planktosift.workspace.layout import Workspace

# DVC warns about an empty output directory.
README_TEXT = "A copy of history/history.db, and of the models that counted it, for `dvc push`.\n"


def back_up_workspace(workspace: Workspace) -> None:
    readme_path = workspace.root / BACKUP_DIRECTORY / "README.txt"
    if not readme_path.exists():
        if _is_backup_in_lock(workspace) and not read_backup_markers(workspace.history):
            raise WorkspaceError(
                f"dvc.lock names a backup of the history, which is not in {BACKUP_DIRECTORY}. Run `dvc pull` first, "
                "or this run would replace it. To start anew without it, delete dvc.lock."
            )
        readme_path.parent.mkdir(parents=True, exist_ok=True)
        readme_path.write_text(README_TEXT, encoding="utf-8", newline="\n")
    back_up_history(workspace)
    for digest in read_model_digests(get_backup_path(workspace)):
        directory = get_backup_models_directory(workspace) / digest
        if not (directory / MANIFEST_FILE).exists() and (bundle := find_bundle_by_digest(workspace, digest)):
            directory.mkdir(parents=True, exist_ok=True)
            for name in (*list_scoring_files(bundle.precision), MANIFEST_FILE):
                shutil.copyfile(bundle.directory / name, directory / name)


def _is_backup_in_lock(workspace: Workspace) -> bool:
    """Return whether dvc.lock records a backup directory with more files than its README."""
    lock = YAML(typ="safe").load(workspace.dvc_lock) if workspace.dvc_lock.exists() else None
    outputs = (lock or {}).get("stages", {}).get("check", {}).get("outs", [])
    return any(output["path"] == BACKUP_DIRECTORY and output.get("nfiles", 0) > 1 for output in outputs)
