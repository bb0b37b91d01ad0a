"""The migration of dvc.lock to stage versions. tests/test_stored.py runs `dvc repro` after it."""

import shutil
from pathlib import Path

import pytest
from dvc.repo import Repo
from helpers import run_git

from planktosift.config.params_file import set_params
from planktosift.pipeline.stages import STAGE_VERSIONS, run_stage
from planktosift.workspace.layout import Workspace
from planktosift.workspace.stage_migration import migrate_to_stage_versions
from planktosift.workspace.upgrade import upgrade_workspace


@pytest.fixture(params=["workspace-1", "workspace-2"])
def workspace(request, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored" / request.param / "lab.tar.xz", tmp_path)
    run_git("init", tmp_path / "lab")
    return Workspace(tmp_path / "lab")


def list_train_changes(workspace):
    """Upgrade, and return the changed dependencies of `train` that `dvc status` reports."""
    upgrade_workspace(workspace)
    run_stage("check", workspace)
    with Repo(str(workspace.root)) as repo:
        changes = repo.status([f"{workspace.dvc_yaml}:train"])
    entries = [entry for stage_entries in changes.values() for entry in stage_entries]
    assert "changed command" not in entries
    return [Path(path).name for entry in entries for path in entry.get("changed deps", {})]


def test_migration_is_idempotent(workspace):
    assert list_train_changes(workspace) == []
    content = workspace.dvc_lock.read_bytes()
    assert list(migrate_to_stage_versions(workspace)) == []
    assert workspace.dvc_lock.read_bytes() == content


def test_pending_param_change_still_retrains(workspace):
    set_params(workspace.params, ["train.epochs=3"])
    assert list_train_changes(workspace) == ["params.yaml"]


def test_new_stage_version_retrains(workspace, monkeypatch):
    monkeypatch.setitem(STAGE_VERSIONS, "train", 2)
    assert list_train_changes(workspace) == ["train"]
