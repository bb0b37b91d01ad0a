"""Throughput of `planktosift classify` as a whole process, compared with the networks of three peer tools alone.

usage: python benchmarks/scoring.py WORKSPACE IMAGES.zip [--count 100000] [--s3 s3://bucket/prefix]

The zip's images are repeated up to --count. A peer is measured as its published network and input size with random
weights, without its program, so its time excludes reading and writing.
"""

import argparse
import itertools
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import psutil

# Backbone, input size and channels.
PEERS = {
    "EcoTaxa: MobileNetV2-1.4, 224 px": ("mobilenetv2_140", 224, 3),
    "syke-pic: ResNet-18, 180 px": ("resnet18", 180, 3),
    "WHOI: Inception-v3, 299 px": ("inception_v3", 299, 3),
}
MEASUREMENT_SECONDS = 3
MAX_FILE_COUNT = 100_000
BIN_COUNT = 25
LARGE_JPEG_REPEATS = 60


def measure_rate(function, items_per_call):
    """Return the items per second of repeated calls to `function`, after one warm-up call."""
    function()
    item_count = 0
    start_time = time.perf_counter()
    while (seconds := time.perf_counter() - start_time) < MEASUREMENT_SECONDS:
        function()
        item_count += items_per_call
    return item_count / seconds


