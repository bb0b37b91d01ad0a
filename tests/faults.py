"""Fault injection: kill jobs and `up` at random times, cancel runs, fill the disk and disconnect S3. Each rerun must
reach the same state as a run without faults.

    python tests/faults.py [--kills 50] [--runs 9] [--seed 0]

It needs Linux, SeaweedFS's `weed`, and `unshare` for a private tmpfs. test_faults.py runs a few of these trials.
"""

import argparse
import itertools
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import conftest
import psutil
from helpers import (
    QUICK_TRAINING_PARAMS,
    draw_classes,
    draw_image,
    encode_image,
    read_csv,
    run_cli,
    run_program,
    wait_until,
    write_files,
)
from instruments import make_ifcb_bin
from s3_server import run_flaky_proxy, run_seaweedfs, upload_files
from systems import NEW_PROCESS_GROUP, remove, terminate_group
from up import find_free_ports, run_up, select_running

from planktosift.config.params_file import read_params, set_params
from planktosift.errors import PlanktosiftError
from planktosift.labels.log import open_log
from planktosift.registry.local_store import read_local_versions
from planktosift.registry.lookup import find_bundle
from planktosift.reporting.counts.report import write_report
from planktosift.workspace.layout import Workspace

# In order: each job starts from the workspace that the previous one produced.
JOBS = {
    "train": ["dvc", "repro"],
    "watch": ["planktosift", "watch"],
    "label": ["planktosift", "label", "answers.csv", "--source", "inbox"],
    "learn": ["planktosift", "learn"],
    "promote": ["planktosift", "promote", "2", "--force"],
}
KILLED_JOBS = ["watch", "promote", "train", "watch", "learn", "promote", "watch", "label"]
# The jobs that are also flows, with their parameters.
FLOWS = {"watch": {}, "learn": {"when_full": False}, "train": {"changes": ["ask.buffer=7"]}}
INTERRUPTIONS = ["cancelled", "up killed", "every process killed"]
# By job, log2 of the largest free disk space to try, in bytes.
MAX_FREE_BYTES_LOG2 = {"train": 22, "watch": 21, "label": 17, "learn": 22, "promote": 13}


def populate_workspace(root):
    """Write files to watch, and answers.csv with labels for some of them."""
    images = [draw_image(seed) for seed in range(40)]
    for day in range(1, 7):
        write_files(root / "inbox", make_ifcb_bin(images * 30, f"D202401{day:02}T000000_IFCB001"))
    draw_classes(root / "inbox", {"horns": ("three_horns", 30)}, seed=3)
    write_files(root, {"answers.csv": "id,label\n" + "".join(f"horns/3-{index}.png,horns\n" for index in range(30))})
    set_params(root / "params.yaml", ["watch.sources=inbox", "watch.settle_seconds=0", "promotion.automatic=false"])
    set_params(root / "params.yaml", [f"schedules.{flow}=" for flow in ("watch", "learn", "report")])


def read_workspace_state(root):
    """Return the models, labels and counts. Loading each registered bundle also verifies its checksums."""
    workspace = Workspace(root)
    references = [reference for reference in read_local_versions(workspace) if reference != "challenger"]
    models = {reference: find_bundle(reference, root)[0].digest for reference in references}
    counts = []
    # The report fails until a source has been watched.
    with suppress(PlanktosiftError):
        write_report(workspace, "champion", None)
        counts = read_csv(workspace.counts / "counts.csv").round(2).to_dict("records")
    with open_log(workspace) as log:
        return {"models": models, "labels": log.get_labels(), "counts": counts}


