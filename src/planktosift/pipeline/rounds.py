"""Training rounds: the stages of dvc.yaml, with training warm-started from the champion."""

from collections.abc import Callable, Sequence

from planktosift.config.params_file import read_params
from planktosift.labels.log import open_log
from planktosift.pipeline.dvc.runner import run_dvc_repro
from planktosift.pipeline.run_options import RunOptions, publish_run_options
from planktosift.registry.first_model import is_awaiting_first_model
from planktosift.registry.lookup import find_bundle
from planktosift.workspace.layout import Workspace
from planktosift.workspace.next_steps import describe_missing_model


def run_round(workspace: Workspace, when_full: bool, on_output: Callable[[str], None]) -> str | None:
    """Run a round if there are new labels, or else return why not. Call this inside `lock_workspace`.

    Args:
        when_full: Whether to require ask.buffer new labels.
        on_output: Called with each line of output.
    """
    params = read_params(workspace.params)
    champion = None if is_awaiting_first_model(workspace) else find_bundle("champion", workspace.root)[0]
    learned_head = int(workspace.learned_log_head.read_text()) if workspace.learned_log_head.exists() else 0
    with open_log(workspace) as log:
        new_label_count = log.count_labels_since(learned_head)
        audit_count, agreement_count = log.count_audit_agreement(learned_head)
    if not (new_label_count or champion):
        return describe_missing_model(workspace)
    if not new_label_count:
        return "No new labels since the last round. Get some with `planktosift ask` and `planktosift review`."
    if when_full and new_label_count < params.ask.buffer:
        return f"{new_label_count:,} new labels. A scheduled round waits for {params.ask.buffer:,} (ask.buffer)."
    on_output(f"Learning from {new_label_count:,} new labels.")
    if audit_count:
        on_output(f"Of the {audit_count:,} audit answers that the model had named, it had {agreement_count:,} right.")
        on_output("Audit answers judge the new model, and never train it.")
    with publish_run_options(workspace, RunOptions(start_bundle=champion.directory if champion else None)):
        reproduce_stages(workspace, [], on_output, prune=True)
    return None


def run_full_training(workspace: Workspace, on_output: Callable[[str], None]) -> None:
    """Train from the start, even if DVC finds every stage up to date. Call this inside `lock_workspace`."""
    reproduce_stages(workspace, ["answers"], on_output)
    reproduce_stages(workspace, ["--force", "--single-item", "split"], on_output)
    with publish_run_options(workspace, RunOptions(redraw_stream=True)):
        reproduce_stages(workspace, ["--force", "--single-item", "stream"], on_output)
    reproduce_stages(workspace, ["generate"], on_output)
    reproduce_stages(workspace, ["--force", "--single-item", "train"], on_output)
    reproduce_stages(workspace, [], on_output)


def reproduce_stages(
    workspace: Workspace, arguments: Sequence[str], on_output: Callable[[str], None], *, prune: bool = False
) -> None:
    """Call `run_dvc_repro`, and raise its `StageError` if it fails. Call this inside `lock_workspace`."""
    if error := run_dvc_repro(workspace, arguments, on_output, prune=prune):
        raise error
