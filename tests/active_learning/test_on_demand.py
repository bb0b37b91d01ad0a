"""The command `ask`."""

import shutil
from dataclasses import replace

import pandas as pd
import pytest
from helpers import read_csv, run_cli

from planktosift.abundance import series
from planktosift.active_learning import on_demand, request_labels
from planktosift.config.params_file import set_params
from planktosift.errors import ConfigurationError
from planktosift.inference.classifier import Classifier
from planktosift.monitoring import watcher
from planktosift.review.queue import open_queue
from planktosift.workspace.layout import Workspace

OUTPUT_COLUMNS = "id source sample verdict label confidence anomaly_score model_version reason answer"


@pytest.fixture
def workspace(workspace):
    return Workspace(workspace)


def request_table(workspace, source, budget):
    """Run `ask` on `source`, and return the table of enqueued images."""
    output_path = workspace.root / "asked.csv"
    request_labels(workspace, [str(source)], budget, str(output_path))
    return read_csv(output_path)


def test_ask_prefers_anomalies_and_never_repeats(workspace, stream, labelled, tmp_path):
    result = run_cli("ask", stream, "--budget", 30, "--out", "q.parquet", cwd=workspace.root)
    assert "Queued 30 of 160" in result.stdout
    first = pd.read_parquet(workspace.root / "q.parquet")
    assert list(first.columns) == OUTPUT_COLUMNS.split()
    assert first.id.str.contains("horns|flakes").mean() > 0.7

    second = request_table(workspace, shutil.copytree(stream, tmp_path / "renamed"), 500)
    assert len(second) == 130
    assert not set(first.id) & set(second.id)
    assert request_table(workspace, stream, 500).empty
    assert set(request_table(workspace, labelled, 500).id.str.split("/").str[0]) == {"debris", "newcomer"}


def test_ask_reports_unscored_backlog(workspace, stream, classifier, monkeypatch):
    set_params(workspace.params, ["watch.sources=[inbox]", "watch.settle_seconds=0"])
    shutil.copytree(stream / "007", workspace.root / "inbox/may")
    watcher.watch_sources(workspace, []).raise_for_failures()
    shutil.copytree(stream / "NA", workspace.root / "inbox/june")
    new_champion = Classifier(replace(classifier.bundle, digest="2"), "2")
    monkeypatch.setattr(watcher, "load_classifier", lambda *_: new_champion)
    monkeypatch.setattr(series, "find_bundle", lambda *_: (new_champion.bundle, "2"))
    monkeypatch.setattr(on_demand, "BACKLOG_SECONDS", 0)

    summary = request_labels(workspace, [], 100, str(workspace.root / "asked.csv"))
    assert "has yet to score 30 older files" in summary
    assert set(read_csv(workspace.root / "asked.csv")["sample"]) == {"june"}


def test_total_budget_and_ranges_persist(workspace, stream, classifier):
    set_params(workspace.params, ["ask.rule=diversity", "ask.diversity=0.1", "ask.total_budget=15"])
    assert len(request_table(workspace, stream, 10)) == 10

    ranges_key = f"ranges {classifier.bundle.digest}"
    with open_queue(workspace) as queue:
        assert queue.get_state(ranges_key, None)
        queue.set_state(ranges_key, [[0, 0], [9, 1e9]])
    assert request_table(workspace, stream, 10).empty

    set_params(workspace.params, ["ask.rule=random"])
    assert len(request_table(workspace, stream, 10)) == 5
    with pytest.raises(ConfigurationError, match=r"All 15 of ask\.total_budget"):
        request_table(workspace, stream, 10)
