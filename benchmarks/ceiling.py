"""The upper bound on a Ray cluster's objects per second: the reciprocal of the driver's CPU time per object.

usage: python benchmarks/ceiling.py WORKSPACE IMAGES.zip [COUNT]

The commands run in this process, against two nodes on loopback. Only this process's CPU time is counted, so the
computer need not be idle. That time includes connecting to the cluster, and sums the driver's concurrent threads, so
the true bound is somewhat higher.
"""

import contextlib
import io
import itertools
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from interfaces import start_ray_cluster
from scoring import encode_ifcb_bin
from streams import OBJECTS_PER_SAMPLE, copy_workspace, encode_jpegs, iter_distinct_crops, write_sample

from planktosift.cli import inference, observatory
from planktosift.imaging.framing import to_grayscale


def write_zip(path, crops):
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path.with_suffix(".zip"), "w") as archive:
        for index, content in enumerate(encode_jpegs(crops, OBJECTS_PER_SAMPLE)):
            archive.writestr(f"{index}.jpg", content)


def write_bin(path, crops):
    path.parent.mkdir(exist_ok=True)
    for suffix, content in encode_ifcb_bin(
        list(map(to_grayscale, itertools.islice(crops, OBJECTS_PER_SAMPLE)))
    ).items():
        path.with_name(f"D20240101T000000_IFCB{path.name}.{suffix}").write_bytes(content)


def measure_driver_seconds(source):
    """Yield this process's CPU seconds for `classify`, then for `watch`."""
    for command in (
        lambda: inference.classify_sources([source], "predictions.parquet", engine="ray"),
        lambda: observatory.watch_sources([source], engine="ray"),
    ):
        start_time = time.process_time()
        with contextlib.redirect_stdout(io.StringIO()):
            command()
        yield time.process_time() - start_time


def main(root, crops, count):
    write_sample(root / "warm_up/0", crops)
    with contextlib.chdir(root), start_ray_cluster():
        list(measure_driver_seconds("warm_up"))  # Warm up the imports.
        print(f"{'Objects a second':16} {'classify':>9} {'watch':>9}")
        for name, write_source in {"zips": write_zip, "bins": write_bin, "files": write_sample}.items():
            for index in range(count // OBJECTS_PER_SAMPLE):
                write_source(root / name / f"{index:03}", crops)
            print(f"{name:16}", *(f"{count / seconds:9,.0f}" for seconds in measure_driver_seconds(name)), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        workspace = copy_workspace(sys.argv[1], Path(temporary_directory, "w"))
        main(workspace.root, iter_distinct_crops(Path(sys.argv[2]).resolve()), int([*sys.argv, 50_000][3]))
