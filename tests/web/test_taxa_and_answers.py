"""The Taxa and Answers screens."""

import numpy as np
import pandas as pd
from helpers import read_csv
from pages import press_keys
from playwright.sync_api import expect
from queues import create_bare_workspace, enqueue_images, log_answers, read_labels, run_command

from planktosift.config.params_file import read_params
from planktosift.labels.log import open_log
from planktosift.labels.taxa import LSID_PREFIX, read_taxa
from planktosift.pipeline.label_check import find_label_issues
from planktosift.training_data.library import get_label_issues_path
from planktosift.workspace.layout import Workspace


def test_edit_rename_merge_and_separate_class(tmp_path, start_server, open_page, monkeypatch):
    workspace = create_bare_workspace(tmp_path)
    log_answers(workspace, enqueue_images(workspace, range(3)), "Tripos_fusus", "first")
    page = open_page(f"{start_server(workspace)}/#taxa")
    status = page.locator("#status")
    page.get_by_role("link", name="Tripos_fusus").click()
    for text, value in {"Group": "Tripos", "Limit per litre": "many", "Scientific name": "Tripos fusus"}.items():
        page.get_by_label(text, exact=True).fill(value)
    page.get_by_label("WoRMS").fill("840626")
    page.get_by_role("button", name="Save").click()
    expect(status).to_contain_text("write a plain number")
    page.get_by_label("Limit per litre").fill("2,5")
    page.get_by_label("Kind").select_option("junk")
    page.get_by_role("button", name="Save").click()
    expect(status).to_have_text("Saved Tripos_fusus.")
    page.get_by_text("Rename").click()
    page.locator("dialog input").fill("<b>Ceratium</b> #1")
    page.keyboard.press("Enter")
    expect(page.locator("h2")).to_have_text("<b>Ceratium</b> #1")
    expect(page.locator(".tile")).to_have_count(3)
    entry = read_taxa(workspace).get_entry("Tripos_fusus")
    assert (entry.kind, entry.parent, entry.limit_per_l) == ("junk", "Tripos", 2.5)
    assert entry.scientific_name_id == f"{LSID_PREFIX}840626"

    page.get_by_text("Merge into").click()
    page.locator("dialog select").select_option("007")
    page.get_by_role("button", name="Merge", exact=True).click()
    expect(page.locator("h2")).to_have_text("007")
    monkeypatch.chdir(tmp_path)
    assert "Tripos_fusus, <b>Ceratium</b> #1" in run_command("taxa", "list").splitlines()[1]
    page.get_by_text("Separate").last.click()
    expect(status).to_contain_text("a class of its own again")
    assert set(read_labels(workspace).values()) == {"Tripos_fusus"}


def test_filter_correct_and_undo_answers(tmp_path, start_server, open_page):
    workspace = create_bare_workspace(tmp_path)
    digests = enqueue_images(workspace, range(5))
    log_answers(workspace, digests[:2], "007", "first")
    log_answers(workspace, digests[2:], "Tripos_fusus", "second")
    page = open_page(f"{start_server(workspace)}/#answers")
    expect(page.locator(".tile")).to_have_count(5)
    page.locator("select").nth(2).select_option("007")
    expect(page.locator("section h3")).to_have_text(["2 007"])
    page.locator(".tile").first.click()
    page.keyboard.type("Detritus\n")
    expect(page.locator(".tile").first).to_have_text("Detritus")
    page.locator("select").nth(2).select_option("")
    expect(page.locator("section")).to_have_count(3)
    page.get_by_label("Day").select_option(index=1)
    page.wait_for_url("**day=*")
    press_keys(page, "Escape")
    page.get_by_label("Person").select_option("second")
    expect(page.locator("section")).to_have_count(1)
    page.locator("section").get_by_text("Undo").click()
    page.get_by_role("button", name="Take back").click()
    expect(page.locator("section")).to_contain_text("Undone by first")
    assert sorted(read_labels(workspace).values()) == ["007", "Detritus"]


def test_find_and_correct_label_issues(workspace, start_server, open_page):
    workspace = Workspace(workspace)
    roles = pd.read_parquet(workspace.roles)
    mislabelled = roles[roles.role == "train"].groupby("label").head(2).query("label in ['007', 'NA', '=cmd']")
    roles.loc[mislabelled.index, "label"] = np.roll(mislabelled.label, 2)
    workspace.roles.unlink()
    roles.to_parquet(workspace.roles)
    assert "Too small to check: Écaille" in find_label_issues(workspace, read_params(workspace.params))
    issues = read_csv(get_label_issues_path(workspace))
    assert len(set(issues.digest) & set(mislabelled.digest)) >= 5
    assert len(issues) <= 12

    page = open_page(f"{start_server(workspace)}/#doubted")
    expect(page.locator(".tile")).to_have_count(len(issues))
    page.get_by_text("Change to NA").first.click()
    expect(page.locator("#status")).to_contain_text("as NA.")
    with open_log(workspace) as log:
        assert all(row["id"].startswith("NA/") for row in log.iter_labelled_images())


def test_start_round(workspace, start_server, open_page):
    page = open_page(f"{start_server(Workspace(workspace))}/#answers")
    expect(page.locator(".cards")).to_contain_text("Version 1")
    page.get_by_text("Train on the new answers").click()
    expect(page.locator(".job pre").last).to_contain_text("No new labels", timeout=120_000)
