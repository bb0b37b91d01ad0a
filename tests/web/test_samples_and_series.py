"""The Samples and Series screens."""

import csv
import io
import shutil
import zipfile

import numpy as np
import pytest
from helpers import draw_image, encode_image, write_files
from pages import wait_for_visible_tiles
from playwright.sync_api import expect
from queues import read_labels

from planktosift.config.params_file import set_params
from planktosift.history.database import open_history
from planktosift.history.descriptors import unpack_embeddings
from planktosift.history.nearest_neighbours import find_nearest_neighbours
from planktosift.history.samples import set_samples_excluded
from planktosift.labels.log import open_log
from planktosift.monitoring.watcher import watch_sources
from planktosift.reporting.counts.report import write_report
from planktosift.workspace.layout import Workspace

SAMPLE_TABLE = """sample,time,station,volume_ml,pixel_um,latitude,longitude
may1,2024-05-01,<pier>,500,2,51,3
may2,2024-05-20,<pier>,1500,2,51,3
june,2024-06-10,<pier>,1000,2,51,3
buoy,2024-06-10,buoy,1000,2,52,3
"""


def write_sample(workspace, sample, seed):
    """Write 6 images of the taxon NA and 4 bubbles to inbox/`sample`."""
    shapes = ["bristly_chain"] * 6 + ["bubble"] * 4
    files = {
        f"{shape}{index}.png": encode_image(draw_image(1000 * seed + index, shape))
        for index, shape in enumerate(shapes)
    }
    write_files(workspace.root / "inbox" / sample, files)


@pytest.fixture
def watched_workspace(workspace):
    workspace = Workspace(write_files(workspace, {"samples.csv": SAMPLE_TABLE}))
    for seed, sample in enumerate(["may1", "may2", "june", "buoy"], 1):
        write_sample(workspace, sample, seed)
    set_params(workspace.params, ["watch.settle_seconds=0", "watch.samples=samples.csv", "watch.sources=inbox"])
    watch_sources(workspace, [])
    return workspace


def read_sign_offs(workspace):
    with open_log(workspace) as log:
        return [(sign_off.sample, sign_off.label, sign_off.who) for sign_off in log.list_sign_offs()]


def label_tiles(page, shape, label):
    wait_for_visible_tiles(page)
    for tile in page.locator(f".tile:has(img[alt*={shape}])").all():
        tile.click()
    wait_for_visible_tiles(page)
    page.locator("#search").fill(label)
    page.keyboard.press("Enter")
    expect(page.locator("#status")).to_contain_text(f"as {label}.")


def test_correct_and_sign_off_sample(watched_workspace, start_server, open_page):
    page = open_page(f"{start_server(watched_workspace)}/#samples")
    page.get_by_role("link", name="may1").click()
    expect(page.locator(".tile")).to_have_count(10)
    label_tiles(page, "bubble", "bubbles")
    page.locator("img[alt*=bristly_chain0]").click()
    page.keyboard.type("007\n")
    expect(page.locator("#status")).to_have_text("Saved 1 as 007.")
    for tile in page.locator("section:has(h3 a:not(:text-is('NA'))) .tile[data-state='']").element_handles():
        tile.click()
        page.keyboard.type("NA\n")
        expect(page.locator(".tile[aria-pressed=true]")).to_have_count(0)
    wait_for_visible_tiles(page)
    page.get_by_text("Sign off the sample").click()
    page.locator("dialog").get_by_role("button", name="Sign off").click()
    taxon_section = page.locator("section", has=page.get_by_role("link", name="NA", exact=True))
    expect(taxon_section).to_contain_text("5 in the sample (5 to 5), 10 per litre")
    expect(taxon_section).to_contain_text("Signed off by first")
    assert read_sign_offs(watched_workspace) == [("may1", None, "first")]
    assert len(read_labels(watched_workspace)) == 10
    page.locator(".actions").get_by_text("Undo").click()
    expect(page.get_by_text("Sign off the sample")).to_be_visible()
    assert read_sign_offs(watched_workspace) == []
    assert len(read_labels(watched_workspace)) < 10

    page.locator("img[alt*=bubble]").first.click(button="right")
    expect(page.locator("dialog")).to_contain_text("2024-05-01")
    expect(page.locator("dialog")).to_contain_text("µm")
    page.get_by_text("More like this").click()
    expect(page.locator(".tile")).to_have_count(40)
    assert all("bubble" in image.get_attribute("alt") for image in page.locator(".tile img").all()[1:6])


def test_sign_off_rejects_unseen_and_unreadable(watched_workspace, start_server, open_page):
    shutil.rmtree(watched_workspace.root / "inbox/june")
    page = open_page(f"{start_server(watched_workspace)}/#samples")
    for sample, message in (("june", "cannot be read any more"), ("may2", "You have not seen")):
        page.get_by_role("link", name="Samples").click()
        page.set_viewport_size({"width": 390, "height": 900 if sample == "june" else 330})
        page.get_by_role("link", name=sample).click()
        expect(page.locator(".tile")).to_have_count(10)
        wait_for_visible_tiles(page)
        page.locator("section").get_by_role("button", name="Sign off").first.dispatch_event("click")
        expect(page.locator("#status")).to_contain_text(message)

    sample_id = int(page.url.rpartition("=")[2])
    request = {"number": sample_id, "label": None, "shown": {}, "who": "first", "seen": 0, "action": "0" * 32}
    assert page.request.post(page.url.partition("#")[0] + "api/sample/sign", data=request).json() == {"left": 10}
    assert read_sign_offs(watched_workspace) == []
    assert read_labels(watched_workspace) == {}


