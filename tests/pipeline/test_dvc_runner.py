"""Running DVC from a command or a flow, including the DVC internals on which that relies."""

import os
import subprocess
import sys

import pytest
from helpers import draw_classes, write_files
from systems import WINDOWS

from planktosift.config.params_file import set_params
from planktosift.pipeline.dvc.runner import remove_stale_dvc_lock, run_dvc_repro
from planktosift.pipeline.run_options import RunOptions, publish_run_options, read_run_options
from planktosift.pipeline.stages import STAGE_VERSIONS, run_stage
from planktosift.workspace.create import create_workspace


@pytest.fixture
def workspace(tmp_path):
    """An untrained workspace."""
    source = draw_classes(tmp_path / "images", {"a": ("star", 2), "b": ("coil", 2)})
    return create_workspace(
        tmp_path / "workspace", source=str(source), junk=[], split=None, samples=None, preset="default"
    )


def test_edited_launcher_is_used(workspace):
    launcher = workspace.root / "flows/stage"
    launcher.write_text(launcher.read_text().replace("\n\n", "\necho custom launcher\n", 1))
    lines = []
    assert run_dvc_repro(workspace, ["check"], lines.append) is None
    assert "custom launcher" in lines or WINDOWS


@pytest.mark.parametrize("options", [[], ["--single-item"]], ids=["in process", "subprocess"])
def test_failure_names_stage_and_reason(workspace, options):
    set_params(workspace.params, ["data.split=nowhere.csv"])
    lines = []
    error = run_dvc_repro(workspace, [*options, "check"], lines.append)
    assert error.stage == "check"
    assert "nowhere.csv: no such file" in error.reason
    assert str(error) == f"Stage check failed. {error.reason}"
    assert f"Error: {error.reason}" in lines
    # DVC prints this only if it started the stage's process, so this detects a change of `dvc.stage.run._run`.
    assert any("failed to reproduce" in line for line in lines) == bool(options)


def test_failure_of_dvc_names_no_stage(workspace):
    write_files(workspace.root, {".planktosift/stage_status.json": '{"stage": "train", "reason": "stale"}'})
    error = run_dvc_repro(workspace, ["--single-item", "no_such_stage"], print)
    assert error.stage is None
    assert "no_such_stage" in error.reason


def test_stale_dvc_lock_is_removed(workspace):
    """Fails if a release of DVC changes the path or the format of its read-write lock."""
    from dvc.lock import LockError
    from dvc.repo import Repo
    from dvc.rwlock import rwlock

    def acquire_lock(repo, command):
        return rwlock(repo.tmp_dir, repo.fs, command, [], ["data"], False)

    lock_path = workspace.root / ".dvc/tmp/rwlock"
    with Repo(str(workspace.root)) as repo:
        with acquire_lock(repo, "dvc repro"):
            content = lock_path.read_text()
        # After a reboot, an unrelated process can have the PID of the killed command.
        with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as unrelated_process:
            lock_path.write_text(content.replace(str(os.getpid()), str(unrelated_process.pid)))
            with pytest.raises(LockError), acquire_lock(repo, "dvc status"):
                pass
            remove_stale_dvc_lock(workspace)
            with acquire_lock(repo, "dvc status"):
                pass
            unrelated_process.communicate(b"\n")


def test_run_recovers_from_truncated_dvc_lock(workspace):
    workspace.dvc_lock.write_text("")
    assert run_dvc_repro(workspace, ["check"], print) is None
    assert "check:" in workspace.dvc_lock.read_text()


def test_run_options_expire_with_their_job(workspace):
    options = RunOptions(start_bundle=workspace.champion, redraw_stream=True)
    with publish_run_options(workspace, options):
        assert read_run_options(workspace) == options
        content = workspace.run_options.read_bytes()
    assert read_run_options(workspace) == RunOptions()
    workspace.run_options.write_bytes(content)  # As a killed job leaves it.
    assert read_run_options(workspace) == RunOptions()


@pytest.mark.parametrize("stage", STAGE_VERSIONS)
def test_stage_version_changes_only_its_fingerprint(workspace, stage, monkeypatch):
    def compute_fingerprints():
        run_stage("check", workspace)
        return {path.name: path.read_text() for path in workspace.fingerprints.iterdir()}

    original = compute_fingerprints()
    monkeypatch.setitem(STAGE_VERSIONS, stage, STAGE_VERSIONS[stage] + 1)
    assert [name for name, text in compute_fingerprints().items() if text != original[name]] == [stage]
