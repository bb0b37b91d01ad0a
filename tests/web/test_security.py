"""Authentication, cross-site protection, and durability across a kill of the server."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from helpers import find_free_port, is_listening, run_cli, run_in_background, serve_response, wait_until
from pages import press_keys
from playwright.sync_api import expect
from queues import build_answer_request, create_bare_workspace, enqueue_images, read_labels

from planktosift.errors import UsageError
from planktosift.web.server import validate_exposure
from planktosift.workspace.layout import Workspace

TOKEN = "six+teen#chars&é=1/"


@pytest.fixture
def bare_workspace(tmp_path):
    return create_bare_workspace(tmp_path)


def test_concurrent_answers_survive_kill(workspace):
    workspace = Workspace(workspace)
    digests = enqueue_images(workspace, range(12))
    port = find_free_port()
    with run_in_background("planktosift", "review", "--port", port, cwd=workspace.root) as process:
        wait_until(lambda: is_listening(port))
        assert "--port" in run_cli("review", "--port", port, cwd=workspace.root, ok=False).stderr
        client = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)
        with client, ThreadPoolExecutor(4) as executor:
            bodies = map(build_answer_request, digests)
            responses = executor.map(lambda body: client.post("/api/answers", json=body), bodies)
            assert all(response.is_success for response in responses)
        process.kill()
    assert read_labels(workspace) == dict.fromkeys(digests, "007")


def test_cross_site_requests_are_rejected(bare_workspace, start_server, browser):
    (digest,) = enqueue_images(bare_workspace, [0])
    url = start_server(bare_workspace)
    with httpx.Client(base_url=url, trust_env=False) as client, serve_response(b"<html></html>") as other_origin:
        page = browser.new_page()
        page.goto(other_origin)
        page.evaluate(
            """([url, body]) => Promise.allSettled([{mode: "no-cors"}, {headers: {"Content-Type": "application/json"}}]
                .map(options => fetch(url, {method: "POST", body: JSON.stringify(body), ...options})))""",
            [f"{url}/api/answers", build_answer_request(digest)],
        )
        page.close()
        for origin in ("http://example.test", "null"):
            response = client.post("/api/answers", json=build_answer_request(digest), headers={"Origin": origin})
            assert response.status_code == 403
        assert client.get("/api/progress", headers={"Host": "example.test"}).status_code == 403
    assert read_labels(bare_workspace) == {}


def test_public_host_requires_long_token():
    with pytest.raises(UsageError, match="PLANKTOSIFT_TOKEN"):
        validate_exposure("0.0.0.0", "short")


def test_token_login_under_other_host_name(bare_workspace, start_server, browser):
    enqueue_images(bare_workspace, [0])
    url = start_server(bare_workspace, TOKEN)
    paths = "/", "/main.js", "/api/progress", "/reports/evaluation", "/?token=six+teen"
    assert {httpx.get(url + path, trust_env=False).status_code for path in paths} == {401}

    # lab.test resolves to this test's own server, which the browser then treats as a remote host over plain HTTP.
    arguments = [
        "--host-resolver-rules=MAP lab.test 127.0.0.1, MAP * ~NOTFOUND",
        "--no-proxy-server",
        "--disable-background-networking",
    ]
    executable_path = shutil.which("chromium") or shutil.which("chromium-browser")
    remote_browser = browser.browser_type.launch(executable_path=executable_path, args=arguments)
    page = remote_browser.new_page()
    page.add_init_script("localStorage.who = 'tester'")
    page.goto(f"{url.replace('127.0.0.1', 'lab.test')}/?token={TOKEN}")
    expect(page.locator(".tile")).to_have_count(1)
    press_keys(page, "Enter")
    expect(page.locator("#status")).to_have_text("Saved 1 as Tripos_fusus.")
    assert "token" not in page.url

    page.context.clear_cookies()
    page.reload()
    page.locator("input").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text("Nothing is waiting")
    remote_browser.close()
