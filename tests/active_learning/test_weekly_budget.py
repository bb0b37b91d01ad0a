"""Selection from the objects that `watch` has recorded."""

import json
import shutil

import pytest
from helpers import read_csv, write_files

from planktosift.active_learning import request_labels, watch_and_enqueue, weekly_budget
from planktosift.active_learning.weekly_budget import DAY_SECONDS
from planktosift.config.params_file import set_params
from planktosift.history.database import open_history
from planktosift.history.estimates import read_model_fit
from planktosift.monitoring.watcher import watch_sources
from planktosift.reporting.counts.report import write_report
from planktosift.review.label_import import import_labels
from planktosift.review.queue import open_queue
from planktosift.workspace.layout import Workspace


@pytest.fixture
def workspace(workspace):
    (workspace / "inbox").mkdir()
    set_params(workspace / "params.yaml", ["watch.sources=inbox", "watch.settle_seconds=0", "ask.weekly_budget=70"])
    return Workspace(workspace)


def copy_to_inbox(workspace, stream, *names):
    for name in names:
        shutil.copytree(stream / name, workspace.root / "inbox" / name)


def run_watch(workspace, elapsed_days=0):
    """Run `watch` after backdating the allowance by `elapsed_days`, and return the new queue items."""
    with open_queue(workspace) as queue:
        if elapsed_days:
            balance, balance_time = queue.get_state("allowance", None)
            queue.set_state("allowance", [balance, balance_time - elapsed_days * DAY_SECONDS])
            queue.set_state("offered", balance_time - elapsed_days * DAY_SECONDS)
        previous_count = queue.count_enqueued()
        watch_and_enqueue(workspace, [])
        return queue.connection.execute("SELECT id, reason FROM items WHERE number > ?", [previous_count]).fetchall()


def compute_count_error(workspace):
    """Write the report, and return the total absolute error. Each sample holds 30 objects of the class of its name."""
    write_report(workspace, "champion", None)
    counts = read_csv(workspace.counts / "counts.csv").query("kind == 'taxon'")
    return (counts.adjusted - 30 * (counts.label == counts["sample"])).abs().sum()


def read_accuracy(workspace):
    return json.loads((workspace.counts / "accuracy.json").read_text())


@pytest.mark.parametrize(
    ("rule", "expected_reasons"), [("mixed", {"audit", "count", "newcomer"}), ("random", {"random"})]
)
def test_budget_accrues_daily(workspace, stream, rule, expected_reasons):
    set_params(workspace.params, [f"ask.rule={rule}"])
    copy_to_inbox(workspace, stream, "NA", "007", "flakes")
    watch_sources(workspace, [])  # Simulates a run that was killed before it enqueued anything.
    items = run_watch(workspace)
    assert len(items) == 70
    assert {item["reason"] for item in items} == expected_reasons

    copy_to_inbox(workspace, stream, "bubbles")
    assert run_watch(workspace) == []
    assert run_watch(workspace, elapsed_days=0.5) == []
    items = run_watch(workspace, elapsed_days=0.55)
    assert len(items) == 10
    if rule == "mixed":
        assert len({item["id"].split("/")[0] for item in items}) > 1


@pytest.mark.parametrize(("is_undecided", "expected_count"), [(True, 4), (False, 0)])
def test_limit_candidates_overdraw_allowance(workspace, stream, is_undecided, expected_count):
    write_files(workspace.root, {"inbox/samples.csv": "sample,volume_ml\nNA,1000\n"})
    set_params(workspace.params, ["ask.weekly_budget=28"])
    copy_to_inbox(workspace, stream, "007")
    assert len(run_watch(workspace)) == 28
    copy_to_inbox(workspace, stream, "NA")
    watch_sources(workspace, [])
    write_report(workspace, "champion", None)
    if not is_undecided:
        rows = "".join(f"NA/{path.name},NA\n" for path in sorted((stream / "NA").iterdir())[:5])
        write_files(workspace.root, {"answers.csv": f"id,label\n{rows}"})
        import_labels(workspace, str(workspace.root / "answers.csv"), [str(workspace.root / "inbox")], [], "tester")
    row = read_csv(workspace.counts / "counts.csv").set_index(["sample", "label"]).loc["NA", "NA"]
    limit_per_l = (row.adjusted_low + row.adjusted_high) / 2 if is_undecided else 4
    write_files(workspace.root, {"taxa.csv": f"label,limit_per_l\nNA,{limit_per_l}\n"})
    assert [(item["id"][:3], item["reason"]) for item in run_watch(workspace)] == [("NA/", "limit")] * expected_count


def test_next_batch_follows_answers(workspace, stream, monkeypatch):
    monkeypatch.setattr(weekly_budget, "QUESTION_BATCH_SIZE", 20)
    copy_to_inbox(workspace, stream, "NA", "007")
    items = run_watch(workspace)
    assert len(items) == 20
    copy_to_inbox(workspace, stream, "bubbles")
    assert run_watch(workspace) == []

    def read_fit():
        with open_history(workspace) as connection:
            return read_model_fit(connection, 1)

    write_report(workspace, "champion", None)
    previous_fit = read_fit()
    rows = "".join(f"{item['id']},{item['id'].partition('/')[0]}\n" for item in items)
    write_files(workspace.root, {"answers.csv": f"id,label\n{rows}"})
    import_labels(workspace, str(workspace.root / "answers.csv"), [], [], "tester")
    assert len(run_watch(workspace)) == 20
    assert read_fit() != previous_fit


def test_answers_reduce_audited_error(workspace, stream):
    copy_to_inbox(workspace, stream, "NA", "007", "flakes", "bubbles")
    watch_sources(workspace, [])
    initial_error = compute_count_error(workspace)
    assert not read_accuracy(workspace)["measured"]

    output_path = str(workspace.root / "asked.csv")
    request_labels(workspace, [str(workspace.root / "inbox/007")], 5, output_path)
    first = read_csv(output_path)
    assert set(first["sample"]) == {"007"}
    request_labels(workspace, [str(workspace.root / "inbox")], 80, output_path)
    second = read_csv(output_path)
    assert len(second) == 80
    assert not set(first.id) & set(second.id)

    second.assign(answer=second["sample"]).to_csv(output_path, index=False)
    import_labels(workspace, output_path, [], ["flakes"], "tester")
    shutil.rmtree(workspace.root / "inbox")
    assert compute_count_error(workspace) < initial_error
    accuracy = read_accuracy(workspace)
    assert (second.reason == "audit").sum() == 12
    assert accuracy["audited"] == second.reason.isin(["audit", "count"]).sum() >= 76
    assert accuracy["error_low"] <= accuracy["error"] <= accuracy["error_high"] < 20
    assert f"estimated at {accuracy['error']}%" in (workspace.counts / "methods.md").read_text("utf-8")
