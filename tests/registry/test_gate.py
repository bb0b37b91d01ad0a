import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from planktosift.config.params_file import read_params
from planktosift.imaging.digests import truncate_digests
from planktosift.registry import gate
from planktosift.registry.gate import GateResult, apply_gate, compare_models
from planktosift.registry.gate_dataset import GateDataset
from planktosift.statistics.comparison import SIGNIFICANCE, Comparison, compare_paired
from planktosift.training_data.artifacts import PackedDataset, compute_data_hashes
from planktosift.workspace.layout import Workspace


@pytest.mark.parametrize(
    ("image_count", "loss_count", "win_count", "expected"),
    [
        (1000, 40, 20, "worse"),
        (1000, 40, 25, "unclear"),
        (1000, 30, 25, "level"),
        (1000, 20, 40, "better"),
        (10_000, 90, 10, "level"),
        (30, 2, 0, "worse"),
        (15, 1, 0, "unclear"),
        (30, 0, 0, "level"),
    ],
)
def test_paired_comparison_outcome(image_count, loss_count, win_count, expected):
    champion, challenger = np.ones((2, image_count), bool)
    challenger[:loss_count] = False
    champion[loss_count : loss_count + win_count] = False
    comparison = compare_paired("accuracy", champion, challenger, margin=1, limit=5)
    assert comparison.outcome == expected
    assert comparison.champion == pytest.approx(100 * (image_count - win_count) / image_count)
    if image_count == 1000:
        is_significant = binomtest(loss_count, loss_count + win_count).pvalue < 2 * SIGNIFICANCE
        assert is_significant == (expected in ("worse", "better"))


def list_regressions(groups, **added_classes):
    """Return the measures, other than recall, in which the challenger is worse.

    Each group is a row count, a role, a true class and the two models' predictions. The prefix `?` marks a rejection.
    `added_classes` gives, for each class that only the challenger knows, whether it is junk.
    """
    rows = [row for count, *row in groups for _ in range(count)]
    table = pd.DataFrame(rows, columns=["role", "label", "champion", "challenger"])
    classes = {"a": False, "b": False}
    champion, challenger = (
        pd.DataFrame({"label": column.str.lstrip("?"), "kept": ~column.str.startswith("?") & (column != "dirt")})
        for column in (table.champion, table.challenger)
    )
    table = table.assign(junk=table.label == "dirt")
    comparisons = compare_models(table, champion, challenger, classes, classes | added_classes)
    return [item.measure for item in comparisons if item.outcome == "worse" and item.measure in gate.TOLERANCES]


def test_large_insignificant_loss_is_worse():
    # Accuracy falls from 97% to 93% on 300 images.
    groups = [(271, "test", "a", "a", "a"), (20, "test", "b", "b", "a"), (9, "test", "b", "a", "b")]
    assert binomtest(20, 29).pvalue > 2 * SIGNIFICANCE
    assert list_regressions(groups) == [gate.ACCURACY]


def test_added_classes_do_not_offset_accuracy_loss():
    groups = [(984, "test", "a", "a", "a"), (16, "test", "b", "?b", "dirt")]
    assert list_regressions(groups, dirt=True, c=False, d=False) == [gate.ACCURACY]


def test_added_classes_do_not_offset_rejection_loss():
    groups = [(984, "test", "a", "a", "a"), (90, "particle", "dirt", "?a", "?a"), (10, "particle", "dirt", "?a", "c")]
    assert list_regressions(groups, c=False) == [gate.PARTICLE_REJECTION]


@pytest.mark.parametrize("error", [("dirt", "?a", "a"), ("a", "a", "?a"), ("a", "a", "b"), ("unseen", "?b", "b")])
def test_regression_on_answers(error):
    groups = [(100, "test", "a", "a", "a"), (92, "answer", "dirt", "?a", "dirt"), (8, "answer", *error)]
    assert list_regressions(groups, dirt=True) == [gate.ANSWER_ACCURACY]


@pytest.mark.parametrize(
    ("champion_outcome", "anchor_outcome", "expected"),
    [("better", None, True), ("level", None, False), ("better", "level", False), ("level", "better", True)],
)
@pytest.mark.parametrize("measure", [gate.ACCURACY, gate.STREAM_ACCURACY])
def test_beats_anchor(measure, champion_outcome, anchor_outcome, expected):
    def create_comparisons(outcome):
        return [Comparison(measure, 1, 0, 0, outcome), Comparison(gate.KEPT_FRACTION, 1, 0, 0, "better")]

    anchor_comparisons = create_comparisons(anchor_outcome) if anchor_outcome else []
    assert GateResult(True, "", create_comparisons(champion_outcome), anchor_comparisons).beats_anchor == expected


