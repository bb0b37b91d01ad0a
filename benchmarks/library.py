"""Train on a public set through `init` and `dvc repro`, and print its metrics as a line of JSON.

    python benchmarks/library.py SET WORKSPACE [--labels 2000] [--stream] [--seed N] [--setting KEY=VALUE]...

PLANKTOSIFT_SAMPLES names the directory with data/. `--labels` is the number of training images, which are drawn at
random and listed in a split file in the new WORKSPACE. `--stream` uses the other training images and the year as the
stream. `changed` is the percentage of the verdicts on the year, or on another set's test images, that a mirror or a
quarter turn changes.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

import planktosift
from planktosift.config.params_file import set_params
from planktosift.imaging.decoding import decode_image

DATA_DIRECTORY = Path(os.environ["PLANKTOSIFT_SAMPLES"], "data")


def measure_pose_sensitivity(root, source, names):
    """Return the percentage of verdicts that change under a mirror, and under a quarter turn."""
    model = planktosift.load("champion", root)
    archive = zipfile.ZipFile(source)
    crops = [decode_image(archive.read(name)) for name in names]
    original_verdicts, *posed_verdicts = (
        model.classify(map(pose, crops)).verdict for pose in (np.asarray, np.fliplr, np.rot90)
    )
    return [round(100 * (original_verdicts != verdicts).mean(), 2) for verdicts in posed_verdicts]


def main(options):
    root = options.workspace.resolve()
    source = DATA_DIRECTORY / f"{options.set}.zip"
    table = pd.read_csv(DATA_DIRECTORY / f"{options.set}.split.csv", dtype=str)
    train_rows = table[table.role == "train"].sample(frac=1, random_state=options.seed)
    unlabelled_rows = train_rows[options.labels or len(train_rows) :]
    root.mkdir(parents=True)
    table.drop(unlabelled_rows.index).to_csv(root / "split.csv", index=False)
    arguments = ["--data", source, "--split", root / "split.csv", *(f"--junk={name}" for name in options.junk)]
    if options.stream:
        (inbox := root / "inbox").mkdir()
        shutil.copy(DATA_DIRECTORY / "year.zip", inbox)
        with zipfile.ZipFile(source) as archive, zipfile.ZipFile(inbox / "rest.zip", "w") as stream_archive:
            for index, path in enumerate(unlabelled_rows.path):
                stream_archive.writestr(f"{index % 12}/{index}{Path(path).suffix}", archive.read(path))
        arguments += ["--stream", inbox]
    subprocess.run(
        [sys.executable, "-m", "planktosift", "init", root, *map(str, arguments)], check=True, stdout=sys.stderr
    )
    set_params(root / "params.yaml", [f"seed={options.seed}", *options.setting])
    start_time = time.monotonic()
    start_cpu_seconds = sum(os.times()[2:4])
    subprocess.run([sys.executable, "-m", "dvc", "repro"], cwd=root, check=True, stdout=sys.stderr)
    results = {"seconds": time.monotonic() - start_time, "cpu_seconds": sum(os.times()[2:4]) - start_cpu_seconds}

    metrics = json.loads((root / "reports/metrics.json").read_text())
    results |= {name: metrics[name] for name in ("accuracy", "known_kept")}
    for kind in ("particle", "novel"):
        results |= {f"{kind}.{name}": metrics[kind][name] for name in ("auroc", "caught_at_95_kept", "as_taxon")}
    pose_test_set = (source, table.path[table.role == "test"])
    if options.set == "flowcam":
        pose_test_set = DATA_DIRECTORY / "year.zip", pd.read_csv(DATA_DIRECTORY / "year.truth.csv").id[::3]
    print(
        json.dumps(
            {name: round(value, 1) for name, value in results.items()}
            | {"changed": measure_pose_sensitivity(root, *pose_test_set)}
        )
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("set", choices=["flowcam", "zoolake", "isiis"])
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--labels", type=int)
    parser.add_argument("--stream", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--junk", action="append", default=[])
    parser.add_argument("--setting", action="append", default=[], metavar="KEY=VALUE")
    main(parser.parse_args())
