import threading
from contextlib import ExitStack, contextmanager

import pytest
import uvicorn
from helpers import launch_chromium, wait_until
from pages import wait_for_visible_tiles

from planktosift.web.server import create_app, create_listener


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as chromium:
        yield chromium
        chromium.close()


@contextmanager
def _run_server_thread(workspace, token):
    server = uvicorn.Server(uvicorn.Config(create_app(workspace, None, token), log_level="warning"))
    with create_listener("127.0.0.1", 0, "--port") as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            wait_until(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def start_server():
    """Return a function that serves a workspace from this process until the test ends, and returns the URL."""
    with ExitStack() as stack:
        yield lambda workspace, token=None: stack.enter_context(_run_server_thread(workspace, token))


# It depends on start_server so that the pages close before the server stops.
@pytest.fixture
def open_page(start_server, browser):
    """Return a function that opens a URL as `user_name`. An uncaught JavaScript error fails the test."""
    pages = []
    script_errors = []

    def open_url(url, user_name="first", width=1280):
        page = browser.new_page(viewport={"width": width, "height": 900})
        pages.append(page)
        page.on("pageerror", lambda error: script_errors.append(error.message))
        if user_name:
            page.add_init_script(f"localStorage.who = {user_name!r}")
        page.goto(url)
        page.wait_for_selector("body[aria-busy=false], dialog")
        if user_name:
            wait_for_visible_tiles(page)
        return page

    yield open_url
    for page in pages:
        page.context.close()
    assert script_errors == []
