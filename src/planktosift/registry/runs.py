"""Logging a training as an MLflow run with its model."""

import json
import time
import warnings
from importlib.metadata import distribution, version

import mlflow
from mlflow.entities import Metric

from planktosift.config.params import Params, flatten_params
from planktosift.io.json_files import read_json
from planktosift.model.bundle import Bundle
from planktosift.registry import pyfunc_model
from planktosift.registry.local_store import DIGEST_TAG
from planktosift.registry.tracking import ensure_experiment
from planktosift.workspace.git import run_git
from planktosift.workspace.layout import PACKAGE_DIRECTORY, Workspace

# Planktosift is not on PyPI, so the model includes its code and lists only the dependencies of scoring.
SCORING_REQUIREMENTS = (
    "mlflow",
    "numpy",
    "opencv-python-headless",
    "openvino",
    "pandas",
    "pillow",
    "python-dateutil",
    "rich",
    "safetensors",
    "simplejpeg",
    "threadpoolctl",
)
MAX_TAG_LENGTH = 4000


def log_model_run(
    client: mlflow.MlflowClient, workspace: Workspace, bundle: Bundle, params: Params | None
) -> tuple[str, str]:
    """Log `bundle`, and return the run id and the model id. Call this inside `use_tracking_uri`.

    With `params`, the run also gets them and the workspace's metrics and reports.
    """
    experiment_id = ensure_experiment(client, workspace)
    tags = {"data_hash": bundle.lineage.get("data_hash", ""), DIGEST_TAG: bundle.digest} | _get_source_tags(workspace)
    with mlflow.start_run(experiment_id=experiment_id, tags=tags) as run:
        if params:
            _log_training(client, run.info.run_id, workspace, bundle, params)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*An input example was not provided")
            model = mlflow.pyfunc.log_model(
                name="model",
                python_model=pyfunc_model.__file__,
                artifacts={"bundle": str(bundle.directory)},
                code_paths=[str(PACKAGE_DIRECTORY)],
                pip_requirements=[f"{name}=={version(name)}" for name in SCORING_REQUIREMENTS],
                signature=pyfunc_model.SIGNATURE,
            )
    return run.info.run_id, model.model_id


def _log_training(
    client: mlflow.MlflowClient, run_id: str, workspace: Workspace, bundle: Bundle, params: Params
) -> None:
    lineage = {key: bundle.lineage[key] for key in ("device", "precision", "started_from")}
    mlflow.log_params(flatten_params(params.model_dump(exclude={"promotion", "ask", "watch", "schedules"})) | lineage)
    mlflow.log_metrics(flatten_params(read_json(workspace.metrics)))
    timestamp_ms = int(time.time() * 1000)
    curves = [
        Metric(f"train.{name}", value, timestamp_ms, epoch_metrics["epoch"])
        for epoch_metrics in read_json(workspace.training)["history"]
        for name, value in epoch_metrics.items()
        if name != "epoch"
    ]
    client.log_batch(run_id, curves)
    for path in (workspace.report, workspace.metrics, workspace.class_table, workspace.contact_sheet):
        mlflow.log_artifact(str(path), "reports")
    mlflow.log_artifacts(str(workspace.figures), "reports/figures")


def _get_source_tags(workspace: Workspace) -> dict[str, str]:
    tags = {
        "mlflow.source.git.commit": run_git(workspace.root, "rev-parse", "HEAD"),
        "uncommitted_changes": run_git(workspace.root, "status", "--porcelain", "--untracked-files=no", "."),
        "planktosift.version": version("planktosift"),
        "planktosift.commit": _get_package_commit(),
    }
    return {name: value[:MAX_TAG_LENGTH] for name, value in tags.items() if value}


def _get_package_commit() -> str | None:
    """Return Planktosift's own commit, if it runs from a checkout or was installed from a git URL."""
    if (PACKAGE_DIRECTORY.parents[1] / "pyproject.toml").exists():
        return run_git(PACKAGE_DIRECTORY, "rev-parse", "HEAD")
    origin = json.loads(distribution("planktosift").read_text("direct_url.json") or "{}")
    return origin.get("vcs_info", {}).get("commit_id")
