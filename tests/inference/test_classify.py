import base64
import json
import os
import shutil

import httpx
import numpy as np
import pandas as pd
import pytest
from helpers import (
    draw_image,
    encode_image,
    find_free_port,
    is_listening,
    read_csv,
    run_cli,
    run_in_background,
    wait_until,
    write_files,
)
from PIL import Image
from sklearn.metrics import roc_auc_score

import planktosift
from planktosift.errors import ModelError, UsageError
from planktosift.io.tables.writer import unescape_formula
from planktosift.registry.tracking import get_local_uri
from planktosift.workspace.layout import Workspace

COLUMNS = ["id", "source", "sample", "verdict", "label", "confidence", "anomaly_score", "model_version"]


@pytest.fixture(scope="module")
def predictions(classifier, labelled):
    return classifier.classify(labelled)


@pytest.fixture(scope="module")
def predictions_with_roles(trained, predictions):
    return predictions.merge(pd.read_parquet(trained / "data/split/roles.parquet").rename(columns={"label": "truth"}))


def test_table_columns_and_values(predictions):
    assert list(predictions) == COLUMNS
    assert set(predictions.verdict) == {"taxon", "junk", "unknown"}
    assert set(predictions.label) >= {"007", "NA", "=cmd", "egg<other"}


def test_csv_matches_python_api(trained, labelled, predictions, tmp_path):
    run_cli("classify", labelled, "--out", tmp_path / "p.csv", cwd=trained)
    written = read_csv(tmp_path / "p.csv")
    assert not written.label.str.startswith("=").any()
    unescaped = written.assign(id=written.id.map(unescape_formula), label=written.label.map(unescape_formula))
    pd.testing.assert_frame_equal(unescaped, predictions)


def test_parquet_matches_python_api(trained, labelled, predictions, tmp_path):
    run_cli("classify", labelled, "--out", tmp_path / "p.parquet", "--model", "1", cwd=trained)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "p.parquet"), predictions)


def test_reported_metrics_match_predictions(trained, predictions_with_roles):
    rows = predictions_with_roles
    metrics = json.loads((trained / "reports/metrics.json").read_text())
    known = rows[(rows.role == "test") & (rows.truth != "bubbles")]
    pooled = pd.concat([known, rows[rows.role == "novel"]])
    auroc = roc_auc_score(pooled.role == "novel", pooled.anomaly_score + 1e6 * (pooled.label == "bubbles"))
    assert metrics["accuracy"] == pytest.approx(100 * (known.label == known.truth).mean(), abs=0.01)
    assert metrics["known_kept"] == pytest.approx(100 * (known.verdict == "taxon").mean(), abs=0.01)
    assert metrics["novel"]["auroc"] == pytest.approx(100 * auroc, abs=0.01)


def test_verdicts_follow_calibrated_threshold(classifier, predictions_with_roles):
    rows = predictions_with_roles
    assert ((rows.verdict == "unknown") == (rows.anomaly_score > classifier.bundle.threshold)).all()
    calibration = rows[(rows.role == "calibration") & (rows.truth != "bubbles")]
    assert (calibration.verdict == "taxon").mean() >= 0.95
    assert classifier.bundle.threshold in classifier.bundle.reference.calibration_score


def test_input_types_agree(classifier, labelled, predictions):
    expected = predictions.iloc[40]
    path = labelled / expected.id
    pixels = np.asarray(Image.open(path))
    single_inputs = [path, str(path), pixels, pixels / 255, Image.open(path).convert("RGB"), path.read_bytes()]
    for inputs in [*single_inputs, single_inputs, np.stack([pixels] * 2)]:
        result = classifier.classify(inputs)
        assert set(result.label) == {expected.label}
        np.testing.assert_allclose(result.anomaly_score, expected.anomaly_score, rtol=1e-4, atol=1e-4)


def test_in_memory_ids_are_indices(classifier):
    assert classifier.classify([draw_image()] * 2).id.tolist() == ["0", "1"]


def test_empty_input(classifier):
    assert list(classifier.classify([])) == COLUMNS


def test_unsupported_input_type(classifier):
    with pytest.raises(UsageError, match=r"inputs\[1\], of type int"):
        classifier.classify([draw_image(), 3])


def test_unreadable_images_are_skipped(trained, tmp_path):
    png = encode_image(draw_image())
    files = {f"{index}.png": png for index in range(98)} | {"truncated.png": png[:99], "empty.png": b""}
    result = run_cli("classify", write_files(tmp_path / "in", files), "--out", tmp_path / "p.csv", cwd=trained)
    assert len(read_csv(tmp_path / "p.csv")) == 98
    assert "Skipped 2" in result.output
    assert "empty.png: empty file" in result.output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bad"], "no readable image"),
        (["good", "missing"], "missing: no such file or folder"),
        (["good", "--model", "chamion"], "Did you mean 'champion'?"),
        (["good", "--model", "7"], "'7' is not an alias"),
        (["good", "--model", "./good"], "not a whole bundle"),
        (["good", "--out", "p.xlsx"], ".csv or .parquet"),
    ],
)
def test_failure_preserves_existing_output(workspace, arguments, message):
    write_files(workspace, {"bad/a.png": b"", "good/a.png": encode_image(draw_image()), "p.csv": "earlier"})
    assert message in run_cli("classify", "--out", "p.csv", *arguments, cwd=workspace, ok=False).stderr
    assert (workspace / "p.csv").read_text() == "earlier"


def test_bundle_works_outside_workspace(trained, labelled, predictions, tmp_path):
    shutil.copytree(trained / "models/bundle", tmp_path / "buoy")
    run_cli("classify", labelled, "--out", "p.parquet", "--model", "buoy", cwd=tmp_path)
    assert pd.read_parquet(tmp_path / "p.parquet").verdict.equals(predictions.verdict)


def test_load_rejects_damaged_bundle(trained, tmp_path):
    bundle = shutil.copytree(trained / "models/bundle", tmp_path / "buoy")
    (bundle / "network.onnx").write_bytes(b"truncated")
    with pytest.raises(ModelError, match=r"network\.onnx: not the file"):
        planktosift.load(bundle)


def test_classify_avoids_heavy_imports(trained, labelled, tmp_path):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    result = run_cli("classify", labelled / "NA", "--out", tmp_path / "p.csv", cwd=trained, env=environment)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "openvino" in imported
    assert not imported & {"torch", "mlflow", "prefect", "dvc", "pandas", "sklearn", "boto3"}


def test_mlflow_serving_reports_errors_per_row(trained, labelled, predictions):
    expected = predictions[::10]
    images = [base64.b64encode((labelled / name).read_bytes()).decode() for name in expected.id]
    images += ["not an image", str(labelled / predictions.id[0]), None]
    environment = os.environ | {"MLFLOW_TRACKING_URI": get_local_uri(Workspace(trained))}
    port = find_free_port()
    command = "mlflow", "models", "serve", "-m", "models:/planktosift@champion", "--env-manager", "local"
    with run_in_background(*command, "--port", port, env=environment):
        wait_until(lambda: is_listening(port))
        request = {"dataframe_records": [{"image": image} for image in images]}
        response = httpx.post(f"http://127.0.0.1:{port}/invocations", json=request, timeout=120, trust_env=False)
    rows = pd.DataFrame(response.json()["predictions"])
    assert rows.error.isna().tolist() == [True] * len(expected) + [False] * 3
    for column in ("verdict", "label", "anomaly_score"):
        assert rows[column][: len(expected)].tolist() == pytest.approx(expected[column].tolist())
