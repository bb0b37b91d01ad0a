"""Upgrade a workspace of an earlier release.

Every step is idempotent and the manifest is written last, so the next command completes an interrupted upgrade. The
log, the queue and the history are migrated when they are opened.
"""

import logging
from collections.abc import Iterator

from filelock import FileLock

from planktosift.config.params_file import add_missing_params, read_raw_params
from planktosift.errors import WorkspaceError
from planktosift.workspace import template_files
from planktosift.workspace.layout import Workspace
from planktosift.workspace.lock import get_lock_path
from planktosift.workspace.stage_migration import migrate_to_stage_versions

logger = logging.getLogger(__name__)


def upgrade_workspace(workspace: Workspace) -> None:
    with FileLock(get_lock_path(workspace, "upgrade")):
        for index, message in enumerate(_run_upgrade_steps(workspace)):
            if index == 0:
                logger.info("Upgrading this workspace to the installed release of Planktosift.")
            logger.info(f"  {message}")


def _run_upgrade_steps(workspace: Workspace) -> Iterator[str]:
    """Perform the upgrade, and yield a message for each change."""
    if template_files.is_checkout(workspace):
        # Git has updated the template files.
        yield from migrate_to_stage_versions(workspace)
        return
    manifest = template_files.read_manifest(workspace)
    if manifest.format > template_files.WORKSPACE_FORMAT:
        raise WorkspaceError(f"{workspace.root}: this workspace is in format {manifest.format}. Upgrade Planktosift.")
    template_path = template_files.get_template_directory() / "params.yaml"
    if added_keys := add_missing_params(workspace.params, template_path, _get_legacy_defaults(workspace, manifest)):
        yield f"Added to params.yaml: {', '.join(added_keys)}."
    if manifest.format < 3:
        yield from migrate_to_stage_versions(workspace)
    yield from template_files.update_template_files(workspace, manifest)
    yield from template_files.remove_obsolete_files(workspace, manifest)
    template_files.write_manifest(workspace, template_files.build_current_manifest())


def _get_legacy_defaults(workspace: Workspace, manifest: template_files.Manifest) -> dict[str, float]:
    """Return the values that missing parameters had in an earlier release, where the current default differs."""
    defaults: dict[str, float] = {}
    if manifest.format == 1 and "train.learning_rate" in read_raw_params(workspace.params):
        defaults["train.first_layer_share"] = 1.0
    # In a clone that has not pulled its models, only dvc.lock records them.
    lock_text = workspace.dvc_lock.read_text("utf-8") if workspace.dvc_lock.exists() else ""
    if workspace.network.exists() or workspace.champion.exists() or "models/network" in lock_text:
        defaults["image.framing"] = 1
    return defaults
