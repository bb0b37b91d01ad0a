"""The environment variables for Prefect, MLflow and the flows. Prefect reads them on import."""

import os
from collections.abc import Mapping
from datetime import timedelta

from planktosift.workspace.layout import MODEL_NAME, Workspace
from planktosift.workspace.page_snapshots import RETENTION_DAYS

# The variables through which `planktosift up` passes each server's URL to the flows.
URL_VARIABLES = {"mlflow": "PLANKTOSIFT_MLFLOW_URL", "review": "PLANKTOSIFT_REVIEW_URL"}
# MLflow's home page is for language models, so links point here.
MODELS_PAGE = f"/#/models/{MODEL_NAME}"


def get_prefect_defaults(workspace: Workspace) -> dict[str, str]:
    """Return default values for the Prefect variables that are not already in the environment."""
    retention_seconds = int(timedelta(days=RETENTION_DAYS).total_seconds())
    defaults = {
        "PREFECT_HOME": str(workspace.prefect_home),
        "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "180",
        "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "events,flow_runs",
        "PREFECT_SERVER_SERVICES_DB_VACUUM_RETENTION_PERIOD": str(retention_seconds),
    }
    # The user's own PREFECT_HOME may hold other projects' runs, which must not be deleted.
    if "PREFECT_HOME" in os.environ:
        del defaults["PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED"]
    return {name: value for name, value in defaults.items() if name not in os.environ}


def build_service_environment(workspace: Workspace, urls: Mapping[str, str]) -> dict[str, str]:
    """Return the variables to set for every service. `urls` has the keys prefect, mlflow and review."""
    return {
        **get_prefect_defaults(workspace),
        "PREFECT_API_URL": os.environ.get("PREFECT_API_URL") or f"{urls['prefect']}/api",
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(workspace.prefect_home / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        # By default, any web site that the user visits could create and start deployments.
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": urls["prefect"],
        "PREFECT_SERVER_API_CSRF_PROTECTION_ENABLED": "true",
        "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "15",
        # MLflow's language-model features use memory and download catalogues.
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        "MLFLOW_MODEL_CATALOG_URI": "",
    } | {variable: urls[name] for name, variable in URL_VARIABLES.items()}
