"""A job that is interrupted or killed leaves no process, and no edit in params.yaml."""

import shutil
import sys
from pathlib import Path

import psutil
import pytest
from helpers import run_in_background, wait_until, write_files
from systems import descendants, interrupt
from up import select_running

from planktosift.config.params_file import read_params, set_params
from planktosift.errors import ConfigurationError, JobError
from planktosift.workspace.layout import Workspace
from planktosift.workspace.lock import lock_workspace
from planktosift.workspace.param_overrides import apply_overrides
from planktosift.workspace.startup import prepare_workspace
from planktosift.workspace.template_files import copy_template

# Runs DVC as `learn` and the flows do.
JOB_SCRIPT = """
import signal
from planktosift.pipeline.dvc.runner import run_dvc_repro
from planktosift.workspace.layout import Workspace
from planktosift.workspace.lock import lock_workspace
from planktosift.workspace.param_overrides import apply_overrides

# A background test run inherits SIGINT as ignored. On Windows, the test sends Ctrl-Break instead.
signal.signal(getattr(signal, "SIGBREAK", signal.SIGINT), signal.default_int_handler)
workspace = Workspace.find()
with lock_workspace(workspace), apply_overrides(workspace, ["seed=77", "Train.Epochs=99"]):
    run_dvc_repro(workspace, [], print)
"""
STAGE_SCRIPT = """
import pathlib, signal, sys, time

def exit_slowly(*_):
    time.sleep(1)
    sys.exit()

signal.signal(signal.SIGTERM, exit_slowly)
pathlib.Path("started").touch()
time.sleep(600)
"""


@pytest.fixture
def workspace(tmp_path):
    copy_template(workspace := Workspace(tmp_path))
    with (tmp_path / ".dvc/config").open("a") as config:
        config.write("    no_scm = true\n")
    write_files(tmp_path, {"dvc.yaml": "stages: {long: {cmd: python stage.py}}", "stage.py": STAGE_SCRIPT})
    return workspace


@pytest.mark.parametrize("termination", ["interrupt", "kill"])
def test_lock_waits_for_stages_of_terminated_job(workspace, termination):
    original_params = read_params(workspace.params)
    with run_in_background(sys.executable, "-c", JOB_SCRIPT, cwd=workspace.root) as job:
        wait_until((workspace.root / "started").exists)
        children = descendants(job)
        prepare_workspace(workspace)
        assert read_params(workspace.params).seed == 77
        set_params(workspace.params, ["train.epochs=7", "ask.buffer=11"])
        interrupt(job) if termination == "interrupt" else job.kill()
        with lock_workspace(workspace):
            assert not select_running(children[1:])
            assert len(children) >= 3
            final_params = read_params(workspace.params)
    assert (final_params.seed, final_params.train.epochs, final_params.ask.buffer) == (original_params.seed, 7, 11)


def test_stage_exits_when_dvc_is_killed(workspace):
    with run_in_background(sys.executable, "-c", JOB_SCRIPT, cwd=workspace.root) as job:
        wait_until((workspace.root / "started").exists)
        supervisor, dvc, *stages = descendants(job)
        # The supervisor polls for new processes once a second.
        psutil.wait_procs([supervisor], 3)
        dvc.kill()
        job.wait(60)
        assert stages
        assert not select_running(stages)


def test_overrides_persist_only_on_success(workspace):
    with lock_workspace(workspace), apply_overrides(workspace, ["seed=5"]):
        killed_workspace = Workspace(Path(shutil.copytree(workspace.root, workspace.root / "killed")))
    with pytest.raises(JobError, match="stage"), lock_workspace(workspace), apply_overrides(workspace, ["seed=6"]):
        raise JobError("A stage failed.")
    with (
        pytest.raises(ConfigurationError, match="seed"),
        lock_workspace(workspace),
        apply_overrides(workspace, ["seed=many"]),
    ):
        pytest.fail("The block ran despite an invalid override.")
    for target in (workspace, killed_workspace):
        prepare_workspace(target)
    assert (read_params(workspace.params).seed, read_params(killed_workspace.params).seed) == (5, 0)


def test_override_of_invalid_value_is_not_reverted(workspace):
    workspace.params.write_text(workspace.params.read_text().replace("seed: 0", "seed: many", 1))
    with pytest.raises(KeyboardInterrupt), lock_workspace(workspace), apply_overrides(workspace, ["seed=6"]):
        raise KeyboardInterrupt
    assert read_params(workspace.params).seed == 6
