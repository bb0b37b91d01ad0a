"""Measure the response times of the app's server on a long history.

usage: python benchmarks/app_speed.py WORKSPACE [OBJECTS]

WORKSPACE must have a history and a queue. In a copy of it, samples are repeated until the history holds OBJECTS objects
(default 1,000,000). The repeated samples have no files, so reading images is not timed.
"""

import shutil
import sys
import tempfile
import time
import uuid
from functools import partial
from pathlib import Path

import numpy as np
from fastapi.testclient import TestClient
from streams import extend_history

from planktosift.abundance.series import open_series
from planktosift.web.server import create_app
from planktosift.workspace.layout import Workspace

REPEAT_COUNT = 7
DEFAULT_OBJECT_COUNT = 1_000_000


def grow_history(workspace, object_count):
    """Extend the history to `object_count` objects, and return the id of the largest original sample."""
    with open_series(workspace) as series:
        series.refresh_inputs()
        sizes = series.samples.objects
    extend_history(workspace, [int(sizes.median())] * int((object_count - sizes.sum()) / sizes.median()))
    with open_series(workspace) as series:
        series.update()
        print(f"{series.samples.objects.sum():,} objects in {len(series.samples):,} samples.")
    return int(sizes.idxmax())


def time_request(name, send_request):
    """Print the median wall and CPU time of `send_request` after one warm-up call, and return its last JSON."""
    durations_ms = []
    for _ in range(1 + REPEAT_COUNT):
        start_times = time.perf_counter(), time.process_time()
        response = send_request()
        durations_ms.append(1000 * np.subtract((time.perf_counter(), time.process_time()), start_times))
        assert response.is_success, response.text
    wall_ms, cpu_ms = np.median(durations_ms[1:], 0)
    first_cpu_ms = durations_ms[0][1]
    print(f"{name:28} {wall_ms:6.0f} ms ({cpu_ms:4.0f} of CPU); the first time {first_cpu_ms:6.0f} of CPU", flush=True)
    return response.json()


def main(workspace, sample_id):
    with TestClient(create_app(workspace, None, None), base_url="http://127.0.0.1/api") as client:
        time_request("Review", partial(client.post, "review", json={"who": "script"}))
        time_request("Samples", partial(client.post, "samples", json={}))
        time_request("Series", partial(client.post, "series", json={}))
        time_request("Series by month", partial(client.post, "series", json={"pool": "month"}))
        time_request("Taxa", partial(client.get, "taxa"))
        images = time_request("One sample", partial(client.post, "sample", json={"number": sample_id}))["images"]
        digests = iter(image["digest"] for image in images)

        def answer_and_recount():
            answer = {"digests": [next(digests)], "label": images[0]["alternatives"][0], "who": "script", "seen": 0}
            assert client.post("answers", json=answer | {"action": uuid.uuid4().hex}).is_success
            return client.post("sample/counts", json={"number": sample_id})

        time_request("An answer and its new count", answer_and_recount)
        time_request("Answers", partial(client.get, "answers"))
        time_request("More like this", lambda: client.post("similar", json={"digest": next(digests)}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch_directory:
        root = shutil.copytree(sys.argv[1], Path(scratch_directory, "w"), ignore=shutil.ignore_patterns("cache"))
        workspace_copy = Workspace(root)
        object_count = int(sys.argv[2]) if len(sys.argv) > 2 else DEFAULT_OBJECT_COUNT
        main(workspace_copy, grow_history(workspace_copy, object_count))
