"""Files that earlier releases wrote. Those in stored/ are never regenerated, and their images are synthetic.

Each workspace has several versions, answers, a queue and an archived sample. workspace-1 is of release 0.2.0.
workspace-2 is of release 0.4.0, and also has a sign-off, a merged class and a limit. workspace-3 holds the files
that release 0.5.0 changed in workspace-2: history format 4, and workspace format 3.
"""

import json
import shutil
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
from helpers import get_aliases, parse_executed_stages, read_csv, run_cli, run_dvc, run_git

import planktosift
from planktosift.config.params_file import read_params
from planktosift.config.training import NetworkConfig
from planktosift.errors import WorkspaceError
from planktosift.history import migrations
from planktosift.history.database import open_history
from planktosift.monitoring.watcher import watch_sources
from planktosift.reporting.counts.report import write_report
from planktosift.review.queue import open_queue
from planktosift.workspace.layout import Workspace
from planktosift.workspace.template_files import MANAGED_FILES, get_template_directory, is_outdated
from planktosift.workspace.upgrade import upgrade_workspace

STORED = Path(__file__).with_name("stored")
WORKSPACE_NAMES = ["workspace-1", "workspace-2"]
OBSERVED_COLUMNS = ["kind", "time", "volume_ml", "count", "count_per_l", "by_people", "signed_off_by"]


def unpack_workspace(name, directory):
    shutil.unpack_archive(STORED / name / "lab.tar.xz", directory)
    run_git("init", directory / "lab")
    return Workspace(directory / "lab")


def read_counts(directory):
    return read_csv(directory / "counts.csv").set_index(["sample", "label"]).sort_index()


def assert_contents_unchanged(workspace, name):
    """Compare the answers, the queue, each version's predictions and the counts with those stored under `name`."""
    expected_answers = json.loads((STORED / name / "answers.json").read_text("utf-8"))
    with open_queue(workspace) as queue:
        assert queue.log.get_labels() == expected_answers["labels"]
        assert queue.count_pending() == expected_answers["waiting"]

    for path in (STORED / name).glob("predictions-*.csv"):
        model = planktosift.load(path.stem.removeprefix("predictions-"), workspace.root)
        columns = ["id", "verdict", "label"]
        assert model.classify(workspace.root / "inbox/2024-06-01")[columns].equals(read_csv(path)[columns])

    expected = read_counts(STORED / name)
    counts = read_counts(write_report(workspace, "champion", None).directory)
    columns = expected.columns.intersection(OBSERVED_COLUMNS)
    pd.testing.assert_frame_equal(counts[columns], expected[columns])
    assert (counts.adjusted - counts["count"]).abs()["2024-05-01"].sum() < 10


def assert_managed_files_current(workspace):
    for name in MANAGED_FILES:
        assert (workspace.root / name).read_bytes() == (get_template_directory() / name).read_bytes()


@pytest.mark.parametrize("name", ["format-1", "format-4-adapted"])
def test_stored_bundle_gives_same_predictions(name):
    expected = pd.read_csv(STORED / name / "predictions.csv").drop(columns=["source", "sample"], errors="ignore")
    predictions = planktosift.load(STORED / name / "bundle").classify(STORED / name / "images")
    pd.testing.assert_frame_equal(predictions[expected.columns], expected, atol=1e-3)


def test_format_1_bundle_can_start_round():
    assert NetworkConfig(**planktosift.load(STORED / "format-1/bundle").bundle.network_config) == NetworkConfig()


def test_release_0_4_workspace_gives_same_report(tmp_path):
    workspace = unpack_workspace("workspace-2", tmp_path)
    run_cli("watch", cwd=workspace.root)
    assert_contents_unchanged(workspace, "workspace-2")
    assert get_aliases(workspace.root) == {"1": [], "2": [], "3": ["champion"]}
    # The estimator has changed since that release, so its estimates and the notices that quote them may differ.
    for name in ("counts.csv", "samples.csv", "notices.csv"):
        expected = pd.read_csv(STORED / "workspace-2" / name).filter(regex="^(?!adjusted|biovolume|text)")
        pd.testing.assert_frame_equal(pd.read_csv(workspace.counts / name)[expected.columns], expected, rtol=1e-3)
    expected = pd.read_csv(STORED / "workspace-2/counts.csv")
    counts = pd.read_csv(workspace.counts / "counts.csv")
    assert counts.adjusted.between(expected.adjusted_low, expected.adjusted_high)[expected.kind == "taxon"].all()
    is_signed_off = expected["sample"] == "2024-07-01"
    columns = ["adjusted", "adjusted_low", "adjusted_high", "adjusted_high_per_l", "biovolume_mm3_per_l"]
    pd.testing.assert_frame_equal(counts.loc[is_signed_off, columns], expected.loc[is_signed_off, columns], rtol=1e-3)


