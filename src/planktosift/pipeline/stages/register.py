"""Log the run, register the bundle and apply the gate, each at most once for a bundle.

This stage always runs, because DVC would skip it on a run-cache hit.
"""

import logging

from planktosift.config.params import Params
from planktosift.datasets import DATASETS
from planktosift.io.atomic import write_atomically
from planktosift.io.image_store import compute_file_digest
from planktosift.io.json_files import read_json
from planktosift.labels.log import open_log_file
from planktosift.model.bundle import Bundle, read_bundle
from planktosift.registry.registration import register_bundle
from planktosift.registry.versions import Registry
from planktosift.reporting.evaluation.summary import format_summary
from planktosift.terminal import quote_argument
from planktosift.training_data.artifacts import PackedDataset, compute_data_hashes, get_split_answers_digest_path
from planktosift.workspace.layout import Workspace

logger = logging.getLogger(__name__)


def run(workspace: Workspace, params: Params) -> None:
    bundle = read_bundle(workspace.bundle)
    registry = Registry(workspace)
    version, outcome = register_bundle(registry, params, bundle)
    if _is_trained_on_log_copy(workspace, bundle):
        with open_log_file(workspace.log_copy) as log, write_atomically(workspace.learned_log_head) as temporary_path:
            temporary_path.write_text(str(log.get_head()))

    logger.info(f"\n{format_summary(read_json(workspace.metrics))}")
    if credit := read_json(workspace.contents)["credit"]:
        logger.info(f"Data: {credit}")
    aliases = sorted(alias for alias, target in registry.get_aliases().items() if target == version)
    alias_suffix = f" ({', '.join(aliases)})" if aliases else ""
    outcome = outcome or f"This model is already version {version}{alias_suffix}."
    with write_atomically(workspace.outcome) as temporary_path:
        temporary_path.write_text(outcome, encoding="utf-8")
    logger.info(f"\n{outcome}")
    logger.info(f"Report: {workspace.report}")
    logger.info(f"Next:   {_suggest_next_command(params, None if 'champion' in aliases else version)}")


def _suggest_next_command(params: Params, version: str | None) -> str:
    """`version` is the new model's, or None if the command should use the champion."""
    if not params.data.source:
        return "planktosift watch, then planktosift report"
    source = f"data/sources/{params.data.source}.zip" if params.data.source in DATASETS else params.data.source
    model_option = f" --model {version}" if version else ""
    return f"planktosift classify {quote_argument(source)} --out predictions.csv{model_option}"


def _is_trained_on_log_copy(workspace: Workspace, bundle: Bundle) -> bool:
    """Return False if only `answers` and this stage have run since the last training, as they do for a backup."""
    digest_path = get_split_answers_digest_path(workspace)
    return (
        digest_path.exists()
        and digest_path.read_text() == compute_file_digest(workspace.answer_index)
        and bundle.lineage["data_hash"] == compute_data_hashes(PackedDataset(workspace).table)["data_hash"]
    )
