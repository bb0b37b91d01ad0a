"""An incremental report of a long series must equal a report from scratch."""

import os
import shutil

import pandas as pd
import pytest
from helpers import CLASSES, draw_image, encode_image, write_files

from planktosift.abundance import cache, fit_window
from planktosift.abundance.series import open_series
from planktosift.active_learning import weekly_budget
from planktosift.config.params_file import set_params
from planktosift.errors import WorkspaceError
from planktosift.history.database import open_history
from planktosift.history.samples import set_samples_excluded
from planktosift.labels.log import open_log
from planktosift.monitoring.watcher import watch_sources
from planktosift.reporting.counts import table_files
from planktosift.reporting.counts.report import write_report
from planktosift.review.label_import import import_labels
from planktosift.workspace.layout import Workspace

SHAPES = [shape for shape, *_ in CLASSES.values()]
TABLE_FILENAMES = ("counts.csv", "samples.csv", "spectra.csv", "notices.csv")


def add_samples(lab, *days):
    for day in days:
        date = (pd.Timestamp("2020-01-01") + pd.Timedelta(days=day)).date()
        shapes = SHAPES[day // 10 % 3 :][:2]
        images = {f"{date}/{index}.png": draw_image(9 * day + index, shapes[index % 2]) for index in range(4)}
        write_files(lab.root / "inbox", {path: encode_image(image) for path, image in images.items()})
    watch_sources(lab, []).raise_for_failures()


def import_answers(lab, rows):
    write_files(lab.root, {"answers.csv": f"id,label\n{rows}"})
    import_labels(lab, str(lab.root / "answers.csv"), [str(lab.root / "inbox")], [], "tester")


def run_report(lab):
    write_report(lab, "champion", None)
    return {name: (lab.counts / name).read_bytes() for name in TABLE_FILENAMES}


def run_report_from_scratch(lab):
    with open_history(lab) as connection:
        connection.executescript(
            """DELETE FROM estimates; DELETE FROM sums; DELETE FROM memory WHERE name = 'newcomers';
            UPDATE models SET fit = NULL; UPDATE samples SET contents = NULL"""
        )
    shutil.rmtree(lab.counts)
    return run_report(lab)


@pytest.fixture
def lab(workspace, monkeypatch):
    """A reported series of 99 samples. The fit's window is the first 60, until there are 120."""
    monkeypatch.setattr(fit_window, "MAX_SHORT_SERIES_COST", 60 * (fit_window.SAMPLE_OVERHEAD + 4))
    monkeypatch.setattr(fit_window, "WINDOW_GROWTH", 2)
    monkeypatch.setattr(table_files, "SAMPLES_PER_BLOCK", 8)
    set_params(workspace / "params.yaml", ["watch.sources=inbox", "watch.settle_seconds=0", "image.pixel_um=2"])
    lab = Workspace(workspace)
    add_samples(lab, *range(70), *range(71, 100))
    run_report(lab)
    return lab


@pytest.fixture
def estimated_ids(lab, monkeypatch):
    """The id of each sample that is estimated after `lab` is set up."""
    sample_ids = []
    estimate_sample = cache._estimate_sample

    def record_call(estimator, sample_id):
        sample_ids.append(sample_id)
        return estimate_sample(estimator, sample_id)

    monkeypatch.setattr(cache, "_estimate_sample", record_call)
    return sample_ids


def test_new_sample_updates_one_block(lab, estimated_ids):
    mtimes = {path: path.stat().st_mtime_ns for path in (lab.counts / "counts.parquet").iterdir()}
    run_report(lab)
    assert not estimated_ids
    add_samples(lab, 100)
    run_report(lab)
    assert estimated_ids == [100]
    assert sum(path.stat().st_mtime_ns != mtime for path, mtime in mtimes.items()) == 1

    add_samples(lab, 70)
    with open_history(lab) as connection:
        set_samples_excluded(connection, ["2020-03-21"], None, excluded=True)
    tables = run_report(lab)
    csv_table = pd.read_csv(
        lab.counts / "counts.csv", dtype={"label": str, "model_version": str}, keep_default_na=False, na_values=""
    )
    parquet_table = pd.read_parquet(lab.counts / "counts.parquet")
    text_columns = ["label", "signed_off_by"]
    pd.testing.assert_frame_equal(parquet_table.drop(columns=text_columns), csv_table.drop(columns=text_columns))
    assert csv_table["sample"].nunique() == 100
    assert csv_table.time.is_monotonic_increasing
    assert "=cmd" in set(parquet_table.label)
    assert run_report_from_scratch(lab) == tables
    assert pd.read_parquet(lab.counts / "counts.parquet").equals(parquet_table)


def test_incremental_report_after_each_change(lab, promote_model):
    def add_answers():
        import_answers(lab, "2020-01-05/1.png,bubbles\n2020-01-06/0.png,bubbles\n")
        with open_series(lab) as series:
            series.update()  # As the app does.

    def undo_answers():
        with open_log(lab) as log:
            assert log.undo_action(log.database.execute("SELECT action FROM actions").fetchone()[0], "tester")

    def add_sample_table():
        rows = "".join(f"2020-02-{day:02},pier,{day},3\n" for day in range(1, 20))
        write_files(lab.root, {"table.csv": f"sample,station,volume_ml,pixel_um\n{rows}2020-03-01,,1,\n"})
        set_params(lab.params, ["watch.samples=table.csv"])

    def edit_taxa():
        lab.taxa.write_text("label,parent,same_as,limit_per_l,carbon\n007,all,,100,5\nNA,all,,,7\n=cmd,,NA,,\n")

    def change_files():
        (lab.root / "inbox/2020-03-02/0.png").unlink()
        (lab.root / "inbox/2020-03-03").rename(lab.root / "inbox/2020-06-01")
        write_files(lab.root / "inbox", {"2020-03-04/1.png": encode_image(draw_image(5000))})
        add_samples(lab, 101)

    def change_champion():
        promote_model("2")
        write_files(lab.root / "inbox", {"2020-07-01/1.png": encode_image(draw_image(5001))})
        watch_sources(lab, [], backlog_seconds=0)

    def score_backlog():
        add_samples(lab)

    previous_tables = run_report(lab)
    for change in add_answers, undo_answers, add_sample_table, edit_taxa, change_files, change_champion, score_backlog:
        change()
        tables = run_report(lab)
        assert previous_tables != tables == run_report_from_scratch(lab), change.__name__
        previous_tables = tables


def test_weekly_budget_estimates_only_recent_samples(lab, estimated_ids, monkeypatch):
    monkeypatch.setattr(weekly_budget, "MAX_RECENT_SAMPLES", 5)
    set_params(lab.params, ["image.pixel_um=3"])
    assert weekly_budget.watch_and_enqueue(lab, [], rescore=False).queued_count
    assert estimated_ids == [95, 96, 97, 98, 99]
    assert run_report(lab) == run_report_from_scratch(lab)


def test_report_recovers_after_kill(lab):
    expected = run_report(lab)
    write_files(lab.counts, {".counts.csv.1.partial": "", "counts.parquet/.a.parquet.1.partial": ""})
    index_path = lab.lock.with_name("counts") / "counts.json"
    assert index_path.exists()
    index_path.write_text("")
    assert run_report(lab) == expected
    assert not list(lab.counts.rglob(".*"))


def test_report_recovers_after_concurrent_answer(lab, monkeypatch):
    expected = run_report(lab)
    format_rows = table_files._format_rows

    def format_changed_rows(rows):
        monkeypatch.setattr(table_files, "_format_rows", format_rows)
        with open_history(lab) as connection:
            connection.execute("UPDATE estimates SET stamp = stamp + 1 WHERE sample = 1")
        return format_rows(rows.assign(count=99))

    (lab.counts / "counts.csv").unlink()
    monkeypatch.setattr(table_files, "_format_rows", format_changed_rows)
    assert run_report(lab) != expected
    with open_history(lab) as connection:
        connection.execute("UPDATE estimates SET stamp = stamp - 1 WHERE sample = 1")
    assert run_report(lab) == expected


def test_late_answer_extends_fit_window(lab):
    import_answers(lab, "2020-04-05/1.png,é new\n")
    with open_series(lab) as series:
        assert fit_window.compute_window_size(series.samples) == 95
        with pytest.raises(WorkspaceError, match="99 samples have to be estimated first"):
            series.update(max_cost=1000)
    assert run_report(lab) == run_report_from_scratch(lab)


def test_modified_tables_are_rewritten(lab):
    expected = run_report(lab)
    (lab.counts / "counts.csv").write_bytes(expected["counts.csv"].replace(b"inbox", b"INBOX"))
    os.truncate(lab.counts / "samples.csv", 100)
    assert run_report(lab) == expected
    min((lab.counts / "counts.parquet").iterdir()).unlink()
    assert run_report(lab) == expected
    assert pd.read_parquet(lab.counts / "counts.parquet")["sample"].nunique() == 99
