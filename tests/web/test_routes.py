"""The HTTP API, without a browser."""

import shutil

import httpx
import pytest
from queues import build_answer_request, create_bare_workspace, enqueue_images, log_answers, read_labels

from planktosift.config.params_file import set_params
from planktosift.monitoring.watcher import watch_sources
from planktosift.web.server import create_app
from planktosift.workspace.layout import Workspace


def read_modification_times(root):
    return {path: path.stat().st_mtime_ns for path in root.rglob("*") if path.is_file()}


def test_get_handlers_do_not_write(workspace, stream, start_server):
    workspace = Workspace(workspace)
    shutil.copytree(stream / "007", workspace.root / "inbox/may")
    set_params(workspace.params, ["watch.settle_seconds=0", "watch.sources=inbox"])
    watch_sources(workspace, [])
    (queued_digest,) = enqueue_images(workspace, [0])
    with httpx.Client(base_url=start_server(workspace), trust_env=False, timeout=60) as client:
        (sample,) = client.post("/api/samples", json={}).json()["samples"]
        recorded_digest = client.post("/api/sample", json={"number": sample["number"]}).json()["images"][0]["digest"]
        # Both the queue and the estimates are now out of date.
        client.post("/api/answers", json=build_answer_request(recorded_digest)).raise_for_status()
        log_answers(workspace, [queued_digest], "007")
        urls = {
            "/api/answers": "/api/answers?label=007",
            "/api/examples": f"/api/examples?name=007&like={queued_digest}",
            "/api/files/{name}": "/api/files/counts.csv",
            "/api/jobs/{name}": "/api/jobs/report",
            "/api/model": "/api/model",
            "/api/person": "/api/person",
            "/api/pictures/{digest}": f"/api/pictures/{recorded_digest}",
            "/api/progress": "/api/progress",
            "/api/taxa": "/api/taxa",
            "/api/taxa/doubted": "/api/taxa/doubted",
            "/api/taxa/images": "/api/taxa/images?name=007&limit=5",
            "/reports/kept/{key}": "/reports/kept/missing",
            "/reports/{name}": "/reports/evaluation",
        }
        routes = create_app(workspace, None, None).openapi()["paths"]
        assert urls.keys() == {path for path, methods in routes.items() if "get" in methods}

        expected_times = read_modification_times(workspace.root)
        for url in urls.values():
            expected_status = 404 if url in ("/api/files/counts.csv", "/reports/kept/missing") else 200
            assert client.get(url).status_code == expected_status, url
            assert read_modification_times(workspace.root) == expected_times, url


def test_progress_follows_answers_and_sync(tmp_path, start_server):
    workspace = create_bare_workspace(tmp_path)
    digests = enqueue_images(workspace, range(3))
    with httpx.Client(base_url=start_server(workspace), trust_env=False) as client:
        client.post("/api/answers", json=build_answer_request(digests[0])).raise_for_status()
        assert client.get("/api/progress").json() == {"waiting": 2, "done": 1}
        log_answers(workspace, [digests[1]], "007")
        client.post("/api/sync", json={}).raise_for_status()
        assert client.get("/api/progress").json() == {"waiting": 1, "done": 2}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"label": " "}, "no class name"), ({"label": "x"}, "No class"), ({"new": "junk"}, "exists")],
    ids=["blank_label", "unknown_class", "conflicting_kind"],
)
def test_invalid_answer_is_rejected(tmp_path, start_server, overrides, message):
    workspace = create_bare_workspace(tmp_path)
    (digest,) = enqueue_images(workspace, [0])
    url = f"{start_server(workspace)}/api/answers"
    response = httpx.post(url, json=build_answer_request(digest, **overrides), trust_env=False)
    assert response.status_code == 400
    assert message in response.text
    assert read_labels(workspace) == {}