def test_release_0_5_workspace_gives_same_counts(tmp_path):
    workspace = unpack_workspace("workspace-2", tmp_path)
    shutil.unpack_archive(STORED / "workspace-3/changes.tar.xz", tmp_path)
    run_cli("report", cwd=workspace.root)
    assert_contents_unchanged(workspace, "workspace-2")
    expected = pd.read_csv(STORED / "workspace-3/counts.csv")
    counts = pd.read_csv(workspace.counts / "counts.csv")[expected.columns]
    pd.testing.assert_frame_equal(counts, expected, rtol=0.02)


@pytest.mark.parametrize("name", WORKSPACE_NAMES)
def test_upgrade_does_not_retrain(name, tmp_path):
    workspace = unpack_workspace(name, tmp_path)
    weights = (workspace.network / "weights.safetensors").read_bytes()
    if name == "workspace-1":
        workspace.log.unlink()  # Its latest answers would be a reason to train. The others are restored from data/.
        assert "Upgrading" in run_cli("samples", cwd=workspace.root).output
    else:
        stopped = run_dvc(workspace.root, "repro", ok=False)
        assert parse_executed_stages(stopped) == ["check"]
        assert "Upgrading" in stopped.output
        assert "Run `dvc repro` again" in stopped.output
    assert not is_outdated(workspace)

    stages = parse_executed_stages(run_dvc(workspace.root, "repro"))
    assert "train" not in stages
    assert ("fit" in stages) == (name == "workspace-1"), "only a bundle from before release 0.4 is fitted again"
    assert (workspace.network / "weights.safetensors").read_bytes() == weights


def test_upgrade_keeps_edits_and_contents(tmp_path):
    workspace = unpack_workspace("workspace-1", tmp_path)
    flow_path = workspace.root / "flows/watch.py"
    flow_path.write_text(edited_flow := flow_path.read_text() + "# Ours.\n")
    params_lines = workspace.params.read_text().splitlines(keepends=True)
    workspace.params.write_text("".join(line for line in params_lines if "first_layer_share" not in line))
    with (workspace.root / ".gitignore").open("a") as gitignore:
        gitignore.write("/inbox/\n")

    assert "kept as watch.py.edited" in run_cli("samples", cwd=workspace.root).output
    assert flow_path.with_name("watch.py.edited").read_text() == edited_flow
    assert not flow_path.with_name("stage.sh").exists()
    assert_managed_files_current(workspace)
    assert "/inbox/" in (workspace.root / ".gitignore").read_text()
    assert all(comment in workspace.params.read_text() for comment in ("# The harbour's camera.", "# for the outliers"))
    params = read_params(workspace.params)
    assert (params.train.first_layer_share, params.train.learning_rate, params.detector.keep) == (1, 0.005, 0.9)

    assert_contents_unchanged(workspace, "workspace-1")
    watch_sources(workspace, []).raise_for_failures()
    assert_contents_unchanged(workspace, "workspace-1")
    assert "Starting from the champion" in run_cli("learn", cwd=workspace.root).output
    assert len(get_aliases(workspace.root)) == 3


def test_upgrade_recovers_after_kill(tmp_path, monkeypatch):
    workspace = unpack_workspace("workspace-1", tmp_path)
    dvc_yaml = workspace.root / "dvc.yaml"
    dvc_yaml.write_text(edited_text := dvc_yaml.read_text() + "# Ours.\n")
    replace = Path.replace
    write_counter = count()

    def interrupt_every_third_write(path, target):
        if next(write_counter) % 3 == 2:
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", interrupt_every_third_write)
        while is_outdated(workspace):
            with suppress(KeyboardInterrupt):
                upgrade_workspace(workspace)
        patch.setattr(migrations, "_move_samples", lambda connection: sys.exit())
        with pytest.raises(SystemExit), open_history(workspace):
            pass
    assert next(write_counter) > 9
    assert [path.read_text() for path in workspace.root.glob("dvc.yaml.*")] == [edited_text]
    assert_managed_files_current(workspace)
    assert_contents_unchanged(workspace, "workspace-1")


def test_upgrade_refuses_later_format(tmp_path):
    workspace = unpack_workspace("workspace-1", tmp_path)
    workspace.manifest.write_text('{"format": 99, "copies": {}}')
    with pytest.raises(WorkspaceError, match="Upgrade Planktosift"):
        upgrade_workspace(workspace)
