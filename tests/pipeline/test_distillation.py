"""Training with a stream and teachers. The stages run in this process, on a small pretrained network."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import CLASSES, draw_classes

import planktosift
from planktosift.config.params import Params
from planktosift.config.params_file import set_params
from planktosift.pipeline import teacher_features
from planktosift.pipeline.run_options import RunOptions, publish_run_options
from planktosift.pipeline.stages import run_stage
from planktosift.terminal import redirect_log
from planktosift.training_data.artifacts import StreamDataset
from planktosift.workspace.layout import Workspace

SMALL_BACKBONE = Params().network.backbone
BLOOM_SHAPE = CLASSES["007"][0]
SHAPE_BY_SAMPLE = {
    "bloom": BLOOM_SHAPE,
    "other": CLASSES["NA"][0],
    "bubbles": CLASSES["bubbles"][0],
    "horns": "three_horns",
}


def run_training(workspace, *stages):
    messages = []
    with redirect_log(messages.append):
        for name in (*stages, "train", "embed", "fit"):
            for directory in {
                "train": [workspace.network],
                "embed": [workspace.features.parent],
                "fit": [workspace.bundle],
            }.get(name, []):
                shutil.rmtree(directory)  # As DVC does.
            run_stage(name, workspace)
    return " ".join(messages)


@pytest.fixture(scope="module")
def distilled(trained, tmp_path_factory):
    workspace = Workspace(shutil.copytree(trained, tmp_path_factory.mktemp("distilled") / "workspace", symlinks=True))
    counts = {"bloom": 500, "other": 40, "bubbles": 100, "horns": 150}
    draw_classes(
        workspace.root / "inbox", {name: (SHAPE_BY_SAMPLE[name], count) for name, count in counts.items()}, seed=7
    )
    network_params = (
        f"network.backbone={SMALL_BACKBONE}",
        "network.weights=pretrained",
        f"teacher.frozen={SMALL_BACKBONE}",
    )
    set_params(workspace.params, [*network_params, "image.size=64", "train.min_steps=120", "watch.sources=inbox"])
    run_training(workspace, "ingest", "answers", "split", "stream", "generate")
    return workspace


def test_pseudo_labels_separate_novel_known_and_junk(distilled):
    targets = pd.read_parquet(distilled.stream_targets).join(StreamDataset(distilled).table["sample"], on="row")
    unknown_counts, known_counts = (
        targets["sample"][targets.is_unknown == flag].value_counts() for flag in (True, False)
    )
    assert unknown_counts["horns"] > 100
    assert unknown_counts.get("bloom", 0) < 10
    assert known_counts["bloom"] > 100
    assert known_counts.get("bubbles", 0) < 5


def test_model_rejects_novel_taxon_and_keeps_bloom(distilled, tmp_path):
    new_images = draw_classes(tmp_path, {name: (shape, 60) for name, shape in SHAPE_BY_SAMPLE.items()}, seed=8)
    predictions = planktosift.load(distilled.bundle).classify(new_images)
    fractions = pd.crosstab(predictions.id.str.partition("/")[0], predictions.verdict, normalize="index")
    assert fractions.unknown["horns"] > 0.9
    assert fractions.taxon["bloom"] > 0.85


def test_round_reuses_teacher_features(distilled, tmp_path, monkeypatch):
    workspace = Workspace(shutil.copytree(distilled.root, tmp_path / "workspace", symlinks=True))
    monkeypatch.delattr(teacher_features, "build_frozen_teacher")
    with publish_run_options(workspace, RunOptions(start_bundle=distilled.bundle)):
        assert "Starting from the champion" in run_training(workspace)
    predictions = planktosift.load(workspace.bundle).classify(workspace.root / "inbox/horns")
    assert (predictions.verdict == "unknown").mean() > 0.9


def test_tuned_teacher_is_not_in_bundle(distilled, tmp_path):
    workspace = Workspace(shutil.copytree(distilled.root, tmp_path / "workspace", symlinks=True))
    teacher_params = "teacher.tuned=resnet18.a1_in1k", "teacher.size=48", "teacher.epochs=4"
    set_params(workspace.params, [*teacher_params, "train.unlabelled=0", "train.min_steps=80"])
    assert "Training the teacher" in run_training(workspace, "stream")
    sizes = [(target.bundle / "network.onnx").stat().st_size for target in (workspace, distilled)]
    assert np.isclose(*sizes, rtol=0.01)
    assert not workspace.stream_targets.exists()
    predictions = planktosift.load(workspace.bundle).classify(workspace.root / "inbox/other")
    assert (predictions.label == "NA").mean() > 0.9
