"""The app in a workspace that has a stream, but neither labels nor a model."""

from helpers import QUICK_TRAINING_PARAMS, draw_classes
from pages import wait_for_visible_tiles
from playwright.sync_api import expect
from queues import read_labels

from planktosift.active_learning import request_labels
from planktosift.config.params_file import set_params
from planktosift.pipeline.initialization import initialize_workspace

EXPECTED_TEXT = {
    "samples": "no model yet",
    "series": "no model yet",
    "taxa": "bubbles",
    "answers": "Train the first model",
}


def test_screens_and_labelling_without_model(tmp_path, start_server, open_page):
    inbox = draw_classes(tmp_path / "inbox", {"may": ("ribbed_disc", 20), "june": ("star", 20)})
    workspace = initialize_workspace(
        tmp_path / "lab",
        source=None,
        streams=[str(inbox)],
        model=None,
        junk=["bubbles"],
        split=None,
        samples=None,
        preset="default",
        class_level="auto",
    )
    set_params(workspace.params, QUICK_TRAINING_PARAMS)
    request_labels(workspace, [], 30)
    url = start_server(workspace)
    for screen, text in EXPECTED_TEXT.items():
        expect(open_page(f"{url}/#{screen}").locator("main")).to_contain_text(text)

    page = open_page(url)
    expect(page.locator("h2")).to_have_text("What are these?")
    assert page.locator("#classes b").all_inner_texts() == ["bubbles"]
    wait_for_visible_tiles(page)
    page.get_by_text("Select all").click()
    page.keyboard.type("discs")
    page.get_by_text("New class").click()
    page.locator("dialog button").first.click()
    expect(page.locator("#status")).to_contain_text("as discs.")
    wait_for_visible_tiles(page)
    assert set(read_labels(workspace).values()) == {"discs"}
