"""A short, seeded subset of the fault injection in faults.py."""

import random
import shutil
import subprocess

import pytest
from faults import FaultTrials, create_s3_watch_trials, populate_workspace
from s3_server import run_seaweedfs
from systems import WINDOWS


def test_jobs_recover_after_kill(workspace, tmp_path):
    populate_workspace(workspace)
    rng = random.Random(0)
    trials = {job: FaultTrials(workspace, job, tmp_path) for job in ("watch", "label", "learn", "promote")}
    assert sum(row["count"] for row in trials["watch"].expected["counts"] if row["kind"] != "group") == 7230
    assert len(trials["label"].expected["labels"]) == 30
    for job in ("watch", "watch", "label", "learn", "promote"):
        trials[job].kill_job(rng.uniform(0.4, 1))


@pytest.mark.skipif(WINDOWS, reason="Windows cannot limit the size of one process's files")
def test_job_recovers_after_write_failure(workspace, tmp_path):
    import resource

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**19, 2**19))

    populate_workspace(workspace)
    trials = FaultTrials(workspace, "watch", tmp_path)
    root = trials.copy_snapshot()
    result = subprocess.run(trials.arguments, cwd=root, preexec_fn=limit_file_size, capture_output=True, text=True)
    assert result.returncode
    assert "Traceback" not in result.stderr
    trials.assert_recovers(root)


@pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS (weed) is not on PATH")
def test_watch_recovers_after_s3_outage(workspace, tmp_path):
    (tmp_path / "s3").mkdir()
    with run_seaweedfs(tmp_path / "s3") as port:
        create_s3_watch_trials(workspace, tmp_path).disconnect_s3(port, 2**22)
