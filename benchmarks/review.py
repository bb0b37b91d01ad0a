"""Count the user actions that labelling takes, with a script that knows the true labels and drives the app in Chromium.

usage: python benchmarks/review.py WORKSPACE TRUTH.csv [--sample NAME] [--lump-debris] [--screenshot FILE]

It labels a copy of the workspace's queue or, with --sample, corrects and signs off that sample. TRUTH.csv has the
columns id, label and kind. A click, a key press and each letter of a search count as one action; hovering is free.
"""

import argparse
import shutil
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from playwright.sync_api import sync_playwright

from planktosift.labels.log import open_log
from planktosift.workspace.layout import Workspace

# Longer than MIN_DISPLAY_MS in screens/review.js, within which Enter is ignored.
ENTER_DELAY_MS = 650
MAX_ATTEMPTS = 100
READ_TILES_SCRIPT = """() => [...document.querySelectorAll(".tile")].map(({tile}) =>
    ({id: tile.image.id, gallery_label: tile.galleryLabel, answer: tile.image.answer?.label}))"""


class SimulatedUser:
    def __init__(self, page, truth):
        self.page = page
        self.truth = truth
        self.tiles = page.locator(".tile")
        self.action_count = 0
        self.naming_action_count = 0

    def wait_until_idle(self):
        self.page.wait_for_selector("body[aria-busy=false], dialog")
        if self.page.locator("#status.error").count():
            raise SystemExit(self.page.locator("#status").inner_text())

    def wait_for_images(self):
        self.page.wait_for_timeout(100)
        self.page.wait_for_function(
            "() => [...document.querySelectorAll('.tile')].every(({tile}) => tile.isLoaded || !tile.isSeen)"
        )

    def press_key(self, key):
        self.action_count += 1
        if key.isascii():
            self.page.keyboard.press(key)
        else:
            self.page.keyboard.type(key)
        self.wait_until_idle()

    def click_element(self, locator):
        self.action_count += 1
        locator.click()
        self.wait_until_idle()

    def retry_until_seen(self, action):
        """Repeat `action` while the app refuses it and scrolls to images that have not been seen."""
        for _ in range(MAX_ATTEMPTS):
            self.wait_for_images()
            action()
            if "not seen" not in self.page.locator("#status").inner_text() or self.page.locator("dialog").count():
                return
        raise SystemExit(f"The app still reports unseen images after {MAX_ATTEMPTS} attempts.")

    def read_suggestions(self):
        return self.page.locator("#classes b").all_text_contents()

    def assign_label(self, label):
        """Assign `label` to the selected images, or else to the hovered one: by key, by search, or as a new class."""
        if label in (suggestions := self.read_suggestions()):
            return self.press_key(str(suggestions.index(label) + 1))
        for letter in label:
            self.press_key(letter)
            if label in (suggestions := self.read_suggestions()):
                return self.click_element(self.page.locator("#classes button").nth(suggestions.index(label)))
        self.naming_action_count += len(label) + 2
        self.click_element(self.page.get_by_text("New class"))
        is_junk = self.truth.kind[self.truth.label == label].iloc[0] == "debris"
        self.click_element(self.page.get_by_text("Add as junk" if is_junk else "Add as a taxon"))
        self.page.wait_for_selector("body[aria-busy=false]")

    def label_tiles(self, indices, label):
        for index in indices:
            self.tiles.nth(index).hover()
            self.wait_for_images()
            self.assign_label(label)

    def label_batch(self):
        """Label the displayed batch. Return its size, and whether the suggestion was its majority class."""
        tiles = self.page.evaluate(READ_TILES_SCRIPT)
        suggested_label = tiles[0]["gallery_label"]
        labels = [self.truth.label[tile["id"]] for tile in tiles]
        *minority_labels, majority_label = sorted(
            set(labels), key=lambda label: (labels.count(label), label == suggested_label, label)
        )
        for label in sorted(minority_labels, key=lambda label: label not in self.read_suggestions()):
            self.label_tiles([index for index, true_label in enumerate(labels) if true_label == label], label)
        if majority_label == suggested_label:
            self.page.wait_for_timeout(ENTER_DELAY_MS)
            self.retry_until_seen(lambda: self.press_key("Enter"))
        elif labels.count(majority_label) == 1:
            self.label_tiles([labels.index(majority_label)], majority_label)
        else:
            self.press_key("Control+a")
            self.retry_until_seen(lambda: self.assign_label(majority_label))
        return len(tiles), majority_label == suggested_label


