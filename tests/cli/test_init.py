"""`planktosift init`, and commands in a workspace that is missing or has no model."""

import pytest
from helpers import draw_classes, run_cli, run_dvc, run_git

from planktosift.config.params_file import read_params


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--data", "nowhere"], "nowhere: no such file or folder"),
        (["--data", "one"], "only one class to train on ('a')"),
        (["--data", "one/a"], "no labelled image"),
        (["--data", "two", "--junk", "Bubble"], "Did you mean 'bubbles'?"),
        (["--data", "two", "--split", "gone.csv"], "gone.csv: no such file"),
        (["--data", "two", "--preset", "papr"], "Did you mean 'paper'?"),
        (["--data", "."], "its reports would be read as images"),
    ],
)
def test_invalid_argument_creates_nothing(tmp_path, arguments, message):
    draw_classes(tmp_path / "one", {"a": ("star", 2)})
    draw_classes(tmp_path / "two", {"a": ("star", 2), "bubbles": ("bubble", 2)})
    result = run_cli("init", "w", *arguments, cwd=tmp_path, ok=False)
    assert message in result.stderr
    assert len(result.output.splitlines()) == 1
    assert not (tmp_path / "w").exists()


def test_init_never_overwrites(tmp_path):
    run_cli("init", tmp_path, "--data", "demo", "--preset", "paper")
    assert "already has" in run_cli("init", tmp_path, "--data", "demo", ok=False).stderr
    assert read_params(tmp_path / "params.yaml").network.backbone == "wrn_40_2"


def test_init_joins_enclosing_repository(tmp_path):
    run_git("init", tmp_path)
    run_cli("init", tmp_path / "w", "--data", "demo")
    assert not (tmp_path / "w/.git").exists()
    assert "Running stage 'check'" in run_dvc(tmp_path / "w", "repro", "check").output


def test_missing_workspace_suggests_init(tmp_path):
    assert "planktosift init" in run_cli("models", cwd=tmp_path, ok=False).stderr


def test_missing_model_suggests_training(tmp_path):
    run_cli("init", tmp_path, "--data", "demo")
    assert "dvc repro" in run_cli("classify", ".", "--out", "p.csv", cwd=tmp_path, ok=False).stderr


def test_demo_workspace_is_not_data_source(tmp_path):
    for name in ("demo", "other"):
        run_cli("init", name, "--data", "demo", cwd=tmp_path)
    assert read_params(tmp_path / "other/params.yaml").data.source == "demo"
