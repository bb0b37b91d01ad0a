"""Workspaces that start without labels: from a stream alone, or from an adopted model."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK_TRAINING_PARAMS, draw_classes, get_aliases, read_csv, run_cli

import planktosift
from planktosift.acquisition.cold_start import compute_appearance_embeddings, select_diverse_rows
from planktosift.active_learning import request_labels, run_cold_start
from planktosift.config.params_file import read_params, set_params
from planktosift.errors import InputError, ModelError, UsageError, WorkspaceError
from planktosift.labels.editor import edit_taxa
from planktosift.model.bundle import read_bundle
from planktosift.monitoring.watcher import watch_sources
from planktosift.pipeline import rounds
from planktosift.pipeline.initialization import initialize_workspace
from planktosift.pipeline.stages import STAGES, run_stage
from planktosift.registry.gate import STREAM_ACCURACY, apply_gate
from planktosift.reporting.counts.report import write_report
from planktosift.review.batches import select_next_batch
from planktosift.review.known_classes import load_known_classes
from planktosift.review.label_import import import_labels
from planktosift.review.queue import open_queue
from planktosift.training_data.artifacts import PackedDataset

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "stored/format-1"
SHAPES = {"discs": ("ribbed_disc", 50), "horns": ("three_horns", 50), "stars": ("star", 8), "bubbles": ("bubble", 90)}


@pytest.fixture(scope="module")
def inbox(tmp_path_factory):
    """Two samples, whose file names contain the true labels."""
    root = tmp_path_factory.mktemp("day one")
    for index, file in enumerate(sorted(draw_classes(root / "drawn", SHAPES, seed=7).glob("*/*"))):
        (sample := root / "inbox" / ("may", "june")[index % 2]).mkdir(parents=True, exist_ok=True)
        file.rename(sample / f"{file.parent.name}-{index}.png")
    return root / "inbox"


def create_workspace(directory, streams=(), model=None, junk=(), source=None, split=None):
    workspace = initialize_workspace(
        directory,
        source=source,
        streams=list(map(str, streams)),
        model=model,
        junk=junk,
        split=split,
        samples=None,
        preset="default",
        class_level="auto",
    )
    set_params(workspace.params, [*QUICK_TRAINING_PARAMS, "watch.settle_seconds=0"])
    return workspace


def parse_true_labels(ids):
    return ids.str.extract(r"/(\w+)-")[0]


def import_true_labels(workspace, ids, inbox=None):
    pd.DataFrame({"id": ids, "label": parse_true_labels(ids)}).to_csv(workspace.root / "answers.csv", index=False)
    import_labels(workspace, str(workspace.root / "answers.csv"), [str(inbox)] if inbox else [], [], "the test")


def run_stages(workspace):
    for name in STAGES:
        run_stage(name, workspace)


def test_diverse_selection_covers_rare_and_unseen_clusters():
    rng = np.random.default_rng(0)
    cluster_ids = np.repeat(range(4), [900, 80, 12, 12])
    embeddings = compute_appearance_embeddings(
        rng.normal(size=(4, 40))[cluster_ids] + 0.2 * rng.normal(size=(len(cluster_ids), 40)), np.ones(len(cluster_ids))
    )
    assert set(cluster_ids[select_diverse_rows(embeddings, cluster_ids < 0, 10)]) == {0, 1, 2, 3}
    assert sorted(select_diverse_rows(embeddings, cluster_ids < 3, 100)) == np.flatnonzero(cluster_ids == 3).tolist()


def test_stream_alone_produces_champion_and_counts(tmp_path, inbox):
    workspace = create_workspace(tmp_path / "workspace", [inbox], junk=["bubbles"])
    assert "planktosift ask" in rounds.run_round(workspace, False, print)
    with pytest.raises(ModelError, match=r"no model yet.*planktosift ask"):
        planktosift.load("champion", workspace.root)
    with pytest.raises(WorkspaceError, match=r"2 classes \(there are 0\).*planktosift ask"):
        run_stages(workspace)

    set_params(workspace.params, ["ask.weekly_budget=40"])
    assert "40 images are waiting" in run_cold_start(workspace)
    assert "40 images are waiting" in run_cold_start(workspace)
    assert "Queued 100 of 198" in request_labels(workspace, [], 100, None, None)
    with open_queue(workspace) as queue:
        queued_ids = pd.Series([row["id"] for row in queue.connection.execute("SELECT id FROM items")])
        classes = load_known_classes(workspace, queue, None)
        assert classes.is_junk_by_class == {"bubbles": True}, "a sample's directory is not a class"
        assert len({item["cluster"] for item in select_next_batch(queue, classes, "quick", [], {}).items}) == 1
    assert queued_ids.nunique() == 140
    assert set(parse_true_labels(queued_ids)) == set(SHAPES)

    import_true_labels(workspace, queued_ids)
    assert "Version 1 is now the champion" in run_cli("learn", cwd=workspace.root).output
    bundle = read_bundle(workspace.champion)
    table = PackedDataset(workspace).table
    assert bundle.is_junk_by_class == {name: name == "bubbles" for name in sorted(SHAPES)}
    assert {"test", "calibration"} <= set(table.role[table.label != "bubbles"])
    assert len(bundle.reference.trained_digests) == (table.role == "train").sum()

    assert run_cold_start(workspace) is None
    watch_sources(workspace, []).raise_for_failures()
    counts = (
        read_csv(write_report(workspace, "champion", None).directory / "counts.csv").groupby("label").adjusted.sum()
    )
    assert abs(counts["discs"] - 50) < 8
    assert abs(counts["horns"] - 50) < 8

    (planktosift.load("champion", workspace.root).bundle.directory / "network.onnx").write_bytes(b"")
    with pytest.raises(ModelError, match=r"network\.onnx"):
        run_cold_start(workspace)


def test_adopted_model_counts_and_learns_new_class(tmp_path, inbox, trained, labelled):
    bundle_copy = shutil.copytree(trained / "models/champion", tmp_path / "from a colleague")
    workspace = create_workspace(tmp_path / "workspace", [inbox], bundle_copy)
    shutil.rmtree(bundle_copy)
    assert get_aliases(workspace.root) == {"1": ["champion"]}
    assert (workspace.root / "adopted.dvc").exists()
    # As `dvc repro` does for a backup.
    run_stages(workspace)
    assert "already version 1" in workspace.outcome.read_text()
    assert "Queued 20 of 198" in request_labels(workspace, [], 20, None, None)
    assert write_report(workspace, "champion", None).samples.objects.sum() == 198
    # The bundle contains the library outputs that the counts need.
    assert abs(read_csv(workspace.counts / "counts.csv").query("label == '007'").adjusted.sum() - 50) < 10
    before = planktosift.load("champion", workspace.root).classify(labelled)

    ids = pd.Series(sorted(file.relative_to(inbox).as_posix() for file in inbox.glob("*/*")))
    with edit_taxa(workspace, read_bundle(workspace.champion).is_junk_by_class) as editor:
        editor.rename_class("007", "discs")
    import_true_labels(workspace, ids[parse_true_labels(ids) == "discs"][:3], inbox)
    run_stages(workspace)
    assert get_aliases(workspace.root) == {"1": ["champion"]}
    assert "No new labels" in rounds.run_round(workspace, False, print)

    import_true_labels(workspace, ids[ids.str.startswith("may")], inbox)
    run_stages(workspace)
    assert get_aliases(workspace.root) == {"1": [], "2": ["champion"]}, workspace.outcome.read_text()
    model = planktosift.load("champion", workspace.root)
    assert model.bundle.classes[-2:] == ["horns", "stars"]
    june_predictions = model.classify(inbox / "june")
    assert ((june_predictions.label == "horns") & (june_predictions.verdict == "taxon"))[
        june_predictions.id.str.startswith("horns")
    ].mean() > 0.6
    after = model.classify(labelled)
    is_absent = before.label.isin(["NA", "=cmd", "egg<other"])
    is_unchanged = after.label == before.label
    assert is_unchanged[is_absent & (before.verdict == "taxon")].mean() > 0.95
    np.testing.assert_allclose(after.anomaly_score[is_unchanged], before.anomaly_score[is_unchanged], atol=1e-4)

    # An adapted model can itself be adopted and adapted.
    third_workspace = create_workspace(tmp_path / "third", [], workspace.champion)
    pd.DataFrame({"id": [f"newcomer/0-{index}.png" for index in range(20)], "label": "coils"}).to_csv(
        answers := tmp_path / "a.csv"
    )
    import_labels(third_workspace, str(answers), [str(labelled)], [], "the test")
    for name in STAGES[:-1]:
        run_stage(name, third_workspace)
    third_model = planktosift.load(third_workspace.bundle)
    assert third_model.bundle.classes[-3:] == ["horns", "stars", "coils"]
    assert (third_model.classify(inbox / "june").label == june_predictions.label).mean() > 0.9
    assert (third_model.classify(labelled / "newcomer").label == "coils").mean() > 0.6


def test_gate_compares_adapted_model_on_stream(tmp_path, inbox, trained, monkeypatch):
    known_stream = draw_classes(tmp_path / "known", {"may": ("ribbed_disc", 30), "june": ("swimmer", 30)}, seed=3)
    with monkeypatch.context() as scoring_only:
        scoring_only.setitem(sys.modules, "dvc", None)
        workspace = create_workspace(tmp_path / "workspace", [inbox, known_stream], trained)
    assert not workspace.database.exists()
    assert watch_sources(workspace, []).raise_for_failures().verdict_counts.total() == 258

    import_true_labels(workspace, pd.Series([f"may/{file.name}" for file in inbox.glob("may/horns*")]), inbox)
    run_stages(workspace)
    assert get_aliases(workspace.root) == {"1": [], "2": ["champion"]}
    assert STREAM_ACCURACY in workspace.outcome.read_text()
    adopted, adapted = (planktosift.load(version, workspace.root).bundle for version in (1, 2))
    degraded = replace(adapted, digest="degraded", threshold=float(adopted.reference.calibration_score.min()))
    assert (
        f"worse in {STREAM_ACCURACY}" in apply_gate(workspace, read_params(workspace.params), adopted, degraded).reason
    )


def test_format_1_bundle_is_adapted(tmp_path, inbox):
    workspace = create_workspace(tmp_path / "workspace", [inbox], FORMAT_1_DIRECTORY / "bundle/bundle.json")
    import_true_labels(workspace, pd.Series([f"may/{file.name}" for file in inbox.glob("may/horns*")]), inbox)
    for name in STAGES[:-1]:
        run_stage(name, workspace)
    model = planktosift.load(workspace.bundle)
    expected = pd.read_csv(FORMAT_1_DIRECTORY / "predictions.csv", dtype={"label": str})
    actual = model.classify(FORMAT_1_DIRECTORY / "images")
    is_unchanged = actual.label == expected.label
    assert model.bundle.classes[-1] == "horns"
    assert is_unchanged.mean() > 0.7
    np.testing.assert_allclose(actual.anomaly_score[is_unchanged], expected.anomaly_score[is_unchanged], atol=1e-3)


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({}, UsageError, "Say what to start from"),
        ({"streams": ["nowhere"]}, InputError, "nowhere: no such file"),
        ({"streams": ["file.zip"]}, UsageError, "takes a directory"),
        ({"streams": ["."]}, UsageError, "is inside"),
        ({"streams": ["empty"], "split": "file.zip"}, UsageError, "need --data"),
        ({"model": Path("nowhere")}, UsageError, "no such directory"),
        ({"model": Path("file.zip")}, UsageError, "unpack it"),
        ({"model": Path("empty")}, ModelError, "bundle"),
        ({"model": Path("damaged")}, ModelError, "network.onnx: not the file .*expected checksum"),
    ],
)
def test_invalid_option_creates_nothing(tmp_path, monkeypatch, options, error_type, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "file.zip").touch()
    (shutil.copytree(FORMAT_1_DIRECTORY / "bundle", tmp_path / "damaged") / "network.onnx").write_bytes(b"half")
    with pytest.raises(error_type, match=message):
        create_workspace(Path("workspace"), **options)
    assert not (tmp_path / "workspace").exists()


def test_streams_may_be_empty_or_combined_with_library(tmp_path, inbox):
    (empty_directory := tmp_path / "empty").mkdir()
    workspace = create_workspace(tmp_path / "both", [empty_directory, inbox, empty_directory], source="demo")
    assert read_params(workspace.params).watch.sources == [
        empty_directory.resolve().as_posix(),
        inbox.resolve().as_posix(),
    ]
    assert run_cold_start(workspace) is None
    workspace = create_workspace(tmp_path / "bare", [empty_directory])
    assert "planktosift ask" in run_cold_start(workspace)
    with pytest.raises(InputError, match="no readable image"):
        request_labels(workspace, [], 10, None, None)
