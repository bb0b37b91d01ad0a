"""Throughput and peak memory of `planktosift inspect`, for each format, on synthetic crops.

    python benchmarks/readers.py 100000 1000000 [--formats zip ifcb] [--s3 s3://bucket/prefix]

With several sizes, it also prints the ratio of each peak memory to that of the first size.
"""

import argparse
import io
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

CROP_SIZE = 64
OBJECTS_PER_SAMPLE = 2000
OBJECTS_PER_COLLAGE = 200
UPLOAD_THREADS = 8

type Files = Iterator[tuple[str, bytes]]


class SourceFormat(NamedTuple):
    generate_files: Callable[[int], Files]
    is_zipped: bool


def render_image(image_format: str | None = None, copies: int = 1) -> bytes:
    """Return `copies` of one crop side by side, encoded in `image_format` or else as raw pixels."""
    import numpy as np
    from PIL import Image

    from planktosift.datasets.demo import render_crop
    from planktosift.imaging.framing import pad_to_square

    crop = render_crop("swimmer", np.random.default_rng(0))
    pixels = np.tile(pad_to_square(crop[..., None], CROP_SIZE).input_image[..., 0], copies)
    if image_format is None:
        return pixels.tobytes()
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, image_format)
    return stream.getvalue()


def generate_images(count: int) -> Files:
    jpeg = render_image("JPEG")
    return ((f"class{index % 10}/{index}.jpg", jpeg) for index in range(count))


def generate_label_table(count: int) -> Files:
    yield from generate_images(count)
    yield "labels.csv", ("path,label\n" + "".join(f"{path},taxon\n" for path, _ in generate_images(count))).encode()


def generate_ecotaxa_export(count: int) -> Files:
    yield from generate_images(count)
    header = ["img_file_name", "object_id", "object_date", "object_time", "object_lat", "object_lon", "sample_id"]
    rows = [header + [f"object_feature{index}" for index in range(60)]]
    measurements = "\t".join(["1.25"] * 60)
    for index, (path, _) in enumerate(generate_images(count)):
        sample = f"s{index // OBJECTS_PER_SAMPLE}"
        rows.append([path, f"o{index}", "20240101", "120000", "43.5", "7.3", sample, measurements])
    yield "ecotaxa_export.tsv", "\n".join(map("\t".join, rows)).encode()


def generate_ifcb_bins(count: int) -> Files:
    adc = "".join(
        f"{index},{index / 2},{'0,' * 13}{CROP_SIZE},{CROP_SIZE},{index * CROP_SIZE**2},0,0,0,0,{index / 2},1\n"
        for index in range(OBJECTS_PER_SAMPLE)
    )
    contents = {
        ".adc": adc.encode(),
        ".hdr": b"runTime: 1000\ninhibitTime: 1\n",
        ".roi": render_image() * OBJECTS_PER_SAMPLE,
    }
    for index in range(count // OBJECTS_PER_SAMPLE):
        yield from ((f"D20240101T000000_IFCB{index}{suffix}", content) for suffix, content in contents.items())


def generate_flowcam_run(count: int) -> Files:
    lines = ["017", "num-fields|6", "id", "image_x", "image_y", "image_w", "image_h", "collage_file"]
    for index in range(count):
        collage_index, column = divmod(index, OBJECTS_PER_COLLAGE)
        lines.append(f"{index}|{column * CROP_SIZE}|0|{CROP_SIZE}|{CROP_SIZE}|run_{collage_index}.tif")
    yield "run.lst", "\n".join(lines).encode()
    collage = render_image("TIFF", OBJECTS_PER_COLLAGE)
    yield from ((f"run_{index}.tif", collage) for index in range(count // OBJECTS_PER_COLLAGE))


FORMATS = {
    "folder": SourceFormat(generate_images, is_zipped=False),
    "zip": SourceFormat(generate_images, is_zipped=True),
    "table": SourceFormat(generate_label_table, is_zipped=True),
    "ecotaxa": SourceFormat(generate_ecotaxa_export, is_zipped=True),
    "ifcb": SourceFormat(generate_ifcb_bins, is_zipped=False),
    "flowcam": SourceFormat(generate_flowcam_run, is_zipped=False),
}


def upload_source(count: int, url: str) -> None:
    from planktosift.io import s3

    bucket, prefix = s3.split_url(url)
    client = s3.get_client()

    def upload_file(file: tuple[str, bytes]) -> None:
        path, content = file
        client.put_object(Bucket=bucket, Key=f"{prefix}/{path}", Body=content)

    with ThreadPoolExecutor(UPLOAD_THREADS) as pool:
        list(pool.map(upload_file, generate_images(count), buffersize=2 * UPLOAD_THREADS))


def build_source(format_name: str, count: int, directory: Path, s3_url: str | None) -> str:
    """Write `count` objects into `directory`, or below `s3_url` for the format `s3`. Return their location."""
    if format_name == "s3":
        upload_source(count, f"{s3_url}/{count}")
        return f"{s3_url}/{count}"
    generate_files, is_zipped = FORMATS[format_name]
    if is_zipped:
        with zipfile.ZipFile(directory / "source.zip", "w") as archive:
            for path, content in generate_files(count):
                archive.writestr(path, content)
        return str(directory / "source.zip")
    for path, content in generate_files(count):
        (directory / path).parent.mkdir(exist_ok=True)
        (directory / path).write_bytes(content)
    return str(directory)


def measure_inspect(source: str) -> tuple[int, float, float]:
    """Return the object count, the elapsed seconds and the peak memory in MB of one `inspect` process."""
    start_time = time.perf_counter()
    command = [sys.executable, "-m", "planktosift", "inspect", source, "--json"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert process.stdout is not None
    result = json.load(process.stdout)
    usage = os.wait4(process.pid, 0)[2]
    return result["objects"], time.perf_counter() - start_time, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sizes", nargs="+", type=int, help=f"multiples of {OBJECTS_PER_SAMPLE}")
    parser.add_argument("--formats", nargs="*", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--s3", help="also upload images under this prefix, and read them")
    arguments = parser.parse_args()
    print(f"{platform.machine()}, {len(os.sched_getaffinity(0))} cores, {CROP_SIZE} x {CROP_SIZE} px crops")
    print(f"{'format':8} {'objects':>10} {'a second':>9} {'peak MB':>8} {'ratio':>6}")
    for format_name in arguments.formats + (["s3"] if arguments.s3 else []):
        baseline_mb = None
        for count in arguments.sizes:
            # A child process inherits its parent's peak memory, so the source is built in a separate process.
            with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor(1, get_context("spawn")) as pool:
                source = pool.submit(build_source, format_name, count, Path(directory), arguments.s3).result()
                object_count, seconds, peak_mb = measure_inspect(source)
            baseline_mb = baseline_mb or peak_mb
            throughput = object_count / seconds
            ratio = peak_mb / baseline_mb
            print(f"{format_name:8} {object_count:10,} {throughput:9,.0f} {peak_mb:8.0f} {ratio:6.2f}", flush=True)


if __name__ == "__main__":
    main()
