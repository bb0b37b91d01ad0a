"""After a promotion, new samples are scored first, and the old files follow in parts."""

import threading

import pytest
from helpers import draw_image, encode_image, report_object_counts, write_files
from instruments import BIN_NAME, make_ifcb_bin

from planktosift.abundance.series import open_series
from planktosift.active_learning import weekly_budget
from planktosift.config.params_file import set_params
from planktosift.history import progress
from planktosift.history.database import open_history
from planktosift.inference import worker_pool
from planktosift.monitoring import scanner, watcher
from planktosift.reporting.counts.report import write_report
from planktosift.workspace.cooperative_lock import hold_cooperatively
from planktosift.workspace.layout import Workspace
from planktosift.workspace.lock import lock_workspace

INITIAL_VERSIONS = dict.fromkeys(["april", "may", "june", BIN_NAME], "1")


@pytest.fixture
def workspace(workspace, monkeypatch):
    """A workspace in which model 1 has scored four samples of two objects, in the sources `a` and `b`."""
    monkeypatch.setattr(progress, "MAX_PART_FILES", 2)
    workspace = Workspace(workspace)
    set_params(workspace.params, ["watch.sources=[a, b]", "watch.settle_seconds=0", "ask.weekly_budget=0"])
    write_files(workspace.root / "a", {"samples.csv": "sample,volume_ml\nmay,5\n"})
    write_files(workspace.root / "a", make_ifcb_bin([draw_image(90), draw_image(91)]))
    for seed, directory in enumerate(["b/april", "a/may", "a/june"]):
        write_sample(workspace, directory, seed)
        run_watch(workspace)
    return workspace


def write_sample(workspace, directory, seed):
    files = {f"{index}.png": encode_image(draw_image(10 * seed + index)) for index in range(2)}
    write_files(workspace.root / directory, files)


def run_watch(workspace, **options):
    return watcher.watch_sources(workspace, [], **options).raise_for_failures()


def report_model_versions(workspace):
    return write_report(workspace, "champion", None).samples.set_index("sample").model_version.to_dict()


def test_new_samples_precede_backlog(workspace, promote_model, monkeypatch):
    promote_model("2")
    write_sample(workspace, "a/july", 4)
    write_sample(workspace, "b/august", 5)
    # A modified table selects every file below it, which must not start the backlog.
    write_files(workspace.root / "a", {"samples.csv": "sample,volume_ml\nmay,5\njuly,6\n"})
    result = run_watch(workspace, backlog_seconds=0)
    assert result.verdict_counts.total() == 4
    assert result.backlog_file_count == 9
    assert report_model_versions(workspace) == INITIAL_VERSIONS | {"july": "2", "august": "2"}

    scored_samples = []
    score_and_record = watcher.score_and_record

    def score_and_trace(recorder, crops, pool):
        verdict_counts = score_and_record(recorder, crops, pool)
        scored_samples.extend(sample.name for _, sample in recorder.iter_read_samples() if sample.objects)
        return verdict_counts

    monkeypatch.setattr(watcher, "score_and_record", score_and_trace)
    result = run_watch(workspace)
    assert result.verdict_counts.total() == 8
    assert result.backlog_file_count == 0
    assert scored_samples == ["june", "may", BIN_NAME, "april"]
    assert set(report_model_versions(workspace).values()) == {"2"}
    assert set(report_object_counts(workspace.root).values()) == {2}


def test_backlog_yields_lock(workspace, promote_model, monkeypatch):
    promote_model("2")
    monkeypatch.setattr(weekly_budget, "BACKLOG_SECONDS", 0)
    reported_versions = []

    def report_and_add_sample():
        with lock_workspace(workspace):
            reported_versions.append(report_model_versions(workspace))
            write_sample(workspace, "b/late", 6)
            monkeypatch.setattr(weekly_budget, "BACKLOG_SECONDS", 600)

    write_sample(workspace, "a/july", 4)
    thread = threading.Thread(target=report_and_add_sample)
    with hold_cooperatively(lambda: lock_workspace(workspace)) as yield_lock:
        thread.start()
        result = weekly_budget.watch_and_enqueue(workspace, [], rescore=False, yield_lock=yield_lock)
    thread.join()
    assert reported_versions == [INITIAL_VERSIONS | {"july": "2"}]
    assert result.verdict_counts.total() == 12
    assert set(report_model_versions(workspace).values()) == {"2"}


def test_restored_champion_has_backlog(workspace, promote_model):
    for seed, version in enumerate("23", 4):
        promote_model(version)
        write_sample(workspace, f"a/under {version}", seed)
        run_watch(workspace)
    promote_model("2")
    write_sample(workspace, "a/after rollback", 7)
    assert run_watch(workspace, backlog_seconds=0).verdict_counts.total() == 2
    assert run_watch(workspace).verdict_counts.total() == 2


def test_failed_file_retried_without_rescore(workspace, promote_model):
    write_files(workspace.root, {"a/may/truncated.png": encode_image(draw_image(7))[:99]})
    set_params(workspace.params, ["watch.rescore=false"])
    for version in "23":
        promote_model(version)
        assert [diagnostic.path for diagnostic in run_watch(workspace).read_report.skipped] == ["may/truncated.png"]


def test_drift_uses_scoring_model_ranges(workspace, promote_model, classifier):
    def compute_drift_summaries():
        with open_series(workspace) as series:
            series.connection.execute("DELETE FROM estimates")
            series.update()
            return [row["images"] for row in series.connection.execute("SELECT images FROM estimates ORDER BY sample")]

    original_summaries = compute_drift_summaries()
    reference = classifier.bundle.reference
    promote_model("2", reference=reference._replace(statistic_ranges=0 * reference.statistic_ranges))
    assert compute_drift_summaries() == original_summaries
    run_watch(workspace)
    assert compute_drift_summaries() != original_summaries


def test_idle_run_writes_nothing(workspace, monkeypatch):
    write_files(workspace.root, {"table.csv": "sample,volume_ml\nmay,5\n"})
    set_params(workspace.params, ["watch.samples=table.csv"])
    monkeypatch.setattr(scanner, "MTIME_RESOLUTION_SECONDS", 0)
    run_watch(workspace)
    original_bytes = workspace.history.read_bytes()
    # Parsing the unchanged table would now raise NameError.
    monkeypatch.delattr(watcher, "read_sample_table")
    run_watch(workspace)
    assert workspace.history.read_bytes() == original_bytes


@pytest.mark.skipif(worker_pool.count_usable_cores() == 1, reason="A single core starts no workers")
def test_worker_pool_matches_single_process(workspace, promote_model, monkeypatch):
    def read_predictions(model_id):
        query = """SELECT id, digest, brightness, length, biovolume, verdict, label, round(anomaly_score, 6), descriptor
            FROM objects JOIN predictions USING (object) WHERE model = ? ORDER BY id"""
        with open_history(workspace) as connection:
            return list(map(tuple, connection.execute(query, [model_id])))

    expected_rows = read_predictions(1)
    monkeypatch.setattr(worker_pool, "MIN_POOL_OBJECTS", 1)
    monkeypatch.delattr(worker_pool.WorkerPool, "_score_in_process")
    promote_model("2")
    run_watch(workspace)
    assert len(expected_rows) == 8
    assert read_predictions(2) == expected_rows