class FaultTrials:
    def __init__(self, root, job, scratch_directory, arguments=None):
        """Take a snapshot of `root`, and then run `job` there without faults to get the expected state."""
        self.job = job
        self.scratch_directory = scratch_directory
        self.arguments = arguments or JOBS[job]
        self.snapshot = shutil.copytree(root, Path(tempfile.mkdtemp(dir=scratch_directory), "snapshot"), symlinks=True)
        start_time = time.monotonic()
        run_program(*self.arguments, cwd=root)
        self.duration_seconds = time.monotonic() - start_time
        self.expected = read_workspace_state(root)

    def copy_snapshot(self, parent_directory=None):
        directory = tempfile.mkdtemp(dir=parent_directory or self.scratch_directory)
        return shutil.copytree(self.snapshot, Path(directory, "w"), symlinks=True)

    def assert_recovers(self, root):
        """Check that the interrupted workspace is readable, and that a rerun reaches the expected state."""
        read_workspace_state(root)
        run_program(*self.arguments, cwd=root)
        self.assert_expected_state(root)

    def assert_expected_state(self, root):
        """Compare `root` with the expected state, and delete it if they are equal."""
        actual = read_workspace_state(root)
        differing_keys = [key for key in actual if actual[key] != self.expected[key]]
        assert not differing_keys, f"{self.job}: {differing_keys} differ"
        remove(root)

    def kill_job(self, fraction):
        """Kill the job at `fraction` of its duration. If it has finished by then, retry with a smaller fraction."""
        while True:
            root = self.copy_snapshot()
            with subprocess.Popen(
                self.arguments, cwd=root, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **NEW_PROCESS_GROUP
            ) as process:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(fraction * self.duration_seconds)
                if process.poll() is None:
                    terminate_group(process, kill=True)
                    break
            fraction *= 0.85
        self.assert_recovers(root)
        return f"killed {self.job} at {fraction:.0%}"

    def interrupt_flow(self, interruption, fraction):
        """Run the job as a flow under `up`, apply one of INTERRUPTIONS at `fraction` of its duration, and rerun it."""
        root = self.copy_snapshot()
        ports = find_free_ports()
        parameters = FLOWS[self.job]
        original_params = read_params(root / "params.yaml")
        with ExitStack() as stack:
            services = stack.enter_context(run_up(root, ports))
            run_id = services.start_run(self.job, **parameters)
            wait_until(lambda: services.get_state(run_id)["type"] not in ("SCHEDULED", "PENDING"), poll_seconds=0.2)
            time.sleep(fraction * self.duration_seconds)
            if interruption == "cancelled":
                services.cancel_run(run_id)
            else:
                children = services.list_children()
                for process in [services.process, *(children if interruption == "every process killed" else [])]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
                services = stack.enter_context(run_up(root, ports))
                assert not select_running(children)
            outcome = services.wait_for_run(run_id)["type"]
            assert outcome == "COMPLETED" or read_params(root / "params.yaml") == original_params
            assert services.wait_for_run(services.start_run(self.job, **parameters))["type"] == "COMPLETED"
        self.assert_expected_state(root)
        return f"{self.job} under up, {interruption} at {fraction:.0%} ({outcome.lower()})"

    def fill_disk(self, mount_point, free_bytes):
        """Run the job on the small file system at `mount_point` with `free_bytes` left. Return whether it failed."""
        root = self.copy_snapshot(mount_point)
        filler_path = mount_point / "filler"
        with filler_path.open("wb") as filler:
            os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(mount_point).free - free_bytes)
        has_failed = subprocess.run(self.arguments, cwd=root, capture_output=True).returncode != 0
        filler_path.unlink()
        self.assert_recovers(root)
        return has_failed

    def disconnect_s3(self, port, byte_limit):
        """Break the first connection to S3 after `byte_limit` bytes, and every later one immediately."""
        root = self.copy_snapshot()
        with run_flaky_proxy(port, itertools.chain([byte_limit], itertools.repeat(0))):
            result = run_program(*self.arguments, cwd=root, env=os.environ | {"AWS_MAX_ATTEMPTS": "1"}, ok=False)
        assert "s3://lab/faults" in result.stderr
        self.assert_recovers(root)


def create_s3_watch_trials(root, scratch_directory):
    images = [draw_image(seed) for seed in range(40)]
    files = {}
    for day in range(1, 5):
        files |= make_ifcb_bin(images * 30, f"D2024020{day}T000000_IFCB001")
    files["a/1.png"] = encode_image(images[0])
    return FaultTrials(root, "watch", scratch_directory, [*JOBS["watch"], upload_files("faults", files)])


def run_kill_trials(trials_by_job, kill_count, rng):
    jobs = list(itertools.islice(itertools.cycle(KILLED_JOBS), kill_count))
    fractions = [rng.uniform(0.05, 1) for _ in jobs]
    with ThreadPoolExecutor(2) as pool:
        for description in pool.map(FaultTrials.kill_job, map(trials_by_job.get, jobs), fractions):
            print(f"{description}: recovered", flush=True)


def run_flow_trials(trials_by_job, run_count, rng):
    for index in range(run_count):
        # Three trials cover each flow and each interruption, and nine cover every pair.
        job = list(FLOWS)[index % 3]
        interruption = INTERRUPTIONS[(index + index // 3 + 1) % 3]
        print(f"{trials_by_job[job].interrupt_flow(interruption, rng.uniform(0.05, 0.9))}: recovered", flush=True)


def run_disk_trials(trials_by_job, mount_point, rng):
    mount_point.mkdir()
    run_program("mount", "-t", "tmpfs", "-o", "size=256m", "tmpfs", mount_point)
    try:
        for job in list(MAX_FREE_BYTES_LOG2) * 2:
            free_bytes = int(2 ** rng.uniform(12, MAX_FREE_BYTES_LOG2[job]))
            has_failed = trials_by_job[job].fill_disk(mount_point, free_bytes)
            print(f"{job} {'failed' if has_failed else 'passed'} with {free_bytes:,} bytes free: recovered", flush=True)
    finally:
        run_program("umount", mount_point)


def run_s3_trials(root, scratch_directory, rng):
    with run_seaweedfs(Path(tempfile.mkdtemp(dir=scratch_directory))) as port:
        trials = create_s3_watch_trials(root, scratch_directory)
        for byte_limit in (0, *(rng.randrange(2**23) for _ in range(4))):
            trials.disconnect_s3(port, byte_limit)
            print(f"disconnected S3 after {byte_limit:,} bytes: recovered", flush=True)


def main(scratch_directory, *, kills, runs, seed):
    rng = random.Random(seed)
    root = scratch_directory / "w"
    run_cli("init", root, "--data", draw_classes(scratch_directory / "labelled", conftest.CLASSES), "--junk", "bubbles")
    set_params(root / "params.yaml", QUICK_TRAINING_PARAMS)
    populate_workspace(root)
    trials_by_job = {job: FaultTrials(root, job, scratch_directory) for job in JOBS}
    run_kill_trials(trials_by_job, kills, rng)
    run_flow_trials(trials_by_job, runs, rng)
    run_disk_trials(trials_by_job, scratch_directory / "disk", rng)
    run_s3_trials(root, scratch_directory, rng)


if __name__ == "__main__":
    if not os.environ.get("IN_MOUNT_NAMESPACE"):
        environment = os.environ | {"IN_MOUNT_NAMESPACE": "1"}
        os.execvpe("unshare", ["unshare", "--map-root-user", "--mount", *sys.orig_argv], environment)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--seed", type=int, default=0)
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory), **vars(parser.parse_args()))
