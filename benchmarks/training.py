"""The duration of a training step: on an idle computer, beside one busy process, and for the baseline.

usage: python benchmarks/training.py WORKSPACE

Run `dvc repro` in the workspace first. The three measurements are interleaved, so that variation in the computer's
speed affects them equally. The baseline's total training time is extrapolated from its steps.
"""

import sys
import tempfile
import time
from itertools import islice
from pathlib import Path
from statistics import median

import baseline
import numpy as np
import pandas as pd
import psutil

from planktosift.config.params_file import read_params
from planktosift.io.image_store import open_memory_map
from planktosift.training.hardware import LOAD_WINDOW_SECONDS
from planktosift.training.networks.factory import build_network
from planktosift.training.trainer import Examples, Trainer
from planktosift.training_data.artifacts import PackedDataset
from planktosift.workspace.layout import Workspace

REPEAT_COUNT = 3
STEP_COUNT = 5


def measure_step_seconds(run_steps):
    """Return the mean duration of a step. `run_steps` must run STEP_COUNT of them."""
    start_time = time.perf_counter()
    run_steps()
    return (time.perf_counter() - start_time) / STEP_COUNT


def main(workspace, checkpoint_path, busy_process):
    packed = PackedDataset(workspace)
    params = read_params(workspace.params)
    preprocessing = packed.preprocessing
    rows = np.flatnonzero(packed.table.role == "train")
    labels, classes = pd.factorize(packed.table.label.iloc[rows])
    trainer = Trainer(
        build_network(params.network, len(classes), preprocessing.size, preprocessing.channels),
        Examples(packed.images, rows, labels, preprocessing.align),
        open_memory_map(workspace.outliers),
        validation_examples=None,
        config=params.training_config,
        seed=0,
        checkpoint_path=checkpoint_path,
    )
    steps = trainer.run_steps()
    baseline_network = baseline.build_baseline_network(len(classes))
    # With a single batch of images, each of the baseline's epochs is one step.
    assert baseline.EPOCH_COUNT == STEP_COUNT
    batch_shape = (baseline.BATCH_SIZE, baseline.IMAGE_SIZE, baseline.IMAGE_SIZE, 3)
    batch = np.random.default_rng(0).integers(0, 256, batch_shape, np.uint8)

    def measure_trainer():
        # Let the thread count adapt to the load first.
        deadline = time.monotonic() + 2 * LOAD_WINDOW_SECONDS
        while time.monotonic() < deadline:
            next(steps)
        return measure_step_seconds(lambda: list(islice(steps, STEP_COUNT)))

    def train_baseline():
        baseline.train_network(baseline_network, batch, np.arange(len(batch)), labels, trainer.hardware)

    timings = []
    # The first repetition is a warm-up.
    for _ in range(1 + REPEAT_COUNT):
        busy_process.resume()
        busy_seconds = measure_trainer()
        busy_process.suspend()
        idle_seconds = measure_trainer()
        timings.append((idle_seconds, busy_seconds, measure_step_seconds(train_baseline)))
    idle_seconds, busy_seconds, baseline_seconds = map(median, zip(*timings[1:], strict=True))
    baseline_total = baseline_seconds * baseline.EPOCH_COUNT * len(rows) / baseline.BATCH_SIZE
    print(
        f"A step in {trainer.hardware.precision}: {idle_seconds:.2f} s. "
        f"Beside a busy process, {idle_seconds / busy_seconds:.0%} as fast."
    )
    print(f"The baseline's: {baseline_seconds:.2f} s, or {baseline_total:.0f} s in all.")
    print(f"Our {trainer.total_steps:,} steps take {idle_seconds * trainer.total_steps / baseline_total:.0%} of that.")


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as directory,
        psutil.Popen([sys.executable, "-c", "while True: pass"]) as process,
    ):
        try:
            main(Workspace(Path(sys.argv[1]).resolve()), Path(directory, "checkpoint"), process)
        finally:
            process.kill()