def label_queue(user):
    label_count = 0
    batch_outcomes = Counter()
    early_summary = ""
    while user.tiles.count():
        batch_size, is_suggestion_correct = user.label_batch()
        label_count += batch_size
        batch_outcomes[is_suggestion_correct] += 1
        if label_count >= 100 and not early_summary:
            early_summary = f"The first {label_count} took {user.action_count}."
    actions_per_100 = 100 * user.action_count / label_count
    print(f"{label_count:,} labels took {user.action_count:,} actions, {actions_per_100:.0f} for 100.", early_summary)
    print(f"The first suggestion was the majority class in {batch_outcomes[True]} of {batch_outcomes.total()} batches.")


def sign_off_sample(user, sample):
    """Hover over and relabel each misclassified image, then sign off. Scrolling costs one action per viewport."""
    page = user.page
    for link_text in ("Samples", sample):
        user.click_element(page.get_by_role("link", name=link_text, exact=True))
    page.wait_for_selector(".estimate")
    tiles = page.evaluate(READ_TILES_SCRIPT)
    true_labels = [user.truth.label[tile["id"]] for tile in tiles]
    unknown_indices = [
        index for index, tile in enumerate(tiles) if tile["gallery_label"] == "unknown" and not tile["answer"]
    ]
    unknown_label_counts = Counter(true_labels[index] for index in unknown_indices)
    majority_unknown_label = unknown_label_counts.most_common(1)[0][0] if unknown_indices else None
    corrections = {}
    for index, tile in enumerate(tiles):
        default_label = majority_unknown_label if index in unknown_indices else tile["gallery_label"]
        if not tile["answer"] and true_labels[index] != default_label:
            corrections.setdefault(true_labels[index], []).append(index)

    viewport = page.locator("main")
    scroll_step = viewport.evaluate("main => main.clientHeight - 120")
    for scroll_top in range(0, viewport.evaluate("main => main.scrollHeight"), scroll_step):
        user.action_count += 1
        viewport.evaluate("(main, top) => main.scrollTop = top", scroll_top)
        user.wait_for_images()
    for label, indices in corrections.items():
        user.label_tiles(indices, label)
    if unknown_indices:
        unknown_section = page.locator("section", has=page.get_by_role("link", name="unknown"))
        user.click_element(unknown_section.get_by_text("Select all"))
        user.retry_until_seen(lambda: user.assign_label(majority_unknown_label))
    user.retry_until_seen(lambda: user.click_element(page.get_by_text("Sign off the sample")))
    user.click_element(page.locator("dialog button").first)
    page.get_by_text(f"Signed off {sample}.").wait_for()
    correction_count = sum(map(len, corrections.values()))
    print(
        f"Signing off {len(tiles):,} objects, of which {correction_count:,} had to be corrected, "
        f"took {user.action_count:,} actions."
    )


def main(arguments, root):
    shutil.copytree(arguments.workspace, root, symlinks=True, ignore=shutil.ignore_patterns("cache", "features"))
    truth = pd.read_csv(arguments.truth, index_col="id")
    if arguments.lump_debris:
        truth.loc[truth.kind == "debris", "label"] = truth.label[truth.kind == "debris"].mode()[0]
    response_times_ms = []

    def record_response_time(request):
        if "pictures" not in request.url:
            response_times_ms.append(request.timing["responseEnd"])

    with (
        subprocess.Popen(
            ["planktosift", "review", "--port", "0"], cwd=root, stdout=subprocess.PIPE, text=True
        ) as server,
        sync_playwright() as playwright,
    ):
        try:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1360, "height": 760})
            page.add_init_script("localStorage.who = 'script'")
            page.goto(server.stdout.readline().split()[2])
            user = SimulatedUser(page, truth)
            user.wait_until_idle()
            page.on("requestfinished", record_response_time)
            if arguments.screenshot:
                page.wait_for_load_state("networkidle")
                page.screenshot(path=arguments.screenshot)
            if arguments.sample:
                sign_off_sample(user, arguments.sample)
            else:
                label_queue(user)
        finally:
            server.terminate()
    with open_log(Workspace(root)) as log:
        is_correct = [truth.label[row["id"]] == row["label"] for row in log.iter_labelled_images()]
    print(f"{user.naming_action_count} of the actions went on naming new classes.")
    print(f"{sum(is_correct):,} of {len(is_correct):,} labels in the log are right.")
    print(f"Response time: median {np.median(response_times_ms):.0f} ms, maximum {max(response_times_ms):.0f} ms.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("truth", type=Path)
    parser.add_argument("--sample")
    parser.add_argument("--lump-debris", action="store_true", help="give all debris its most frequent label")
    parser.add_argument("--screenshot", type=Path)
    with tempfile.TemporaryDirectory() as scratch_directory:
        main(parser.parse_args(), Path(scratch_directory, "w"))
