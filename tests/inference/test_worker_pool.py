import os
import subprocess
import sys

import pandas as pd
import psutil
import pytest
from helpers import draw_image, encode_image, read_all_crops, run_cli, run_program, wait_until, write_files
from instruments import make_ifcb_bin

from planktosift.errors import JobError
from planktosift.inference import worker_pool
from planktosift.inference.shards import RequestedOutputs
from planktosift.inference.worker_pool import MIN_POOL_OBJECTS, WorkerPool
from planktosift.io.records import ReadReport
from planktosift.parallel import count_usable_cores

pytestmark = pytest.mark.skipif(count_usable_cores() == 1, reason="No workers start on one core")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    images = [draw_image(seed) for seed in range(50)]
    files = make_ifcb_bin(images * (MIN_POOL_OBJECTS // 25))
    files |= {"z/truncated.png": encode_image(images[0])[:99], "z/intact.png": encode_image(images[1])}
    return write_files(tmp_path_factory.mktemp("source"), files)


def test_pool_matches_single_process(trained, classifier, source, tmp_path):
    result = run_cli("classify", source, "--out", tmp_path / "p.parquet", cwd=trained)
    assert "z/truncated.png: damaged image" in result.stdout
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "p.parquet"), classifier.classify(source), rtol=1e-9)


def test_worker_exit_during_startup_raises(classifier, source, tmp_path, monkeypatch):
    # Each new process runs sitecustomize before it reads its arguments from the pipe.
    (tmp_path / "sitecustomize.py").write_text("import os, sys\n'--multiprocessing-fork' in sys.argv and os._exit(1)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(worker_pool, "MIN_POOL_OBJECTS", 10)
    with pytest.raises(JobError, match="worker terminated"), WorkerPool(classifier) as pool:
        list(pool.score_crops(read_all_crops(source), ReadReport(), RequestedOutputs()))


def test_workers_do_not_rerun_main_module(trained, source, tmp_path):
    script = f"""
from planktosift.cli import app
from planktosift.inference import worker_pool
assert worker_pool.MIN_POOL_OBJECTS > 1
worker_pool.MIN_POOL_OBJECTS = 1
with open({str(tmp_path / "runs")!r}, "a") as file:
    file.write("run")
app(["classify", {str(source / "z")!r}, "--out", {str(tmp_path / "p.csv")!r}])
"""
    run_program(sys.executable, write_files(tmp_path, {"script.py": script}) / "script.py", cwd=trained)
    assert (tmp_path / "runs").read_text() == "run"


@pytest.mark.parametrize("target", ["command", "worker"])
def test_kill_leaves_no_workers_or_output(trained, source, tmp_path, target):
    sources = [f"{source}{'/' * slash_count}" for slash_count in range(30)]
    arguments = ["planktosift", "classify", *sources, "--out", tmp_path / "p.csv"]
    with psutil.Popen(arguments, cwd=trained, stderr=subprocess.PIPE, text=True) as process:

        def list_workers():
            return [child for child in process.children(recursive=True) if "spawn_main" in " ".join(child.cmdline())]

        wait_until(lambda: len(list_workers()) >= 2 and all(worker.num_threads() > 2 for worker in list_workers()))
        (process if target == "command" else list_workers()[0]).kill()
        # The pipe closes only when every process that inherited it has exited.
        stderr = process.communicate(timeout=60)[1]
    assert not (tmp_path / "p.csv").exists()
    if target == "worker":
        assert "worker terminated" in stderr
        assert "Traceback" not in stderr
