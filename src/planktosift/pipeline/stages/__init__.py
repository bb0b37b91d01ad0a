"""The stages of dvc.yaml: one module each, with a function `run(workspace, params)`. They import no Prefect."""

import importlib

from planktosift.config.params_file import read_params
from planktosift.errors import UsageError, suggest_name
from planktosift.workspace.layout import Workspace

# Raise a stage's version when a code change should replace the outputs that workspaces already have. Their next
# `dvc repro` then reruns it, and every later stage whose inputs change. One version covers a stage's adaptation too.
STAGE_VERSIONS = {
    "ingest": 1,
    "answers": 1,
    "split": 1,
    "stream": 1,
    "generate": 1,
    "train": 1,
    "embed": 1,
    "fit": 1,
    "evaluate": 1,
}
# The first and the last always run, so they have no version.
STAGES = ("check", *STAGE_VERSIONS, "register")
# With data.model set, these are replaced by the modules of the same names in `adaptation`.
ADAPTATION_STAGES = ("generate", "train", "embed", "fit")


def run_stage(name: str, workspace: Workspace) -> None:
    if name not in STAGES:
        raise UsageError(f"There is no stage '{name}'. {suggest_name(name, STAGES)}")
    params = read_params(workspace.params)
    package = f"{__name__}.adaptation" if params.data.model and name in ADAPTATION_STAGES else __name__
    importlib.import_module(f"{package}.{name}").run(workspace, params)
