"""Throughput of each classification interface, each export and `ask`, relative to `planktosift classify`.

usage: python benchmarks/interfaces.py WORKSPACE IMAGES.zip [COUNT [PREFIX]...]

Commands are timed as whole processes. Python and the served model have loaded the model, and get batches of 1,000.
A PREFIX, such as `export`, restricts the measurements to the names that start with it.
"""

import base64
import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
import zipfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

from scoring import measure_process, measure_rate

import planktosift

BATCH_SIZE = 1000
OUTPUT_NAME_BY_FORMAT = {"ecotaxa": "e.zip", "ifcb": "scores", "folders": "sorted", "dwc": "d.zip"}


def measure_mlflow_server(root, images):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = f"mlflow models serve -m models:/planktosift@champion --env-manager local --port {port}".split()
    environment = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{root}/mlruns/mlflow.db"}
    body = json.dumps({"dataframe_records": [{"image": base64.b64encode(image).decode()} for image in images]}).encode()
    request = urllib.request.Request(f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "application/json"})
    discard_output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=environment, start_new_session=True, **discard_output) as server:
        try:
            while socket.socket().connect_ex(("127.0.0.1", port)) and server.poll() is None:
                time.sleep(0.2)
            return measure_rate(lambda: json.load(urllib.request.urlopen(request)), len(images))
        finally:
            os.killpg(server.pid, signal.SIGTERM)


@contextmanager
def start_ray_cluster():
    """Run a Ray cluster on loopback with two single-core nodes, and set RAY_ADDRESS to it."""
    with tempfile.TemporaryDirectory() as home:
        # Without this file in HOME, a new head node queries cloud metadata addresses.
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        with patch.dict(os.environ, HOME=home, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0"):
            from ray.cluster_utils import Cluster

            cluster = Cluster(True, head_node_args={"num_cpus": 0, "include_dashboard": False})
            try:
                for _ in range(2):
                    cluster.add_node(num_cpus=1)
                os.environ["RAY_ADDRESS"] = cluster.address
                time.sleep(5)
                yield
            finally:
                cluster.shutdown()


def main(root, source, count, name_prefixes, scratch_directory):
    repeated_zip = scratch_directory / "repeated.zip"
    with zipfile.ZipFile(source) as archive, zipfile.ZipFile(repeated_zip, "w") as repeated:
        contents = [archive.read(name) for name in archive.namelist() if not name.endswith("/")]
        for index, content in zip(range(count), itertools.cycle(contents)):
            repeated.writestr(f"D20240101T000000_IFCB{index // 2000}_{1 + index % 2000:05}.jpg", content)
    model = planktosift.load("champion", root)
    images = contents[:: len(contents) // BATCH_SIZE][:BATCH_SIZE]
    (scratch_directory / "taxa.csv").write_text(
        "label,scientificName,scientificNameID\n" + "".join(f"{name},Biota,1\n" for name in model.bundle.classes)
    )
    sample_rows = (f"D20240101T000000_IFCB{index},2024-01-01,51,3\n" for index in range(count // 2000 + 1))
    (scratch_directory / "samples.csv").write_text("sample,time,latitude,longitude\n" + "".join(sample_rows))
    table_options = "--taxa", scratch_directory / "taxa.csv", "--samples", scratch_directory / "samples.csv"

    def measure_command(*arguments, output_name):
        return count / measure_process(root, *arguments, repeated_zip, "--out", scratch_directory / output_name)[0]

    def measure_ask():
        workspace_copy = shutil.copytree(root, scratch_directory / "copy", symlinks=True)
        return count / measure_process(workspace_copy, "ask", repeated_zip, "--budget", 500)[0]

    measurements = {
        "classify": lambda: measure_command("classify", output_name="a.csv"),
        "Python": lambda: measure_rate(lambda: model.classify(images), BATCH_SIZE),
        "mlflow models serve": lambda: measure_mlflow_server(root, images),
        "Ray, two running workers": start_ray_cluster()(
            lambda: measure_command("classify", "--engine", "ray", output_name="b.csv")
        ),
        "Ray, started for the job": lambda: measure_command("classify", "--engine", "ray", output_name="c.csv"),
        "ask": measure_ask,
    }
    for export_format, output_name in OUTPUT_NAME_BY_FORMAT.items():
        arguments = "export", export_format, *table_options
        measurements[f"export {export_format}"] = partial(measure_command, *arguments, output_name=output_name)
    baseline_rate = None
    for name, measure in measurements.items():
        if baseline_rate and name_prefixes and not name.startswith(name_prefixes):
            continue
        rate = measure()
        baseline_rate = baseline_rate or rate
        print(f"{name:24} {rate:7,.0f} a second {rate / baseline_rate:6.2f}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(
            Path(sys.argv[1]).resolve(),
            sys.argv[2],
            int([*sys.argv, 100_000][3]),
            tuple(sys.argv[4:]),
            Path(temporary_directory),
        )
