"""One run of `watch`: find new files, score them with the champion, record them, and then process the backlog."""

import hashlib
import json
import math
import os
import posixpath
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from planktosift.config.params import Params
from planktosift.config.params_file import read_params
from planktosift.errors import InputError, PlanktosiftError
from planktosift.history.database import open_history
from planktosift.history.descriptors import pack_descriptors
from planktosift.history.files import FileSelection, clear_failed_files, save_failed_files
from planktosift.history.models import prune_old_models, register_model
from planktosift.history.progress import RevisionRange, SourceProgress
from planktosift.history.sources import list_configured_sources, resolve_sources
from planktosift.history.state import get_state, set_state
from planktosift.inference.shards import RequestedOutputs
from planktosift.inference.worker_pool import WorkerPool
from planktosift.io.database import begin_transaction
from planktosift.io.filesystems import open_filesystem
from planktosift.io.filesystems.bucket import S3FileSystem
from planktosift.io.readers import ifcb, read_filesystem
from planktosift.io.records import Crop, Diagnostic, ReadReport
from planktosift.io.s3 import is_s3_url
from planktosift.io.samples.ifcb_ids import OBJECT_ID_REGEX
from planktosift.io.samples.table import SampleTable, read_sample_table
from planktosift.monitoring.pending_files import PendingFiles, open_source_filesystem
from planktosift.monitoring.reconciliation import reconcile_samples
from planktosift.monitoring.recorder import Recorder
from planktosift.monitoring.replacements import reconcile_missing_objects
from planktosift.monitoring.scanner import scan_bucket, scan_directory
from planktosift.registry.lookup import load_classifier
from planktosift.workspace.layout import Workspace

# Keys of the history's state: [fingerprint of watch.samples, digest of its sample names], and by source the digest
# with which that source was last read.
_TABLE_DIGEST_KEY = "listed samples"
_APPLIED_TABLE_DIGEST_KEY = "listed in {source}"


@dataclass
class WatchResult:
    version: str
    verdict_counts: Counter[str] = field(default_factory=Counter)
    incomplete_file_count: int = 0
    queued_count: int = 0
    read_report: ReadReport = field(default_factory=ReadReport)
    failures: list[str] = field(default_factory=list)
    """The error message of each source that failed."""
    backlog_file_count: int = 0
    """Old files that the model has yet to score."""

    def merge_earlier(self, earlier: WatchResult) -> Self:
        """Add the counts and diagnostics of an `earlier` run to this result."""
        self.verdict_counts += earlier.verdict_counts
        self.queued_count += earlier.queued_count
        self.read_report.skipped[:0] = earlier.read_report.skipped
        self.read_report.warnings[:0] = earlier.read_report.warnings
        self.deduplicate_diagnostics()
        return self

    def deduplicate_diagnostics(self) -> None:
        for diagnostics in (self.read_report.skipped, self.read_report.warnings):
            diagnostics[:] = dict.fromkeys(diagnostics)

    def format_summary(self) -> str:
        if self.verdict_counts:
            counts = (f"{self.verdict_counts[verdict]:,} {verdict}" for verdict in ("taxon", "junk", "unknown"))
            lines = [f"Model {self.version} scored {self.verdict_counts.total():,} new objects: {', '.join(counts)}."]
        else:
            lines = [f"Nothing is new to model {self.version}."]
        if self.incomplete_file_count:
            lines.append(f"{self.incomplete_file_count:,} file(s) are still arriving, and wait for the next run.")
        if self.queued_count:
            lines.append(f"Queued {self.queued_count:,} for review.")
        if diagnostics := self.read_report.format_summary():
            lines.append(diagnostics)
        return "\n".join(lines)

    def raise_for_failures(self) -> Self:
        """Raise InputError if any source failed. The message also summarizes what the other sources yielded."""
        if self.failures:
            summary = [self.format_summary()] if self.verdict_counts else []
            raise InputError("\n".join([*self.failures, *summary]))
        return self


