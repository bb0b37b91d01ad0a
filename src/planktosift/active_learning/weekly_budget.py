"""Spending `ask.weekly_budget` on the samples that `watch` has recorded."""

import logging
import time
from collections.abc import Sequence

from planktosift.acquisition import QUESTION_BATCH_SIZE
from planktosift.config.params import AskConfig
from planktosift.config.params_file import read_params
from planktosift.history.database import open_history
from planktosift.history.review_queries import get_last_recording_time
from planktosift.labels.taxa import read_taxa
from planktosift.monitoring.watcher import WatchResult, watch_sources
from planktosift.review.queue import ReviewQueue, open_queue
from planktosift.workspace.cooperative_lock import YieldLock
from planktosift.workspace.layout import Workspace

logger = logging.getLogger(__name__)

DAY_SECONDS = 24 * 3600
WEEK_SECONDS = 7 * DAY_SECONDS
# The queue stops growing while this many weekly budgets are pending.
MAX_PENDING_WEEKS = 4
# The time slice for rescoring a backlog.
BACKLOG_SECONDS = 60
# Rescoring a backlog makes every sample recent, so only this many of the latest are considered.
MAX_RECENT_SAMPLES = 1000

# Stored keys in the queue's state. Times are POSIX seconds.
ALLOWANCE_KEY = "allowance"  # [unspent budget, time of that balance]
LAST_SELECTION_KEY = "offered"
LAST_LIMIT_CHECK_KEY = "checked"
LAST_SELECTION_HEAD_KEY = "offered head"  # The answer log's head at the last selection.


def watch_and_enqueue(
    workspace: Workspace,
    sources: Sequence[str],
    rescore: bool = False,
    engine: str = "local",
    yield_lock: YieldLock = lambda: None,
) -> WatchResult:
    """Record what is new in `sources`, and spend the accrued review budget. The caller holds the workspace lock.

    A backlog is rescored in slices of `BACKLOG_SECONDS`. Between slices, `yield_lock` lets other jobs run, and new
    files are recorded.
    """
    result = WatchResult("")
    while True:
        slice_result = watch_sources(
            workspace, sources, rescore=rescore, engine=engine, backlog_seconds=BACKLOG_SECONDS
        )
        result = slice_result.merge_earlier(result)
        config = read_params(workspace.params).ask
        if config.weekly_budget:
            with open_queue(workspace) as queue:
                result.queued_count += _spend_allowance(workspace, queue, config)
        if not result.backlog_file_count:
            return result.raise_for_failures()
        logger.info(
            f"New samples are counted. Model {result.version} has {result.backlog_file_count:,} older files to go."
        )
        yield_lock()


def _spend_allowance(workspace: Workspace, queue: ReviewQueue, config: AskConfig) -> int:
    """Enqueue images from the recent samples, and return their number.

    The allowance is a token bucket that fills at `weekly_budget` per week and holds at most `weekly_budget`. Once it
    holds one day's budget, one batch is selected from the last week's samples. The next follows when that one is
    answered, or after a day. In between, only objects that decide a limit are enqueued, which may overdraw the
    allowance by one weekly budget. Selection reads the history, so it includes what a killed run had recorded.
    """
    now = time.time()
    weekly_budget = config.weekly_budget
    daily_budget = max(weekly_budget // 7, 1)
    balance, balance_time = queue.get_state(ALLOWANCE_KEY, [weekly_budget, now])
    allowance = min(weekly_budget, balance + weekly_budget * max(now - balance_time, 0) / WEEK_SECONDS)
    batch_size = max(daily_budget, QUESTION_BATCH_SIZE)
    pending_count = queue.count_pending()
    capacity = MAX_PENDING_WEEKS * weekly_budget - pending_count
    if config.total_budget:
        capacity = min(capacity, config.total_budget - queue.count_enqueued())

    last_selection_time = queue.get_state(LAST_SELECTION_KEY, 0)
    last_limit_check_time = queue.get_state(LAST_LIMIT_CHECK_KEY, 0)
    window_start = min(last_selection_time, now - WEEK_SECONDS)
    with open_history(workspace) as connection:
        last_recording_time = get_last_recording_time(connection)
    log_head = queue.log.get_head()
    is_batch_answered = not pending_count and log_head != queue.get_state(LAST_SELECTION_HEAD_KEY, 0)
    has_new_samples = last_recording_time > last_selection_time and pending_count < batch_size
    is_selection_due = (
        allowance >= daily_budget
        and last_recording_time > window_start
        and (is_batch_answered or has_new_samples or now - last_selection_time >= DAY_SECONDS)
    )
    has_limits = any(entry.limit_per_l is not None for entry in read_taxa(workspace).entries.values())
    is_limit_check_due = has_limits and last_recording_time > last_limit_check_time
    if capacity <= 0 or not (is_selection_due or is_limit_check_due):
        return 0
    # These import SciPy, which a run that enqueues nothing does not need.
    from planktosift.abundance.series import open_series
    from planktosift.active_learning.history_selection import enqueue_candidates, enqueue_limit_candidates

    def debit_allowance(image_count: int) -> None:
        queue.set_state(ALLOWANCE_KEY, [allowance - image_count, now])

    with open_series(workspace) as series:
        series.refresh_inputs()
        is_recent = series.samples.recorded_at > (window_start if is_selection_due else last_limit_check_time)
        sample_ids = series.samples.index[is_recent].tolist()[-MAX_RECENT_SAMPLES:]
        series.update_samples(sample_ids, refit=is_selection_due)
        if is_selection_due:
            budget = int(min(allowance, capacity, batch_size))
            images = enqueue_candidates(series, queue, sample_ids, budget, debit_allowance)
            queue.set_state(LAST_SELECTION_HEAD_KEY, log_head)
        else:
            budget = int(min(daily_budget, capacity, max(allowance + weekly_budget, 0)))
            images = enqueue_limit_candidates(series, queue, sample_ids, budget, debit_allowance)
    queue.set_state(LAST_LIMIT_CHECK_KEY, now)
    queue.set_state(LAST_SELECTION_KEY, now if is_selection_due else last_selection_time)
    return len(images)
