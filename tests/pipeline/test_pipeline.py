"""`dvc repro` and `planktosift run`, on real DVC, MLflow and Prefect."""

import html
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import mlflow
import pandas as pd
import pytest
from helpers import (
    QUICK_TRAINING_PARAMS,
    draw_classes,
    find_free_port,
    get_aliases,
    parse_executed_stages,
    read_csv,
    run_cli,
    run_dvc,
    run_git,
    wait_until,
)
from systems import NEW_PROCESS_GROUP, terminate_group

from planktosift.config.params_file import set_params
from planktosift.pipeline.stages import STAGES
from planktosift.registry.tracking import get_local_uri
from planktosift.registry.versions import Registry
from planktosift.workspace.layout import Workspace


def read_mtimes(root):
    return {path: path.stat().st_mtime_ns for path in root.rglob("*") if path.is_file()}


def test_dvc_shows_metrics(trained):
    output = json.loads(run_dvc(trained, "metrics", "show", "--json").stdout)
    metrics = output[""]["data"]["reports/metrics.json"]["data"]
    assert metrics["accuracy"] > 80
    assert metrics["particle"]["images"] == 25 + 7
    assert metrics["particle"]["as_junk"] > 0
    assert metrics["novel"].keys() >= {"auroc", "aupr", "dtacc", "caught_at_95_kept", "kept_at_95_caught"}


def test_dvc_shows_plots(trained):
    assert "WARNING" not in run_dvc(trained, "plots", "show").output
    plots = (trained / "dvc_plots/index.html").read_text("utf-8")
    assert "cross_entropy" in plots
    assert "confusion.svg" in plots


def test_report_escapes_names_and_lists_unevaluated_classes(trained):
    page = (trained / "reports/report.html").read_text("utf-8")
    assert "egg&lt;other" in page
    assert "egg<other" not in page
    assert "too few images or groups were left to test on: Écaille $x^$." in html.unescape(page)
    classes = read_csv(trained / "reports/classes.csv").set_index("class")
    assert classes.loc[["007", "NA", "'=cmd", "Écaille $x^$"], "evaluated"].tolist() == [9, 9, 9, 0]
    assert classes.kind[["bubbles", "debris", "newcomer"]].tolist() == ["junk", "particle", "novel"]


def test_mlflow_logs_run_without_pickle(trained):
    client = mlflow.MlflowClient(*[get_local_uri(Workspace(trained))] * 2)
    run = client.get_run(client.get_model_version_by_alias("planktosift", "champion").run_id)
    assert run.data.params["image.size"] == "32"
    assert run.data.metrics["accuracy"] == json.loads((trained / "reports/metrics.json").read_text())["accuracy"]
    assert sorted(metric.step for metric in client.get_metric_history(run.info.run_id, "train.outlier")) == list(
        range(1, 11)
    )
    assert run.data.tags["mlflow.source.git.commit"] == run_git("rev-parse", "HEAD", cwd=trained).stdout.strip()
    assert len(run.data.tags["data_hash"]) == 64
    assert len(client.list_artifacts(run.info.run_id, "reports/figures")) == 4
    assert not {path.suffix for path in (trained / "mlruns").rglob("*")} & {".pkl", ".pickle", ".pt", ".pth"}


def test_copy_reruns_only_changed_stages(workspace, trained):
    original_mtimes = read_mtimes(trained)
    params = workspace / "params.yaml"
    params.write_bytes(params.read_text().replace("train:", "Train:").replace("\n", "\r\n").encode("utf-8-sig"))
    result = run_dvc(workspace, "repro")
    assert parse_executed_stages(result) == ["check", "register"]
    assert "already version 1 (champion)" in result.output

    set_params(workspace / "params.yaml", ["detector.name=mahalanobis", "promotion.automatic=false"])
    assert parse_executed_stages(run_dvc(workspace, "repro")) == ["check", "fit", "evaluate", "register"]
    assert get_aliases(workspace) == {"1": ["champion"], "2": ["challenger"]}
    assert "mahalanobis" in run_cli("models", cwd=workspace).stdout.splitlines()[2]

    Registry(Workspace(workspace)).client.set_registered_model_alias("planktosift", "champion", "2")
    run_cli("classify", "reports/outliers.png", "--out", "out.csv", cwd=workspace)
    assert read_csv(workspace / "out.csv").model_version.tolist() == ["2"]

    set_params(workspace / "params.yaml", ["detector.name=pattern"])
    assert "already version 1." in run_dvc(workspace, "repro").output
    assert get_aliases(workspace) == {"1": [], "2": ["challenger", "champion"]}
    assert read_mtimes(trained) == original_mtimes