def test_pool_zoom_and_download_series(watched_workspace, start_server, open_page):
    names = "007", "NA", "'=cmd", "egg<other", "Écaille $x^$"
    taxa = "".join(f"{name},Genus,{'1' * (name == 'NA')},Copepoda,1080\n" for name in names)
    write_files(
        watched_workspace.root, {"taxa.csv": f"label,parent,limit_per_l,scientificName,scientificNameID\n{taxa}"}
    )
    write_report(watched_workspace, "champion", None)
    page = open_page(f"{start_server(watched_workspace)}/#series")
    for sample in ("may1", "may2"):
        page.locator(".note", has_text="limit").get_by_role("link", name=sample).click()
        expect(page.locator("h2")).to_have_text(sample)
        page.locator("select").select_option("")
        expect(page.locator(".tile")).to_have_count(10)
        label_tiles(page, "bristly", "NA")
        label_tiles(page, "bubble", "bubbles")
        page.get_by_role("link", name="Series").click()
    expect(page.locator(".plot g")).to_have_count(2)
    for name, value in (("Class", "Genus"), ("Pool by", "month"), ("Station", "<pier>")):
        page.get_by_role("combobox", name=name).select_option(value)
        page.wait_for_selector("body[aria-busy=false]")
        page.wait_for_function("() => !document.activeElement.matches('select, body')")
    expect(page.locator("tbody tr")).to_have_count(2)
    # 12 objects in 2 litres. The exact Poisson interval of the count is 6.2 to 21.
    expect(page.locator("tbody tr").last.locator("td")).to_have_text(
        ["2024-05", "6", "3.1", "10", "<pier>", "2 samples"]
    )
    page.locator(".plot g circle").first.hover(force=True)
    expect(page.locator(".readout")).to_contain_text("6 (3.1 to 10), 2024-05")
    page.mouse.down()
    page.mouse.move(500, 300)
    page.mouse.up()
    expect(page.locator("tbody tr")).to_have_count(1)
    page.locator(".plot").click()
    expect(page.locator("h2")).to_have_text("may2")

    page.get_by_role("link", name="Series").click()
    expect(page.locator("main")).to_contain_text("do not have the latest answers")
    downloads = []
    for button_text, link_text in (("Update the tables", "Counts"), ("Make the archive", "Download the archive")):
        page.get_by_text(button_text).click()
        with page.expect_download(timeout=120_000) as download:
            page.get_by_role("link", name=link_text, exact=True).click(timeout=120_000)
        downloads.append(download.value.path().read_bytes())
    rows = csv.DictReader(io.StringIO(downloads[0].decode("utf-8-sig")))
    assert [float(row["adjusted_per_l"]) for row in rows if (row["sample"], row["label"]) == ("may2", "NA")] == [4]
    assert "occurrence.txt" in zipfile.ZipFile(io.BytesIO(downloads[1])).namelist()


def test_nearest_neighbours_match_brute_force(watched_workspace):
    query = """SELECT digest, descriptor
        FROM objects JOIN predictions USING (object) WHERE NOT withdrawn ORDER BY object DESC"""
    # The second iteration searches an index that must be updated.
    for sample, seed in (("june", 5), ("july", 6)):
        write_sample(watched_workspace, sample, seed)
        watch_sources(watched_workspace, [])
        with open_history(watched_workspace) as connection:
            digests, descriptors = zip(*connection.execute(query), strict=True)
            neighbours = find_nearest_neighbours(watched_workspace, connection, digests[0], 8)
        embeddings = unpack_embeddings(descriptors)
        expected_indices = 1 + np.argsort(-embeddings[1:] @ embeddings[0])[:8]
        assert [neighbour.digest for neighbour in neighbours] == [digests[index] for index in expected_indices]


def test_screens_explain_missing_data(workspace, start_server, open_page):
    workspace = Workspace(workspace)
    page = open_page(f"{start_server(workspace)}/#series")
    expect(page.locator("main")).to_contain_text("has not watched anything yet")
    write_sample(workspace, "net", 1)
    set_params(workspace.params, ["watch.settle_seconds=0", "watch.sources=inbox"])
    watch_sources(workspace, [])
    page.get_by_text("Try again").click()
    expect(page.locator("main")).to_contain_text("Left out: 1 sample without a date")
    page.get_by_text("See the samples").click()
    page.get_by_role("link", name="net").click()
    expect(page.locator("main")).to_contain_text("No volume")
    with open_history(workspace) as connection:
        set_samples_excluded(connection, ["net"], None, excluded=True)
    for screen, text in (("Series", "There is nothing to plot"), ("Samples", "0 samples")):
        page.get_by_role("link", name=screen, exact=True).click()
        expect(page.locator("main")).to_contain_text(text)


def test_empty_queue_offers_next_questions(watched_workspace, start_server, open_page):
    page = open_page(start_server(watched_workspace))
    expect(page.locator("main")).to_contain_text("Nothing is waiting")
    page.get_by_text("Choose the next questions").click()
    expect(page.locator("#progress")).to_have_text("0 done, 40 waiting", timeout=120_000)
