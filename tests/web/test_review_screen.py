"""The Review screen, in Chromium."""

import pytest
from pages import press_keys, wait_for_visible_tiles
from playwright.sync_api import expect
from queues import create_bare_workspace, enqueue_images, read_labels

from planktosift.labels.log import open_log

MARKUP_NAME = "<img src=x onerror=alert(1)> é"


@pytest.fixture
def workspace(tmp_path):
    workspace = create_bare_workspace(tmp_path)
    enqueue_images(workspace, range(10), sample="haul 7")
    enqueue_images(workspace, range(10, 16), "./june", "Guinardia_flaccida", axis=1)
    return workspace


def list_labels(workspace):
    return sorted(read_labels(workspace).values())


def get_log_head(workspace):
    with open_log(workspace) as log:
        return log.get_head()


def test_undo_after_reload_restores_selection(workspace, start_server, open_page):
    page = open_page(start_server(workspace), user_name=None)
    page.locator("dialog input").fill("tester")
    page.keyboard.press("Enter")
    tiles = page.locator(".tile")
    status = page.locator("#status")
    expect(page.locator("#progress")).to_have_text("0 done, 16 waiting")
    expect(page.locator("#reasons")).to_contain_text("10 images: The model cannot decide between classes.")
    tiles.nth(0).hover()
    press_keys(page, str(1 + page.locator("#classes b").all_inner_texts().index("Detritus")))
    expect(status).to_have_text("Saved 1 as Detritus.")
    tiles.nth(8).click(modifiers=["Shift"])
    tiles.nth(1).click(button="right")
    expect(page.locator("dialog")).to_contain_text("haul 7")
    page.keyboard.press("Escape")
    press_keys(page, "Enter")
    expect(status).to_have_text("Saved 7 as Tripos_fusus.")

    page.reload()
    press_keys(page, "Control+z")
    expect(status).to_have_text("Undone.")
    expect(page.locator(".tile[aria-pressed=true]")).to_have_count(2)
    expect(tiles).to_have_count(10)
    with open_log(workspace) as log:
        assert [(row["label"], row["who"]) for row in log.get_current_answers(list(log.get_labels())).values()] == [
            ("Detritus", "tester")
        ]


def test_accidental_input_saves_nothing(workspace, start_server, open_page):
    page = open_page(start_server(workspace))
    press_keys(page, "Enter")
    expect(page.locator("#status")).to_have_text("Saved 10 as Tripos_fusus.")
    # Freeze the page's clock, so that the second Enter is within MIN_DISPLAY_MS on any machine.
    page.evaluate("performance.now = () => 0")
    page.keyboard.press("Enter")
    page.keyboard.type("Detritus")
    expect(page.locator("#search")).to_have_value("Detritus")
    page.locator("#search").fill("Tripos")
    page.locator("#classes img").first.click()
    page.get_by_text("Close").click()
    page.get_by_text("Select all").click()
    page.locator("#search").press("Enter")
    expect(page.locator("#status")).to_contain_text("No class has exactly that name")
    assert list_labels(workspace) == ["Tripos_fusus"] * 10
    assert get_log_head(workspace) == 1


def test_create_class_and_drop_unused_class(workspace, start_server, open_page):
    page = open_page(start_server(workspace))
    wait_for_visible_tiles(page)
    for tile_index, typed_name, button_text, expected_label in [
        (0, "Detritsu", "Use Detritus", "Detritus"),
        (1, "Detritsu", "Add as a taxon", "Detritsu"),
        (2, MARKUP_NAME, "Add as junk", MARKUP_NAME),
    ]:
        page.locator(".tile").nth(tile_index).click()
        page.locator("#search").fill(typed_name)
        page.get_by_text("New class").click()
        page.get_by_text(button_text).click()
        expect(page.locator("#status")).to_have_text(f"Saved 1 as {expected_label}.")
    page.locator(".tile").nth(1).hover()
    page.keyboard.type("detritus\n")
    expect(page.locator("#status")).to_have_text("Saved 1 as Detritus.")
    page.locator("#search").fill("Detrit")
    expect(page.locator("#classes b")).to_have_text(["Detritus"])
    with open_log(workspace) as log:
        assert log.get_classes() == {"Detritus": True, MARKUP_NAME: True}


def test_leases_and_conflicting_answers(workspace, start_server, open_page):
    url = start_server(workspace)
    first_tab = open_page(url)
    other_user_tab = open_page(url, "second")
    second_tab = open_page(url)
    assert [page.locator(".tile").count() for page in (first_tab, other_user_tab, second_tab)] == [10, 6, 10]
    expect(open_page(url, "third").locator("main")).to_contain_text("Someone else has the remaining images open")
    press_keys(first_tab, "Enter")
    expect(first_tab.locator("#status")).to_have_text("Saved 10 as Tripos_fusus.")
    press_keys(second_tab, "Control+a")
    second_tab.keyboard.type("Detritus\n")
    expect(second_tab.locator("dialog")).to_contain_text("first labelled 10 of these as Tripos_fusus")
    assert set(list_labels(workspace)) == {"Tripos_fusus"}
    second_tab.get_by_text("Replace with mine").click()
    expect(second_tab.locator("#status")).to_have_text("Saved 10 as Detritus.")
    press_keys(first_tab, "Control+z")
    expect(first_tab.locator("#status")).to_contain_text("10 of its images keep an answer that was given later")


def test_retry_after_lost_response_logs_once(workspace, start_server, open_page):
    page = open_page(start_server(workspace))
    intercepted = []
    page.route("**/api/answers", lambda route: intercepted.append(route), times=1)
    press_keys(page, "Enter")
    expect(page.locator("#status")).to_have_text("Waiting for the server…")
    intercepted[0].fetch()
    intercepted[0].abort()
    expect(page.locator("#status")).to_contain_text("The server does not answer")
    press_keys(page, "Enter")
    expect(page.locator("#status")).to_have_text("Saved 10 as Tripos_fusus.")
    assert get_log_head(workspace) == 1

    page.route("**/api/answers", lambda route: route.abort(), times=1)
    press_keys(page, "Enter", "Control+z")
    expect(page.locator("#status")).to_contain_text("never saved")
    assert len(list_labels(workspace)) == 10
    press_keys(page, "Control+z")
    expect(page.locator("#status")).to_have_text("Undone.")
    assert list_labels(workspace) == []


def test_batch_order_skip_and_updated_suggestions(workspace, start_server, open_page):
    enqueue_images(workspace, [20], "./july", "007", axis=2, reason="limit", confidence=0.2)
    page = open_page(start_server(workspace), width=390)
    expect(page.locator("#reasons")).to_contain_text("1 image: It may be a taxon whose count is close to its limit.")
    wait_for_visible_tiles(page)
    page.locator(".tile").click()
    page.get_by_text("Cannot tell").click()
    page.get_by_role("button", name="Skip", exact=True).click()
    expect(page.locator("h2")).to_have_text("Are these Tripos_fusus?")
    page.locator(".tile").nth(7).click(modifiers=["Shift"])
    wait_for_visible_tiles(page)
    page.locator("#classes button", has_text="Detritus").click()
    expect(page.locator("#progress")).to_have_text("4 done, 13 waiting")
    page.reload()
    expect(page.locator("h2")).to_have_text("Are these Detritus?")
    page.get_by_text("Later", exact=True).click()
    expect(page.locator("h2")).to_have_text("Are these Guinardia_flaccida?")
    assert page.evaluate("document.querySelector('main').scrollWidth") <= 390
