"""Prepare a workspace before a command or a flow uses it."""

from planktosift.errors import WorkspaceError
from planktosift.workspace.layout import Workspace
from planktosift.workspace.template_files import is_outdated, make_launcher_executable


def prepare_workspace(workspace: Workspace, in_stage: bool = False) -> None:
    """Upgrade `workspace` and clean up after a killed job. Both are rare, so their modules are imported lazily.

    Args:
        in_stage: Whether DVC started this process. DVC has then loaded the old dvc.yaml and dvc.lock, so an upgrade
            raises `WorkspaceError` to stop it.
    """
    make_launcher_executable(workspace)
    if is_outdated(workspace):
        from planktosift.workspace.upgrade import upgrade_workspace

        upgrade_workspace(workspace)
        if in_stage:
            raise WorkspaceError(
                "The workspace was upgraded while DVC was running, and nothing was lost. Run `dvc repro` again."
            )
    if workspace.pending_overrides.exists():
        from planktosift.workspace.lock import recover_if_idle

        recover_if_idle(workspace)