def watch_sources(
    workspace: Workspace,
    sources: Sequence[str],
    *,
    rescore: bool = False,
    engine: str = "local",
    backlog_seconds: float = math.inf,
) -> WatchResult:
    """Score and record the new files of every source, and then the backlog. Call this inside `lock_workspace`.

    `sources` defaults to `watch.sources` if empty. `rescore` overrides a false `watch.rescore`. No part of the backlog
    starts after `backlog_seconds`. A failing source does not stop the others: see `WatchResult.raise_for_failures`.
    """
    params = read_params(workspace.params)
    classifier = load_classifier("champion", workspace.root)
    with open_history(workspace) as connection, WorkerPool(classifier, engine) as pool:
        run = _WatchRun(workspace, connection, params, pool, resolve_sources(workspace, connection, params, sources))
        run.apply_to_sources(run.process_new_files)
        deadline = time.monotonic() + backlog_seconds
        run.apply_to_sources(partial(run.process_backlog, rescore=rescore or params.watch.rescore, deadline=deadline))
    run.result.deduplicate_diagnostics()
    return run.result


def score_and_record(recorder: Recorder, crops: Iterable[Crop], pool: WorkerPool) -> Counter[str]:
    """Score and store the unrecorded `crops`. Return the verdict counts of the objects that are new to the model."""
    feature_mean = pool.classifier.bundle.reference.feature_mean
    requested = RequestedOutputs(
        sizes=True, image_statistics=True, encode_descriptors=partial(pack_descriptors, mean=feature_mean)
    )
    scored_crops = pool.score_crops(recorder.filter_unrecorded(crops), recorder.read_report, requested)
    return Counter(prediction.verdict for prediction in recorder.record_predictions(scored_crops))