@pytest.fixture
def gate_workspace(trained, tmp_path):
    """A copy of only the files that the gate reads."""
    shutil.copytree(trained / "data", tmp_path / "data")
    shutil.copy(trained / "params.yaml", tmp_path)
    return Workspace(tmp_path)


@pytest.fixture
def bundle(classifier):
    return classifier.bundle


def run_gate(workspace, *bundles):
    return apply_gate(workspace, read_params(workspace.params), *bundles)


def test_gate_requires_gain(gate_workspace, bundle):
    result = run_gate(gate_workspace, bundle, bundle)
    assert not result.passed
    assert "no better" in result.reason
    assert {item.measure: item.images for item in result.comparisons} == {
        "accuracy": 36,
        "share kept": 36,
        "particles rejected": 32,
        "unseen taxa rejected": 25,
    }


def test_gate_excludes_training_images(gate_workspace, bundle):
    contaminated = replace(bundle, digest="contaminated")
    all_digests = truncate_digests(PackedDataset(gate_workspace).table.digest)
    vars(contaminated)["reference"] = bundle.reference._replace(trained_digests=all_digests)
    assert "no test image" in run_gate(gate_workspace, bundle, contaminated).reason


def test_generated_outliers_replace_missing_anomalies(gate_workspace, bundle):
    table = PackedDataset(gate_workspace).table
    is_anomaly = table.role.isin(["particle", "novel"]) | (table.label == "bubbles")
    table.assign(role=table.role.mask(is_anomaly, "unused")).to_parquet(gate_workspace.roles)
    strict = replace(bundle, digest="strict", threshold=np.median(bundle.reference.calibration_score))
    result = run_gate(gate_workspace, strict, replace(bundle, digest="permissive", threshold=np.inf))
    assert result.reason == "it is worse in generated outliers rejected"
    assert (gate.KEPT_FRACTION, "better") in [(item.measure, item.outcome) for item in result.comparisons]


def test_corrected_label_is_gain(gate_workspace, bundle):
    table = PackedDataset(gate_workspace).table
    table.loc[table.index[(table.role == "train") & (table.label == "007")][0], "label"] = "NA"
    table.to_parquet(gate_workspace.roles)
    corrected = replace(bundle, digest="corrected", lineage=bundle.lineage | compute_data_hashes(table))
    assert run_gate(gate_workspace, bundle, corrected).reason.endswith("has learned from corrected labels")
    assert not run_gate(gate_workspace, corrected, bundle).passed


def test_anchor_stops_accumulated_losses(gate_workspace, bundle, monkeypatch):
    get_real_predictions = GateDataset.get_predictions
    error_counts = {"anchor": 0, "first": 1, "second": 2, "third": 2}

    def get_predictions_with_errors(dataset, model):
        predictions = get_real_predictions(dataset, bundle).copy()
        correct_rows = predictions.index[
            (predictions.label == dataset.table.label[predictions.index]) & predictions.kept
        ]
        wrong_label = "egg<other" if predictions.label[correct_rows[0]] == "007" else "007"
        predictions.loc[correct_rows[: error_counts[model.digest]], "label"] = wrong_label
        return predictions

    def list_outcomes(*bundles):
        result = run_gate(gate_workspace, *bundles)
        return [item.outcome for item in (*result.comparisons, *result.anchor_comparisons)]

    monkeypatch.setattr(GateDataset, "get_predictions", get_predictions_with_errors)
    anchor, first, second, third = (replace(bundle, digest=digest) for digest in error_counts)
    assert "worse" not in list_outcomes(first, second)
    assert run_gate(gate_workspace, first, second, anchor).reason == "it is worse in accuracy against the anchor"
    outcomes = list_outcomes(second, third, anchor)
    assert "worse" not in outcomes
    assert "no lower than the champion" in outcomes


def test_gate_follows_renames_and_merges(gate_workspace, bundle):
    old_names = {"007": "old name", "Écaille $x^$": "NA typo"}
    champion = replace(bundle, digest="old", classes=[old_names.get(name, name) for name in bundle.classes])
    assert run_gate(gate_workspace, champion, bundle).reason == "it no longer knows NA typo, old name"
    gate_workspace.taxa.write_text("label,same_as\nold name,007\nNA typo,NA\n")
    result = run_gate(gate_workspace, champion, bundle)
    assert result.passed
    assert result.comparisons[0].images == 36