def test_killed_training_resumes_reproducibly(tmp_path, labelled, trained):
    root = tmp_path / "again"
    run_cli("init", root, "--data", labelled)
    shutil.copy(trained / "params.yaml", root)
    run_dvc(root, "repro", "generate")
    script = (
        "import sys; from unittest.mock import patch;"
        "patch('planktosift.training.trainer.CHECKPOINT_INTERVAL_SECONDS', 0).start();"
        "sys.argv[1:] = ['stage', 'train']; import planktosift.__main__"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=root, **NEW_PROCESS_GROUP) as process:
        wait_until(lambda: list(root.glob(".planktosift/checkpoints/[!.]*.pt")))
        terminate_group(process, kill=True)
    assert "Resuming at step" in run_dvc(root, "repro", "evaluate").output
    for name in (
        "data/split/roles.parquet",
        "data/auxiliary/images.npy",
        "models/bundle/bundle.json",
        "reports/metrics.json",
    ):
        assert (root / name).read_bytes() == (trained / name).read_bytes(), name


def test_new_images_keep_existing_splits(tmp_path):
    classes = {"a": ("star", 30), "b": ("coil", 30)}
    run_cli("init", tmp_path / "w", "--data", draw_classes(tmp_path / "images", classes))

    def run_split():
        run_dvc(tmp_path / "w", "repro", "split")
        return pd.read_parquet(tmp_path / "w/data/split/roles.parquet").set_index("id").role

    before = run_split()
    draw_classes(tmp_path / "images", classes, seed=1)
    set_params(tmp_path / "w/params.yaml", ["image.size=48"])
    after = run_split()
    assert after[before.index].equals(before)
    assert after.value_counts().to_dict() == {"train": 90, "test": 18, "calibration": 12}


def test_run_creates_task_for_each_stage(workspace):
    run_cli("run", "--set", "detector.name=energy", "--set", "promotion.automatic=false", cwd=workspace)
    assert get_aliases(workspace) == {"1": ["champion"], "2": ["challenger"]}
    with closing(sqlite3.connect(workspace / ".planktosift/prefect/prefect.db")) as connection:
        assert connection.execute("SELECT state_type FROM flow_run").fetchall() == [("COMPLETED",)]
        assert {name for (name,) in connection.execute("SELECT name FROM task_run")} == set(STAGES)
    result = run_cli("run", "--set", "data.source=nowhere", cwd=workspace, ok=False)
    assert "Error: Stage check failed." in result.output
    assert "Correct data.source" in result.output


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("balance:", "balanse:", "Did you mean 'train.balance'?"), ("source: ", "source: /gone", "Correct data.source")],
)
def test_invalid_param_stops_first_stage(workspace, old, new, message):
    params = workspace / "params.yaml"
    params.write_text(params.read_text().replace(old, new))
    assert message in run_dvc(workspace, "repro", ok=False).output
    assert (workspace / "models/bundle/bundle.json").exists()


def test_unreachable_hub_names_remedy(workspace, tmp_path):
    set_params(
        workspace / "params.yaml",
        [*QUICK_TRAINING_PARAMS, "network.backbone=resnet18.a1_in1k", "network.weights=pretrained"],
    )
    offline_variables = {"HF_ENDPOINT": f"http://127.0.0.1:{find_free_port()}", "HF_HUB_CACHE": str(tmp_path / "hub")}
    result = run_cli("stage", "train", cwd=workspace, env=os.environ | offline_variables, ok=False)
    assert "from the model hub" in result.output
    assert "set network.weights" in result.output
    assert len(result.output.splitlines()) == 1
