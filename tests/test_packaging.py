"""An installed Planktosift makes and runs a workspace outside the checkout, with its environment not activated."""

import json
import os
import shutil
import sys
import sysconfig
from pathlib import Path

import pandas as pd
import pytest
from helpers import QUICK_TRAINING_PARAMS, draw_image, encode_image, run_git, run_program, serve_response, write_zip
from routine import NEW_CLASS, populate_workspace, run_routine
from systems import BARE_PATH, WINDOWS, program, remove, site_packages

from planktosift.config.params_file import set_params

CHECKOUT = Path(__file__).parents[1]


def copy_checkout(source):
    for name in run_git("ls-files", "-co", "--exclude-standard", cwd=CHECKOUT).stdout.splitlines():
        if (CHECKOUT / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, source / name)
    return source


def install_package(package_type, tmp_path):
    """Install into a new environment that shares this one's other libraries, and return its Python."""
    source = copy_checkout(tmp_path / "source")
    if package_type == "wheel":
        run_program("uv", "build", "--python", sys.executable, "--out-dir", tmp_path, cwd=source)
        (package,) = tmp_path.glob("*.whl")
    else:
        for step in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m."],
        ):
            run_git(*step, cwd=source)
        package = f"git+{source.as_uri()}"
    python = program(tmp_path / "env", "python")
    run_program(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    run_program("uv", "pip", "install", "--python", python, "--no-deps", package)
    remove(source)
    (site_packages(tmp_path / "env") / "shared_libraries.pth").write_text(sysconfig.get_path("purelib"))
    return python


@pytest.mark.parametrize(("package_type", "preset"), [("wheel", "default"), ("git", "paper")])
def test_installed_package_downloads_dataset_and_trains(package_type, preset, tmp_path):
    python = install_package(package_type, tmp_path)
    # The publisher's layout. One install also gets a data set without particles.
    shapes = {"daphnia": "swimmer", "cyclops": "star", "unknown": "coil"} | (
        {"dirt": "debris"} if package_type == "git" else {}
    )
    files = {
        f"zooplankton/{name}/training_data/{n}.jpeg": encode_image(draw_image(n, shape), "JPEG")
        for name, shape in shapes.items()
        for n in range(20)
    }
    root = tmp_path / "w"
    with serve_response(write_zip(tmp_path / "data.zip", files).read_bytes()) as url:
        environment = os.environ | {"PATH": BARE_PATH, "PLANKTOSIFT_ZOOLAKE_URL": url}
        run_program(
            python.with_stem("planktosift"), "init", root, "--data", "zoolake", "--preset", preset, env=environment
        )
        short_training = ["train.epochs=1", "train.min_steps=2", "train.batch_size=16", "outliers.count=20"]
        set_params(root / "params.yaml", [*(QUICK_TRAINING_PARAMS if preset == "default" else []), *short_training])
        result = run_program(python, "-m", "dvc", "repro", cwd=root, env=environment)

    assert "Version 1 is now the champion" in result.output and "Eawag" in result.output
    assert json.loads((root / "models/bundle/bundle.json").read_text("utf-8"))["classes"] == ["cyclops", "daphnia"]
    assert (pd.read_parquet(root / "data/split/roles.parquet").role == "particle").sum() == 20 * (package_type == "git")
    for text in (result.output, (root / "reports/report.html").read_text("utf-8")):
        assert ("rejection was not measured" in text) == (package_type == "wheel")


def test_scoring_install_runs_routine_and_refuses_training(workspace, classifier, tmp_path):
    source = copy_checkout(tmp_path / "source")
    environment = os.environ | {"PYTHON": sys.executable, "PYTHONPATH": "", "UV_COMPILE_BYTECODE": "0"}
    run_program(source / ("scripts/install.cmd" if WINDOWS else "scripts/install"), "--scoring", env=environment)
    installed = {path.name for path in site_packages(source / ".venv").iterdir()}
    assert "openvino" in installed and not installed & {"torch", "dvc", "mlflow", "prefect", "nvidia"}

    populate_workspace(workspace)
    planktosift = program(source / ".venv", "planktosift")
    outputs = run_routine([planktosift], workspace, env=environment)
    expected = classifier.classify(workspace / "inbox")
    assert list(outputs["classify"].anomaly_score[: len(expected)]) == pytest.approx(list(expected.anomaly_score), 1e-3)
    assert outputs["inspect"]["objects"] == outputs["report"].query("kind != 'group'")["count"].sum() == len(expected)
    assert outputs["review"][0] > outputs["review"][1] and NEW_CLASS in set(outputs["report"].label)
    for command in ("run", "up", "learn", "models"):
        assert "scoring-only" in run_program(planktosift, command, cwd=workspace, env=environment, ok=False).stderr
