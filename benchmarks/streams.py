"""Shared by the benchmarks of `watch` and `report`: workspace copies, and streams and histories of any length."""

import itertools
import json
import resource
import shutil
import zipfile
from datetime import UTC, datetime, timedelta

import cv2
import numpy as np
from scoring import measure_process

from planktosift.config.params_file import set_params
from planktosift.history.database import open_history
from planktosift.imaging.decoding import decode_image
from planktosift.io.database import begin_transaction, insert_rows
from planktosift.workspace.layout import Workspace

OBJECTS_PER_SAMPLE = 1000
FIRST_SAMPLE_TIME = datetime(2010, 1, 1, tzinfo=UTC)
SAMPLE_INTERVAL = timedelta(minutes=21)


def copy_workspace(workspace, root):
    """Copy `workspace` to `root` without its history. The copy watches `inbox`, and queues no image."""
    ignore_patterns = shutil.ignore_patterns("cache", "features", "history", "inbox")
    shutil.copytree(workspace, root, symlinks=True, ignore=ignore_patterns)
    overrides = ["watch.sources=inbox", "watch.settle_seconds=0", "ask.weekly_budget=0", "image.pixel_um=2"]
    set_params(root / "params.yaml", [*overrides, "watch.samples="])
    return Workspace(root)


def iter_distinct_crops(images):
    """Cycle through the zip `images`, one grey level darker each time, because `watch` counts a copy only once."""
    with zipfile.ZipFile(images) as archive:
        contents = [archive.read(name) for name in archive.namelist() if not name.endswith("/")]
    for offset in itertools.count():
        yield from (decode_image(content).clip(min=offset) - np.uint8(offset) for content in contents)


def encode_jpegs(crops, count):
    return (
        cv2.imencode(".jpg", crop, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()
        for crop in itertools.islice(crops, count)
    )


def write_sample(directory, crops):
    directory.mkdir(parents=True)
    for index, content in enumerate(encode_jpegs(crops, OBJECTS_PER_SAMPLE)):
        (directory / f"{index}.jpg").write_bytes(content)


def time_command(name, workspace, *arguments, **options):
    """Run a command in a subprocess, and return its wall and CPU seconds. The latter include its workers."""
    start_cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    seconds, peak_megabytes = measure_process(workspace.root, *arguments, **options)
    cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_cpu_seconds
    print(f"{name:36} {seconds:8.2f} s {cpu_seconds:8.2f} s of CPU {peak_megabytes:6.0f} MB", flush=True)
    return np.array([seconds, cpu_seconds])


def extend_history(workspace, sizes):
    """Insert an archived sample for each of `sizes`, copied from a random range of a watched sample's objects."""
    with open_history(workspace) as connection, begin_transaction(connection):
        id_ranges = connection.execute(
            "SELECT sample, min(object), max(object) FROM objects GROUP BY sample"
        ).fetchall()
        template_row = dict(
            connection.execute("SELECT * FROM samples WHERE number = ?", [id_ranges[0]["sample"]]).fetchone()
        )
        max_object_id, last_sample_id = connection.execute(
            "SELECT max(object), (SELECT max(number) FROM samples) FROM objects"
        ).fetchone()
        connection.execute("CREATE TEMP TABLE runs (number, original, first, last, shift)")
        rng = np.random.default_rng(0)
        for index, size in enumerate(sizes):
            # The original changes slowly, to simulate seasons.
            original_id, min_id, max_id = id_ranges[10 * len(id_ranges) * index // len(sizes) % len(id_ranges)]
            sample_id = last_sample_id + 1 + index
            first_id = int(rng.integers(min_id, max(min_id, max_id - size) + 1))
            connection.execute(
                "INSERT INTO runs VALUES (?, ?, ?, ?, ?)",
                (sample_id, original_id, first_id, first_id + size - 1, max_object_id + 1 - first_id),
            )
            max_object_id += size
            sample_time = FIRST_SAMPLE_TIME + index * SAMPLE_INTERVAL
            name = f"D{sample_time:%Y%m%dT%H%M%S}_IFCB001"
            metadata = {"time": f"{sample_time:%Y-%m-%dT%H:%M:%SZ}", "volume_ml": 5}
            row = {"number": sample_id, "place": name, "name": name, "facts": json.dumps(metadata), "contents": None}
            insert_rows(connection, "samples", [template_row | row])
        column_expressions = {"object": "object + shift", "sample": "number", "name": "NULL"}
        column_expressions["digest"] = "lower(hex(randomblob(16)))"
        # Rebuilding the index is several times as fast as maintaining it during the inserts.
        index_sql = connection.execute("SELECT sql FROM sqlite_master WHERE name = 'objects_by_digest'").fetchone()[0]
        connection.execute("DROP INDEX objects_by_digest")
        connection.execute("CREATE TEMP TABLE originals AS SELECT * FROM objects")
        connection.execute("CREATE INDEX temp.by_object ON originals (object)")
        runs = "runs CROSS JOIN originals ON object BETWEEN first AND last AND sample = original"
        for table, join_clause in {"objects": "", "predictions": "CROSS JOIN predictions USING (object)"}.items():
            columns = [row["name"] for row in connection.execute(f"PRAGMA table_info({table})")]
            values = ", ".join(column_expressions.get(column, column) for column in columns)
            connection.execute(f"INSERT INTO {table} SELECT {values} FROM {runs} {join_clause}")
        connection.execute(index_sql)