class _WatchRun:
    def __init__(
        self, workspace: Workspace, connection: sqlite3.Connection, params: Params, pool: WorkerPool, sources: list[str]
    ) -> None:
        self._workspace = workspace
        self._connection = connection
        self._params = params
        self._pool = pool
        self._sources = sources
        self._active_sources = {*sources, *list_configured_sources(workspace, params)}
        self._model = register_model(connection, pool.classifier.bundle, pool.classifier.version)
        self._table_location = params.watch.samples and workspace.resolve_location(params.watch.samples)
        self._table_digest = self._update_table_digest()
        self.result = WatchResult(self._model.version)

    def apply_to_sources(self, process_source: Callable[[str], None]) -> None:
        """Call `process_source` on each source. A source that fails is reported, and omitted from later calls."""
        for source in list(self._sources):
            try:
                process_source(source)
            except PlanktosiftError as error:
                self.result.failures.append(str(error))
                self._sources.remove(source)

    def process_new_files(self, source: str) -> None:
        self._scan_source(source)
        progress = SourceProgress(self._connection, self._model.model_id, source)
        revisions = progress.get_new_range()
        selection = FileSelection(self._connection, source)
        selection.add_revisions(revisions)
        selection.add_files_below_tables()
        selection.add_failed_files()
        # A sample table with new rows may match images that were assigned to their directories.
        if self._table_digest != get_state(self._connection, _APPLIED_TABLE_DIGEST_KEY.format(source=source)):
            selection.add_files_without_declared_sample()
        self._process_files(selection, progress, revisions, is_backlog=False)

    def process_backlog(self, source: str, *, rescore: bool, deadline: float) -> None:
        """Score parts of the backlog until it is empty, or `time.monotonic()` reaches `deadline`."""
        progress = SourceProgress(self._connection, self._model.model_id, source)
        while progress.get_backlog(rescore=rescore) and time.monotonic() < deadline:
            revisions = progress.get_next_part()
            selection = FileSelection(self._connection, source)
            selection.add_revisions(revisions)
            self._process_files(selection, progress, revisions, is_backlog=True)
        self.result.backlog_file_count += progress.count_backlog_files(rescore=rescore)
        if rescore and not progress.unread_ranges:
            with begin_transaction(self._connection):
                prune_old_models(self._connection, self._model, source)

    @cached_property
    def _sample_table(self) -> SampleTable | None:
        return read_sample_table(self._table_location) if self._table_location else None

    def _update_table_digest(self) -> str | None:
        """Return a digest of the sample names in `watch.samples`. Parse the table only if its file has changed."""
        if not self._table_location:
            return None
        fingerprint = open_filesystem(self._table_location, open_archive=False).compute_fingerprint()
        stored_fingerprint, digest = get_state(self._connection, _TABLE_DIGEST_KEY, [None, None])
        if stored_fingerprint != fingerprint and self._sample_table:
            digest = hashlib.sha256(json.dumps(list(self._sample_table.metadata)).encode()).hexdigest()
            set_state(self._connection, _TABLE_DIGEST_KEY, [fingerprint, digest])
        return digest

    def _scan_source(self, source: str) -> None:
        if is_s3_url(source):
            scan_bucket(self._connection, source, S3FileSystem(source, build_index=False))
            return
        root = Path(self._workspace.resolve_location(source))
        if not root.is_dir():
            raise InputError(f"{root}: no such folder. If it is on a share, mount it; else correct watch.sources.")
        scan = scan_directory(self._connection, source, root, self._params.watch.settle_seconds)
        self.result.incomplete_file_count += scan.incomplete_file_count
        self.result.read_report.skipped += scan.skipped
        if _is_directory_empty(root):
            reason = "the folder is empty. If it is on a share or another disk, mount that"
            self.result.read_report.warnings.append(Diagnostic(source, str(root), reason))

    def _process_files(
        self, selection: FileSelection, progress: SourceProgress, revisions: RevisionRange, *, is_backlog: bool
    ) -> None:
        """Score and record `selection`, and mark `revisions` as read.

        A kill before the final transaction leaves the samples unfinished, and the next run reads their files again.
        """
        connection = self._connection
        source = selection.source
        filesystem = PendingFiles(selection, open_source_filesystem(self._workspace, source))
        recorder = Recorder(connection, self._model, source, filesystem.get_revision, backlog_revision=revisions.after)
        if not selection.is_empty():
            crops = read_filesystem(filesystem, recorder.read_report, self._sample_table, keep_duplicates=True)
            self.result.verdict_counts += score_and_record(recorder, crops, self._pool)
        with begin_transaction(connection):
            reconcile_missing_objects(recorder, selection)
            reconcile_samples(recorder, self._active_sources)
            if not is_backlog:
                clear_failed_files(connection, source)
                set_state(connection, _APPLIED_TABLE_DIGEST_KEY.format(source=source), self._table_digest)
            # A failure can be transient, as with an incomplete copy or an unmounted disk.
            save_failed_files(connection, self._model.model_id, source, _find_failed_paths(recorder, filesystem))
            progress.mark_read(revisions)
        self.result.read_report.skipped += recorder.read_report.skipped
        self.result.read_report.warnings += recorder.read_report.get_all_warnings()


def _is_directory_empty(directory: Path) -> bool:
    """Read at most one entry. `Path.iterdir` would list the whole directory on every idle run."""
    with os.scandir(directory) as entries:
        return next(entries, None) is None


def _find_failed_paths(recorder: Recorder, filesystem: PendingFiles) -> set[str]:
    """Return the paths that the run skipped, and all files of each IFCB bin that had a failure."""
    skipped = recorder.read_report.skipped
    failed_paths = {diagnostic.path for diagnostic in skipped if diagnostic.source == recorder.source}
    failed_bins = {match["bin"] for path in failed_paths if (match := OBJECT_ID_REGEX.match(path))}
    for file in filesystem.list_files(*ifcb.SUFFIXES, include_claimed=True):
        stem = posixpath.splitext(file.path)[0]
        if stem in failed_paths or posixpath.basename(stem) in failed_bins:
            failed_paths.add(file.path)
    return failed_paths
