"""What the report states about its own error, and which model counts after a round."""

import json
import shutil

import numpy as np
import pytest
from helpers import draw_image, encode_image, read_csv, write_files

from planktosift.abundance import sample_posterior
from planktosift.abundance.series import open_series
from planktosift.abundance.sums import compute_sums
from planktosift.active_learning import request_labels
from planktosift.config.params_file import set_params
from planktosift.history.database import open_history
from planktosift.history.estimates import write_training_digests
from planktosift.imaging.digests import truncate_digests
from planktosift.labels.log import Answer, open_log
from planktosift.monitoring.images import load_image_records
from planktosift.monitoring.watcher import watch_sources
from planktosift.reporting.counts.report import write_report
from planktosift.workspace.layout import Workspace

LABEL_BY_SHAPE = {"swimmer": "=cmd", "ribbed_disc": "007", "bubble": "bubbles", "debris": "debris", "coil": "coil"}
COMMUNITY = {"swimmer": 15, "ribbed_disc": 15, "bubble": 10, "debris": 10}


@pytest.fixture
def lab(workspace):
    settings = ["watch.sources=inbox", "watch.settle_seconds=0", "ask.weekly_budget=0", "image.pixel_um=2"]
    set_params(workspace / "params.yaml", settings)
    return Workspace(workspace)


def add_sample(lab, day, count_by_shape):
    shapes = [shape for shape, count in count_by_shape.items() for _ in range(count)]
    files = {
        f"2024-05-{day:02}/{shape}-{index}.png": encode_image(draw_image(1000 * day + index, shape))
        for index, shape in enumerate(shapes)
    }
    write_files(lab.root / "inbox", files)
    watch_sources(lab, []).raise_for_failures()


def answer_objects(lab, query, *, skip=False):
    """Give the true label to, or skip, the objects whose digests `query` selects. Return those digests."""
    with open_history(lab) as connection, open_log(lab) as log:
        records = load_image_records(lab, connection, [digest for (digest,) in connection.execute(query)])
        labels = [LABEL_BY_SHAPE[record.id.rpartition("/")[2].partition("-")[0]] for record in records.values()]
        answers = [
            Answer(record, None if skip else label, label in ("bubbles", "debris"))
            for record, label in zip(records.values(), labels, strict=True)
        ]
        log.add_answers(answers, "tester")
    return list(records)


def run_report(lab):
    report = write_report(lab, "champion", None)
    return report, json.loads((lab.counts / "accuracy.json").read_text())


def test_stated_error_from_no_answers_to_all(lab):
    add_sample(lab, 1, COMMUNITY)
    add_sample(lab, 2, COMMUNITY | {"coil": 20})
    report, accuracy = run_report(lab)
    assert not accuracy["measured"]
    assert accuracy["disagreement"] > 0
    assert f"differ by {accuracy['disagreement']}% of the organisms. 100 answers will settle it" in report.describe()
    assert "Too few randomly drawn objects" in (lab.counts / "methods.md").read_text("utf-8")
    assert (accuracy["answers_needed"] > 0) == (accuracy["error"] >= 10)

    answer_objects(lab, "SELECT digest FROM objects WHERE id LIKE '2024-05-01/%'")
    run_report(lab)
    errors = read_csv(lab.counts / "samples.csv")[["error_low", "error", "error_high"]].to_numpy()
    assert errors[0].tolist() == [0, 0, 0]
    assert 0 < errors[1, 0] < errors[1, 1] < errors[1, 2]

    answer_objects(lab, "SELECT digest FROM objects")
    report, accuracy = run_report(lab)
    assert [accuracy[key] for key in ("error", "error_high", "answers_needed", "answers")] == [0, 0, 0, 120]
    assert "will settle it" not in report.describe()
    counts = read_csv(lab.counts / "counts.csv")
    assert counts.adjusted_low.equals(counts["count"].astype(float))
    assert counts.adjusted_high.equals(counts.adjusted_low)


