"""Write a fingerprint for each stage: its version, and the state of the inputs that DVC does not track."""

import logging
from collections import defaultdict
from pathlib import Path

from planktosift.config.params import Params
from planktosift.config.params_file import normalize_params_file
from planktosift.datasets import DATASETS
from planktosift.errors import ConfigurationError
from planktosift.io.image_store import compute_file_digest
from planktosift.io.readers import compute_source_fingerprint
from planktosift.io.s3 import is_s3_url
from planktosift.labels.log import open_log
from planktosift.pipeline.adopted_bundle import read_adopted_bundle
from planktosift.pipeline.backup import back_up_workspace
from planktosift.pipeline.stages import STAGE_VERSIONS
from planktosift.training_data.stream_files import list_reconnected_sources
from planktosift.workspace.layout import Workspace

logger = logging.getLogger(__name__)


def run(workspace: Workspace, params: Params) -> None:
    if normalize_params_file(workspace.params):
        logger.info("Tidied params.yaml: it now has every key, in lower case, so that DVC can track them.")
    inputs = _collect_inputs(workspace, params)
    workspace.fingerprints.mkdir(parents=True, exist_ok=True)
    for stage, version in STAGE_VERSIONS.items():
        # dvc.lock holds a hash of this text, so a change to its format reruns every stage in every workspace.
        fingerprint = f"version {version}\ninput {inputs[stage]}\n"
        (workspace.fingerprints / stage).write_text(fingerprint, "utf-8", newline="\n")
    back_up_workspace(workspace)


def _collect_inputs(workspace: Workspace, params: Params) -> defaultdict[str, list[str]]:
    """Return, by stage, strings that change whenever its external inputs do."""
    data = params.data
    inputs: defaultdict[str, list[str]] = defaultdict(list)
    for key, stage, value in (
        ("data.source", "ingest", None if data.source in DATASETS else data.source),
        ("data.samples", "ingest", data.samples),
        ("data.split", "split", data.split),
    ):
        if value:
            inputs[stage].append(compute_source_fingerprint(_resolve_existing_location(workspace, key, value)))
    if params.network.has_weights_file:
        # Weights are hashed by content, so that copying the file does not cause a retraining.
        weights_path = _resolve_existing_location(workspace, "network.weights", params.network.weights)
        inputs["train"].append(compute_file_digest(Path(weights_path)))

    with open_log(workspace) as log:
        inputs["answers"].append(log.get_fingerprint())
        # Without a library, preprocessing is inferred from the stream, which may be empty until the first answers.
        if not (data.source or log.get_head()):
            inputs["ingest"].append("no answers")
    if data.model:
        adopted_digest = read_adopted_bundle(workspace, params).digest
        inputs["ingest"].append(adopted_digest)
        inputs["train"].append(adopted_digest)
    inputs["stream"] += list_reconnected_sources(workspace)
    return inputs


def _resolve_existing_location(workspace: Workspace, key: str, value: str) -> str:
    location = workspace.resolve_location(value)
    if not (is_s3_url(location) or Path(location).exists()):
        raise ConfigurationError(f"{location}: no such file or folder. Correct {key} in params.yaml.")
    return location
