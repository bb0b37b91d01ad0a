import http.server
import io
import re
import shutil
import socket
import subprocess
import threading
import time
import zipfile
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright
from systems import NEW_PROCESS_GROUP, sanitize_filename, terminate_group

from planktosift.datasets.demo import render_crop
from planktosift.io import inspection
from planktosift.io.readers import read_sources
from planktosift.io.records import ReadReport
from planktosift.registry.versions import Registry
from planktosift.reporting.counts.report import write_report
from planktosift.workspace.layout import Workspace

# A network that learns the drawn shapes in seconds, with no download.
QUICK_TRAINING_PARAMS = [
    "network.backbone=test_resnet",
    "network.weights=none",
    "image.size=32",
    "outliers.count=100",
    "train.batch_size=32",
    "train.outliers_per_batch=4",
    "train.epochs=1",
    "train.min_steps=200",
    "train.learning_rate=0.005",
]
# Shape and image count by class name. Several names are easily misparsed as numbers, formulas, markup or nulls.
CLASSES = {
    "007": ("ribbed_disc", 60),
    "NA": ("bristly_chain", 60),
    "=cmd": ("swimmer", 60),
    "egg<other": ("straight_spindle", 60),
    "Écaille $x^$": ("star", 2),
    "bubbles": ("bubble", 50),
    "debris": ("debris", 25),
    "newcomer": ("coil", 25),
}


def run_program(*arguments, ok=True, **options):
    """Run a program, and assert that it prints no traceback or Python warning, and succeeds if and only if `ok`."""
    result = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
    result.output = result.stdout + result.stderr
    assert (result.returncode == 0) == ok, result.output
    assert "Traceback" not in result.output, result.output
    assert not re.search(r"^\S+:\d+: \w*Warning: ", result.output, re.MULTILINE), result.output
    return result


run_cli = partial(run_program, "planktosift")


def run_dvc(root, *arguments, **options):
    return run_program("dvc", *arguments, cwd=root, **options)


def run_git(*arguments, **options):
    if not shutil.which("git"):
        pytest.skip("git is not on PATH")
    return run_program("git", *arguments, **options)


def parse_executed_stages(result):
    return [line.split("'")[1] for line in result.output.splitlines() if line.startswith("Running stage")]


def encode_image(pixels, image_format="PNG"):
    stream = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(stream, image_format)
    return stream.getvalue()


def draw_image(seed=0, shape="swimmer"):
    return render_crop(shape, np.random.default_rng(seed))


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def write_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def draw_classes(root, classes, seed=0):
    rng = np.random.default_rng(seed)
    files = {
        f"{sanitize_filename(name)}/{seed}-{index}.png": encode_image(render_crop(shape, rng))
        for name, (shape, count) in classes.items()
        for index in range(count)
    }
    return write_files(root, files)


def read_all_crops(source):
    return list(read_sources([str(source)], ReadReport()))


def inspect_sources(*sources, samples=None):
    return inspection.inspect_sources(list(map(str, sources)), ReadReport(), samples and str(samples))


def get_reasons(inspection_result, kind="skipped"):
    return {entry["path"]: entry["reason"] for entry in inspection_result[kind]}


def read_csv(path):
    return pd.read_csv(
        path, dtype={"label": str, "class": str, "sample": str, "model_version": str}, keep_default_na=False
    )


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, timeout_seconds=180, poll_seconds=0.05):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"Condition not met within {timeout_seconds} s"
        time.sleep(poll_seconds)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serve_response(body, status=200, length=None):
    """Serve one fixed response on loopback, and yield the URL. `length` overrides Content-Length."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(status)
            self.send_header("Content-Length", str(length or len(body)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def report_object_counts(root):
    """Write the report, and return the object count of each sample."""
    return write_report(Workspace(root), "champion", None).samples.set_index("sample").objects.to_dict()


def get_aliases(root):
    return {version.number: version.aliases for version in Registry(Workspace(root)).list_versions()}


@contextmanager
def run_in_background(*arguments, **options):
    """Start a program, and terminate its process group when the block ends."""
    with subprocess.Popen(list(map(str, arguments)), text=True, **NEW_PROCESS_GROUP, **options) as process:
        try:
            yield process
        finally:
            terminate_group(process)


@contextmanager
def launch_chromium():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        # No name resolves, so a page that needed the internet would fail.
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-background-networking"]
        yield playwright.chromium.launch(executable_path=program, args=offline)
