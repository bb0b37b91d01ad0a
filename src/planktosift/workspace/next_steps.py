"""Describe the next step for a workspace that has no model."""

from planktosift.config.params_file import read_params
from planktosift.workspace.layout import Workspace

LABELLING_HINT = "Queue some images with `planktosift ask --budget 300`, and name them with `planktosift review`."


def is_cold_start(workspace: Workspace) -> bool:
    """Return whether the first model must be trained on answers alone: data.source and data.model are both empty."""
    data = read_params(workspace.params).data
    return not (data.source or data.model)


def describe_missing_model(workspace: Workspace) -> str:
    if workspace.exists() and is_cold_start(workspace):
        return f"There is no model yet. {LABELLING_HINT} Then `planktosift learn` trains the first one."
    return "No model is registered yet. Run `dvc repro` first, or `dvc pull` in a clone."
