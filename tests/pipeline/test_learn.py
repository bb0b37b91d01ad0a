"""Training rounds."""

import json
import re
import shutil
from urllib.parse import unquote

import numpy as np
import pandas as pd
from helpers import draw_classes, get_aliases, parse_executed_stages, read_csv, run_cli, run_dvc

import planktosift
from planktosift.config.params_file import set_params
from planktosift.imaging.digests import truncate_digests

HORNS = "<b>horns</b> &"


def test_round_learns_new_classes_from_deleted_images(workspace, stream, tmp_path):
    assert "No new labels" in run_cli("learn", cwd=workspace).stdout
    run_cli("ask", shutil.copytree(stream, tmp_path / "deleted"), "--budget", 160, "--out", "q.csv", cwd=workspace)
    shutil.rmtree(tmp_path / "deleted")
    table = read_csv(workspace / "q.csv")
    table.assign(answer=table.id.str.split("/").str[0].map(unquote)).to_csv(workspace / "q.csv", index=False)
    assert HORNS in run_cli("label", "q.csv", "--junk", "flakes", cwd=workspace).stdout
    # A backup does not mark the new labels as learned.
    run_dvc(workspace, "repro", "answers")
    run_dvc(workspace, "repro", "--single-item", "register")
    assert "160 new labels. A scheduled round waits" in run_cli("learn", "--when-full", cwd=workspace).stdout
    original_roles = pd.read_parquet(workspace / "data/split/roles.parquet")

    # At 0.95 the threshold would be the highest of 24 calibration scores, and the gate's result would be random.
    set_params(workspace / "params.yaml", ["train.round_share=0.5", "detector.keep=0.9"])
    result = run_cli("learn", cwd=workspace)
    assert "ingest" not in parse_executed_stages(result)
    assert "never train it" in result.output
    assert "for 100 steps" in result.output
    assert "also knows" in result.output
    assert get_aliases(workspace) == {"1": [], "2": ["champion"]}
    model = planktosift.load("champion", workspace)
    assert model.bundle.junk == ["bubbles", "flakes"]
    assert model.bundle.lineage["started_from"] == planktosift.load(1, workspace).bundle.digest
    predictions = model.classify(draw_classes(tmp_path / "fresh", {"x": ("three_horns", 40)}, seed=9))
    assert (predictions.label == HORNS).mean() >= 0.8

    roles = pd.read_parquet(workspace / "data/split/roles.parquet")
    assert roles.role[: len(original_roles)].equals(original_roles.role)
    answers = roles[len(original_roles) :]
    assert set(answers.role[answers.label == HORNS]) >= {"train", "calibration", "test"}
    assert set(answers.role[answers.label == "007"]) <= {"train", "audit"}
    audit_digests = answers.digest[answers.role == "audit"]
    reference = model.bundle.reference
    assert len(audit_digests)
    assert not np.isin(
        truncate_digests(audit_digests), [*reference.trained_digests, *reference.calibration_digests]
    ).any()
    assert f"{(answers.role == 'train').sum()} training images are new" in result.output
    assert re.search(f"answers counted right: .* of {answers.role.isin(['audit', 'test']).sum()},", result.output)
    listing = run_cli("models", cwd=workspace).stdout
    assert " A " in listing
    assert " B " in listing
    assert "cannot be compared" in listing
    assert parse_executed_stages(run_dvc(workspace, "repro")) == ["check", "register"]
    assert "No new labels" in run_cli("learn", cwd=workspace).stdout
    assert json.loads((workspace / "models/champion/bundle.json").read_text("utf-8"))["classes"] == model.bundle.classes


def test_full_training_applies_rename(workspace):
    (workspace / "taxa.csv").write_text("label,same_as\nNA,Chaetoceros\n")
    assert parse_executed_stages(run_dvc(workspace, "repro", "train")) == ["check"]
    result = run_cli("learn", "--full", cwd=workspace)
    assert "for 200 steps" in result.output
    assert "no longer knows" not in result.output
    assert "also knows" not in result.output
    assert "Chaetoceros" in planktosift.load(2, workspace).bundle.classes
