"""The functions that a workspace's flows/ call. Their names and parameters are stable across releases.

Each takes the workspace's directory as `root`, must run inside a Prefect flow, and returns that flow's final state.
"""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from prefect import State, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, Failed

from planktosift.config.params_file import read_params
from planktosift.errors import JobError
from planktosift.history.backup import restore_history
from planktosift.pipeline.dvc.runner import read_stage_names, run_dvc_repro
from planktosift.services.artifacts import Link, create_page_link, publish_model, publish_notices, publish_summary
from planktosift.services.jobs import run_job
from planktosift.workspace.cooperative_lock import YieldLock
from planktosift.workspace.layout import Workspace
from planktosift.workspace.param_overrides import apply_overrides

__all__ = ["learn", "report", "train", "watch"]

logger = logging.getLogger(__name__)


def watch(root: Path, sources: Sequence[str] | None = None, rescore: bool = False) -> State[Any]:
    """Classify the new files in `sources` (by default `watch.sources`), and fill the review queue.

    `rescore` also scores old files again, whatever `watch.rescore` is.
    """

    def run_watch(workspace: Workspace, yield_lock: YieldLock) -> None:
        from planktosift.active_learning import run_cold_start, watch_and_enqueue

        links = {"Review the queue": Link("review", "/")}
        if cold_start_message := run_cold_start(workspace):
            publish_summary("watch", cold_start_message, links=links)
            return
        if not (sources or read_params(workspace.params).watch.sources):
            publish_summary("watch", "Nothing to watch. List folders under watch.sources in params.yaml.")
            return
        locations = list(map(workspace.resolve_location, sources or []))
        result = watch_and_enqueue(workspace, locations, rescore, yield_lock=yield_lock)
        metrics = {**result.verdict_counts, "queued": result.queued_count, "skipped": len(result.read_report.skipped)}
        publish_summary("watch", result.format_summary(), metrics, links)

    return run_job(root, "watch", run_watch)


def report(root: Path, model: str = "champion") -> State[Any]:
    """Write the counts and their page for `model`, an alias or a version."""

    def run_report(workspace: Workspace, _: YieldLock) -> None:
        from planktosift.reporting.counts.report import write_report

        restore_history(workspace)
        if not workspace.history.exists():
            publish_summary("report", "Nothing has been watched yet.")
            return
        result = write_report(workspace, model, None)
        link = create_page_link(workspace, workspace.counts / "index.html")
        publish_summary("report", result.describe(), result.get_totals(), {"Counts over time": link})
        publish_notices(workspace)

    return run_job(root, "report", run_report)


def learn(root: Path, when_full: bool = True) -> State[Any]:
    """Train a round on the new answers. With `when_full`, do so only if there are `ask.buffer` of them."""

    def run_learn(workspace: Workspace, _: YieldLock) -> None:
        from planktosift.pipeline.rounds import run_round

        if skip_reason := run_round(workspace, when_full, logger.info):
            publish_summary("learn", skip_reason)
        else:
            publish_model("learn", workspace)

    return run_job(root, "learn", run_learn)


def train(root: Path, changes: Sequence[str] | None = None) -> State[Any]:
    """Run each stage of dvc.yaml as a task. `changes` are KEY=VALUE edits to params.yaml, reverted on failure."""

    def run_train(workspace: Workspace, _: YieldLock) -> None:
        with apply_overrides(workspace, changes or []):
            for name in read_stage_names(workspace):
                state = _run_stage(workspace, name, return_state=True)
                if not state.is_completed():
                    raise JobError(state.message)
        publish_model("train", workspace)

    return run_job(root, "train", run_train)


# DVC decides what is up to date, so Prefect caches nothing.
@task(name="stage", task_run_name="{name}", cache_policy=NO_CACHE)
def _run_stage(workspace: Workspace, name: str) -> State[Any]:
    failure = run_dvc_repro(workspace, ["--single-item", name], get_run_logger().info)
    return Failed(message=str(failure)) if failure else Completed()