def measure_networks(workspace_root, scratch_directory):
    """Return each network's images per second on ONNX Runtime and on Planktosift's engine."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import numpy as np
    import onnxruntime

    import planktosift
    from planktosift.config.training import NetworkConfig
    from planktosift.imaging.preprocessing import Preprocessing
    from planktosift.model.engines.cpu import CpuEngine, infer_rows
    from planktosift.model.filenames import GRAPH_FILE
    from planktosift.model.onnx_export import export_network
    from planktosift.training.networks.factory import build_network

    def measure_graph(graph, preprocessing, compute_outputs=None):
        compute_outputs = compute_outputs or partial(infer_rows, CpuEngine(graph, "bfloat16"))
        size = preprocessing.size
        shape = 1024 if size < 128 else 256, size, size, preprocessing.channels
        images = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        return (
            measure_rate(partial(onnxruntime.InferenceSession(graph).run, None, {"images": images[:16]}), 16),
            measure_rate(partial(compute_outputs, images, np.arange(len(images))), len(images)),
        )

    rates = {}
    for name, (backbone, size, channels) in PEERS.items():
        network = build_network(NetworkConfig(backbone=backbone, weights="none"), 41, size, channels)
        preprocessing = Preprocessing(size, channels, align=False)
        export_network(network, preprocessing, scratch_directory)
        rates[name] = measure_graph(scratch_directory / GRAPH_FILE, preprocessing)
    model = planktosift.load("champion", workspace_root)
    graph = model.bundle.directory / GRAPH_FILE
    rates["Ours"] = measure_graph(graph, model.bundle.preprocessing)
    rates[f"Ours as it scores, in {model.bundle.precision}"] = measure_graph(
        graph, model.bundle.preprocessing, model.compute_outputs
    )
    return rates


def encode_ifcb_bin(crops):
    """Return the content of each file of an IFCB bin that holds the grayscale `crops`, by suffix."""
    offsets = itertools.accumulate((crop.size for crop in crops), initial=0)
    adc = "".join(
        f"{index},1,{'0,' * 13}{crop.shape[1]},{crop.shape[0]},{offset},0,0,0,0,{index / 2},1\n"
        for index, (crop, offset) in enumerate(zip(crops, offsets, strict=False))
    )
    return {"adc": adc.encode(), "hdr": b"", "roi": b"".join(crop.tobytes() for crop in crops)}


def upload_sources(s3_url, zip_path, contents, suffix):
    from planktosift.io import s3

    bucket, prefix = s3.split_url(s3_url)
    client = s3.get_client()

    def upload_image(index):
        client.put_object(Bucket=bucket, Key=f"{prefix}/images/{index}{suffix}", Body=contents[index])

    with ThreadPoolExecutor(8) as executor:
        list(executor.map(upload_image, range(len(contents))))
    client.upload_file(str(zip_path), bucket, f"{prefix}/{zip_path.name}")


def write_sources(images_zip, count, directory, s3_url):
    """Write the images of `images_zip` in each source format. Return (location, object count) by description."""
    import cv2
    import numpy as np

    from planktosift.imaging.decoding import decode_image
    from planktosift.imaging.framing import to_grayscale

    with zipfile.ZipFile(images_zip) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
        contents = [archive.read(name) for name in np.random.default_rng(0).permutation(names)]
    suffix = Path(names[0]).suffix
    with zipfile.ZipFile(directory / "repeated.zip", "w") as archive:
        for index, content in zip(range(count), itertools.cycle(contents)):
            name = f"{index // 1000}/{index}{suffix}"
            archive.writestr(name, content)
            if index < MAX_FILE_COUNT:
                path = directory / "files" / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)

    crops = [decode_image(content) for content in contents[:2000]]
    large_jpegs = [cv2.imencode(".jpg", cv2.resize(crop, (1000, 1000)))[1].tobytes() for crop in crops[:200]]
    with zipfile.ZipFile(directory / "large.zip", "w") as archive:
        for index, content in enumerate(large_jpegs * LARGE_JPEG_REPEATS):
            archive.writestr(f"{index}.jpg", content)

    (directory / "bins").mkdir()
    for bin_suffix, content in encode_ifcb_bin(list(map(to_grayscale, crops))).items():
        for index in range(BIN_COUNT):
            (directory / f"bins/D20240101T000000_IFCB{index}.{bin_suffix}").write_bytes(content)

    sources = {
        "zip": (directory / "repeated.zip", count),
        "folder": (directory / "files", min(count, MAX_FILE_COUNT)),
        "IFCB bins": (directory / "bins", BIN_COUNT * len(crops)),
        "1,000 px JPEGs": (directory / "large.zip", LARGE_JPEG_REPEATS * len(large_jpegs)),
    }
    if s3_url:
        uploaded_contents = contents[:10_000]
        upload_sources(s3_url, directory / "repeated.zip", uploaded_contents, suffix)
        sources["S3, a zip"] = f"{s3_url}/repeated.zip", count
        sources["S3, images"] = f"{s3_url}/images", len(uploaded_contents)
    return sources | {"one image": (directory / f"files/0/0{suffix}", 1)}


def copy_with_framing_1(bundle_directory, output_directory):
    """Copy a bundle and set framing 1, which decodes every file at full size. The copy is valid only for timing."""
    manifest_path = shutil.copytree(bundle_directory, output_directory) / "bundle.json"
    manifest = json.loads(manifest_path.read_text())
    manifest["preprocessing"]["framing"] = 1
    manifest_path.write_text(json.dumps(manifest))
    return output_directory


def measure_process(root, *arguments, program=("-m", "planktosift")):
    """Run a command in `root`. Return its seconds, and the peak resident megabytes of its process tree."""
    command = [sys.executable, *program, *map(str, arguments)]
    peak_bytes = 0
    start_time = time.perf_counter()
    process = psutil.Popen(command, cwd=root, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    with ThreadPoolExecutor(1) as executor:
        completion = executor.submit(lambda: (os.wait4(process.pid, 0), time.perf_counter()))
        while not wait([completion], 0.5).done:
            with suppress(psutil.Error):
                process_tree = process, *process.children(recursive=True)
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in process_tree))
    (_, status, usage), end_time = completion.result()
    assert status == 0, arguments
    return end_time - start_time, max(peak_bytes / 2**20, usage.ru_maxrss / 1024)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--s3", help="also upload images under this prefix, and classify them")
    arguments = parser.parse_args()
    cpu_name = Path("/proc/cpuinfo").read_text().partition("model name")[2].split("\n")[0].strip("\t: ")
    print(f"{cpu_name or platform.machine()}, {len(os.sched_getaffinity(0))} cores")
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        # A child inherits its parent's peak memory, so the memory-intensive set-up runs in another process.
        with ProcessPoolExecutor(1, get_context("spawn")) as executor:
            sources = executor.submit(
                write_sources, arguments.images, arguments.count, directory, arguments.s3
            ).result()
            os.sync()
            network_rates = executor.submit(measure_networks, arguments.workspace, directory).result()
        print(f"\n{'Network alone, images a second':36} {'ONNX Runtime':>13} {'our engine':>11}")
        for name, (onnx_runtime_rate, engine_rate) in network_rates.items():
            print(f"{name:36} {onnx_runtime_rate:13,.0f} {engine_rate:11,.0f}")
        best_peer_rate = max(network_rates[name][0] for name in PEERS)
        print(f"\n{'classify':16} {'objects':>10} {'seconds':>8} {'a second':>9} {'x peer':>7} {'peak MB':>8}")
        full_decoding_bundle = copy_with_framing_1(arguments.workspace / "models/champion", directory / "bundle")
        sources["1,000 px, whole"] = *sources["1,000 px JPEGs"], "--model", full_decoding_bundle
        for name, (source, count, *options) in sources.items():
            seconds, peak_megabytes = measure_process(
                arguments.workspace, "classify", source, "--out", directory / "out.csv", *options
            )
            rate = count / seconds
            print(
                f"{name:16} {count:10,} {seconds:8.2f} {rate:9,.0f} {rate / best_peer_rate:7.1f} {peak_megabytes:8.0f}"
            )
        print(f"{'--help':16} {'':10} {measure_process(arguments.workspace, '--help')[0]:8.2f}")


if __name__ == "__main__":
    main()
