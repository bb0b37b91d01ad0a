"""The command `planktosift ask`."""

from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

from planktosift.active_learning.cold_start import enqueue_diverse_images
from planktosift.active_learning.results import SelectionResult
from planktosift.active_learning.stream_selector import StreamSelector
from planktosift.active_learning.weekly_budget import BACKLOG_SECONDS
from planktosift.config.params import AskConfig
from planktosift.config.params_file import read_params
from planktosift.errors import ConfigurationError, UsageError
from planktosift.history.sources import SourceScope, find_watched_scopes
from planktosift.inference.shards import RequestedOutputs
from planktosift.inference.worker_pool import WorkerPool
from planktosift.io.outputs import check_output_is_not_input
from planktosift.io.predictions import open_predictions_writer
from planktosift.io.readers import check_source_exists
from planktosift.io.records import ReadReport
from planktosift.monitoring.watcher import watch_sources
from planktosift.registry.first_model import is_awaiting_first_model
from planktosift.registry.lookup import load_classifier
from planktosift.review.queue import ReviewQueue, open_queue
from planktosift.workspace.layout import Workspace
from planktosift.workspace.lock import lock_workspace


def request_labels(
    workspace: Workspace,
    sources: Sequence[str],
    budget: int,
    output_path: str | None = None,
    sample_table: str | None = None,
) -> str:
    """Enqueue at most `budget` images of `sources` (default: `watch.sources`), and return a summary.

    `output_path` is a CSV or Parquet file in which to list them. `sample_table` is the location of a sample table.
    """
    params = read_params(workspace.params)
    config = params.ask
    sources = sources or list(map(workspace.resolve_location, params.watch.sources))
    if not sources:
        raise UsageError("Name the images to ask about, or list their folders under watch.sources in params.yaml.")
    for source in sources:
        check_source_exists(source)
    if output_path:
        check_output_is_not_input(output_path, [*sources, sample_table])
    with (
        open_queue(workspace) as queue,
        open_predictions_writer(output_path, "reason", "answer") if output_path else nullcontext() as write_rows,
    ):
        if config.total_budget:
            budget = min(budget, config.total_budget - queue.count_enqueued())
            if budget <= 0:
                raise ConfigurationError(
                    f"All {config.total_budget:,} of ask.total_budget are spent. Raise it in params.yaml to continue."
                )
        if is_awaiting_first_model(workspace):
            with lock_workspace(workspace):
                result = enqueue_diverse_images(workspace, queue, sources, budget, sample_table)
        elif config.rule == "mixed" and (scopes := find_watched_scopes(workspace, sources)):
            result = _enqueue_from_history(workspace, queue, scopes, budget, sample_table)
        else:
            result = _enqueue_from_files(workspace, queue, sources, budget, sample_table=sample_table, config=config)
        if write_rows:
            write_rows((*prediction, reason, "") for prediction, reason in result.images)
        return _format_summary(result, queue.count_pending())


def _format_summary(result: SelectionResult, pending_count: int) -> str:
    reason_counts = Counter(image.reason for image in result.images)
    breakdown = ", ".join(f"{count:,} {reason}" for reason, count in reason_counts.most_common())
    lines = [
        f"Queued {len(result.images):,} of {result.candidate_count:,} images{f': {breakdown}' if breakdown else ''}.",
        *result.messages,
        f"{pending_count:,} are waiting. Next: planktosift review" if pending_count else "",
    ]
    return "\n".join(filter(None, lines))


def _enqueue_from_history(
    workspace: Workspace, queue: ReviewQueue, scopes: list[SourceScope], budget: int, sample_table: str | None
) -> SelectionResult:
    """Record what is new in the watched `scopes`, refit the counts, and select by the effect on them."""
    # These import SciPy, which `watch` does not need in a run that enqueues nothing.
    from planktosift.abundance.series import open_series
    from planktosift.active_learning.history_selection import enqueue_candidates

    with lock_workspace(workspace):
        sources = [workspace.resolve_location(scope.source) for scope in scopes]
        watch_result = watch_sources(workspace, sources, backlog_seconds=BACKLOG_SECONDS).raise_for_failures()
        with open_series(workspace, sample_table=sample_table) as series:
            series.update(refit=True)
            sample_ids = series.find_samples_in_scopes(scopes)
            images = enqueue_candidates(series, queue, sample_ids, budget)
            object_count = series.samples.objects[sample_ids].sum()
    messages = []
    if watch_result.backlog_file_count:
        messages.append(
            f"Model {watch_result.version} has yet to score {watch_result.backlog_file_count:,} older files, "
            "so none of those was chosen. `planktosift watch` scores them."
        )
    return SelectionResult(images, object_count, [*messages, watch_result.read_report.format_summary()])


def _enqueue_from_files(
    workspace: Workspace,
    queue: ReviewQueue,
    sources: Sequence[str],
    budget: int,
    *,
    sample_table: str | None,
    config: AskConfig,
) -> SelectionResult:
    """Score `sources` with the champion, without recording them, and select by `config.rule`."""
    classifier = load_classifier("champion", workspace.root)
    read_report = ReadReport()
    selector = StreamSelector(workspace, queue, classifier, config, budget)
    requested_outputs = RequestedOutputs(image_statistics=True, probabilities=True, features=True)
    with WorkerPool(classifier) as pool:
        scorer = partial(pool.score_crops, requested=requested_outputs)
        selector.consume_stream(classifier.score_sources(sources, read_report, sample_table, scorer))
    messages = []
    if selector.skipped_count:
        messages.append(f"{selector.skipped_count:,} have a label already, or were asked about before.")
    return SelectionResult(selector.enqueue_selected(), selector.crop_count, [*messages, read_report.format_summary()])