def test_skipped_draws_raise_upper_bound(lab):
    add_sample(lab, 1, COMMUNITY)
    add_sample(lab, 2, COMMUNITY)
    request_labels(lab, [], 40, None)
    answer_objects(lab, "SELECT digest FROM draws LIMIT 25")
    _, before = run_report(lab)
    assert (before["measured"], before["audited"], before["skipped"]) == (True, 25, 0)
    assert before["totals"]["007"]["total_low"] <= 30 <= before["totals"]["007"]["total_high"]

    answer_objects(lab, "SELECT digest FROM draws LIMIT 10 OFFSET 25", skip=True)
    shutil.rmtree(lab.root / "inbox")
    report, after = run_report(lab)
    assert (after["audited"], after["skipped"]) == (25, 10)
    assert after["error_high"] > before["error_high"] + 10
    assert "allows for 10 skipped" in report.describe()


def test_unusual_rejection_notice(lab):
    for day in range(1, 6):
        add_sample(lab, day, {"swimmer": 15, "ribbed_disc": 15, "debris": 60 * (day == 5)})
    notices = run_report(lab)[0].notices.query("kind == 'rejected'")
    assert notices["sample"].tolist() == ["2024-05-05"]
    answer_objects(lab, "SELECT digest FROM objects WHERE id LIKE '2024-05-05/%'")
    assert run_report(lab)[0].notices.query("kind == 'rejected'").text.tolist() == notices.text.tolist()


def test_limit_notice_without_answers(lab):
    write_files(lab.root, {"inbox/samples.csv": "sample,volume_ml\n2024-05-01,1000\n"})
    add_sample(lab, 1, COMMUNITY)
    run_report(lab)
    row = read_csv(lab.counts / "counts.csv").set_index("label").loc["007"]
    for limit, expected_count in ((row.adjusted_high_per_l + 0.1, 0), (row.adjusted_high_per_l - 0.1, 1)):
        write_files(lab.root, {"taxa.csv": f"label,limit_per_l\n007,{limit}\n"})
        assert run_report(lab)[0].notices.text.str.startswith("007 may be above").sum() == expected_count


def test_large_sample_batches_give_same_sums(lab, monkeypatch):
    add_sample(lab, 1, COMMUNITY)
    answer_objects(lab, "SELECT digest FROM objects LIMIT 5")
    with open_series(lab) as series:
        series.update(refit=True)
        [sample_id] = series.samples.index
        monkeypatch.setattr(sample_posterior, "OBJECT_BATCH_SIZE", 16)
        sums = compute_sums(series.estimate_sample(sample_id), series.classes, np.full(50, 2.0))
        expected = series.read_sums([sample_id])[0]
    scales = np.nan_to_num(expected).max(1, keepdims=True) + 1e-30
    np.testing.assert_allclose(sums / scales, expected / scales, atol=1e-3)


def test_ancestor_counts_after_round(lab, promote_model, classifier):
    add_sample(lab, 1, COMMUNITY)
    request_labels(lab, [], 20, None)
    digests = answer_objects(lab, "SELECT digest FROM draws")
    _, before = run_report(lab)
    expected = read_csv(lab.counts / "counts.csv").adjusted

    def list_counting_models():
        with open_series(lab) as series:
            series.update(refit=True)
            posteriors = map(series.estimate_sample, series.samples.index)
            return [{row["model"] for row in posterior.objects.predictions} for posterior in posteriors]

    promote_model("2", lineage=classifier.bundle.lineage | {"started_from": classifier.bundle.digest})
    watch_sources(lab, []).raise_for_failures()
    assert list_counting_models() == [{2}]

    with open_history(lab) as connection:
        write_training_digests(connection, 2, truncate_digests(digests))
    assert run_report(lab)[1]["audited"] == before["audited"] == len(digests)
    counts = read_csv(lab.counts / "counts.csv")
    assert counts.adjusted.equals(expected)
    assert set(counts.model_version.astype(str)) == {"2"}
    add_sample(lab, 2, COMMUNITY)
    assert list_counting_models() == [{1}, {2}]

    for version in range(3, 7):
        promote_model(str(version), lineage=classifier.bundle.lineage | {"started_from": str(version - 1)})
        watch_sources(lab, []).raise_for_failures()
        with open_history(lab) as connection:
            write_training_digests(connection, version, truncate_digests(digests))
    assert list_counting_models() == [{1}, {6}]
    with open_history(lab) as connection:
        assert [model_id for (model_id,) in connection.execute("SELECT model FROM models ORDER BY 1")] == [1, 4, 5, 6]
