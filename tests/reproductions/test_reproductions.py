"""`planktosift reproduce`."""

import mlflow
import pandas as pd
from helpers import run_cli

from planktosift.config.params_file import set_params
from planktosift.registry.tracking import get_local_uri
from planktosift.training.losses import LOSSES
from planktosift.workspace.layout import Workspace


def list_runs(root, experiment_name):
    client = mlflow.MlflowClient(get_local_uri(Workspace(root)))
    return client.search_runs([client.get_experiment_by_name(experiment_name).experiment_id])


def test_reproduce_u3dal(workspace):
    set_params(workspace / "params.yaml", ["network.dense=[24, 10]", "train.min_steps=10"])
    output = run_cli("reproduce", "u3dal", "--initial", 40, "--buffer", 30, "--budget", 30, cwd=workspace).stdout
    for table_number in range(1, 6):
        assert f"Table {table_number}." in output
    assert "false alarms" in output

    output_directory = workspace / "reports/reproductions/u3dal"
    rounds = pd.read_csv(output_directory / "rounds.csv")
    assert rounds[rounds.rule == "random"].labels.tolist() == [40, 70]
    assert rounds[rounds["round"] == 0].accuracy.nunique() == 1
    assert (rounds["u0.7_d0.5.found"] >= rounds["u0.5_d0.7.found"]).all()
    assert "<svg" in (output_directory / "curves.svg").read_text("utf-8")

    runs = list_runs(workspace, "u3dal")
    assert len(runs) == len(rounds)
    assert runs[0].data.params.keys() == {
        *("rule", "budget", "buffer", "uncertainty", "diversity", "good_enough", "detector"),
        *("round", "initial", "frozen"),
    }


def test_reproduce_pu_caches_cells(workspace):
    overrides = ["train.min_steps=8", "outliers.count=20", "split.novel=[]", "split.auxiliary=newcomer"]
    set_params(workspace / "params.yaml", overrides)
    output = run_cli("reproduce", "pu", cwd=workspace).stdout
    for table_number in range(2, 7):
        assert f"Table {table_number}." in output
    assert output.count("(96.3)") == 4
    assert "(78.6)" in output
    assert "| - (" not in output

    output = run_cli("reproduce", "table5", "--seeds", 2, cwd=workspace).stdout
    assert output.count("±") == 12
    runs = list_runs(workspace, "pu")
    assert len(runs) == 12 + 2
    assert {run.data.params["train.loss"] for run in runs} == set(LOSSES)
