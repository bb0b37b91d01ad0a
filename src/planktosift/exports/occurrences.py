"""Export of the abundance estimates of samples, as a Darwin Core archive for OBIS."""

import tempfile
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import batched
from pathlib import Path

import numpy as np
import pandas as pd

from planktosift.abundance.accuracy import compute_accuracy
from planktosift.abundance.series import Series, open_series
from planktosift.abundance.sums import SUM_NAMES, compute_count_table
from planktosift.errors import InputError
from planktosift.exports.dwc import DatasetMetadata, Event, Record, TaxonEstimate, write_dwc_archive
from planktosift.history.database import open_history_file
from planktosift.history.models import register_model
from planktosift.history.sources import find_watched_scopes
from planktosift.inference.worker_pool import WorkerPool
from planktosift.io.database import begin_transaction
from planktosift.io.filesystems import open_filesystem
from planktosift.io.inspection import check_readable
from planktosift.io.readers import read_filesystem
from planktosift.io.samples.table import read_sample_table
from planktosift.labels.log import open_log
from planktosift.labels.taxa import Taxa, read_taxa_table
from planktosift.monitoring.reconciliation import reconcile_samples
from planktosift.monitoring.recorder import Recorder
from planktosift.monitoring.watcher import score_and_record, watch_sources
from planktosift.registry.lookup import load_classifier
from planktosift.reporting.counts.methods import render_methods
from planktosift.reporting.counts.rounding import round_counts
from planktosift.workspace.layout import Workspace
from planktosift.workspace.lock import lock_workspace
from planktosift.workspace.template_files import copy_template

__all__ = ["DatasetMetadata", "export_occurrences"]

EVENT_BATCH_SIZE = 256


type LabelsByTaxon = dict[tuple[str, str], list[str]]
"""The classes that have each (scientific name, LSID)."""


def export_occurrences(
    workspace: Workspace,
    sources: Sequence[str],
    output: str,
    dataset: DatasetMetadata,
    *,
    taxa: str | None = None,
    samples: str | None = None,
    model: str = "champion",
) -> str:
    """Write the samples of `sources`, or all watched samples if it is empty, to `output`. Return a summary.

    `taxa` is the location of a table of scientific names that replaces taxa.csv, and `samples` that of a sample table.
    """
    taxa_override = read_taxa_table(taxa) if taxa else None
    scopes = find_watched_scopes(workspace, sources)
    read_summary = ""
    with ExitStack() as stack:
        if scopes:
            stack.enter_context(lock_workspace(workspace))
            result = watch_sources(workspace, [workspace.resolve_location(scope.source) for scope in scopes])
            result.raise_for_failures()
            read_summary = result.read_report.format_summary()
        if scopes or not sources:
            series = stack.enter_context(open_series(Workspace.find(workspace.root), model, samples))
        else:
            series, read_summary = stack.enter_context(_open_temporary_series(workspace, sources, samples, model))
        series.update(refit=True)
        sample_ids = series.find_samples_in_scopes(scopes) if scopes else series.samples.index.tolist()
        labels_by_taxon = _group_labels_by_taxon(series, taxa_override or series.classes.table, taxa or "taxa.csv")
        if not sample_ids:
            raise InputError("There is no sample to export.")
        method = render_methods(series, compute_accuracy(series))[0]
        sample_names = series.samples["sample"][sample_ids]
        events = (
            event
            for batch in batched(sample_ids, EVENT_BATCH_SIZE, strict=False)
            for event in _iter_events(series, list(batch), labels_by_taxon)
        )
        summary = write_dwc_archive(events, set(sample_names[sample_names.duplicated()]), output, dataset, method)
    return "\n".join(filter(None, [summary, read_summary]))


@contextmanager
def _open_temporary_series(
    workspace: Workspace, sources: Sequence[str], samples: str | None, model: str
) -> Generator[tuple[Series, str]]:
    """Record unwatched `sources` in a temporary history. Yield its series, and the summary of reading them."""
    classifier = load_classifier(model, workspace.root)
    sample_table = read_sample_table(samples) if samples else None
    with tempfile.TemporaryDirectory() as directory, open_history_file(Path(directory, "history.db")) as connection:
        if not workspace.exists():
            workspace = Workspace(Path(directory))
            copy_template(workspace)
        model_record = register_model(connection, classifier.bundle, classifier.version)
        read_summaries = []
        for filesystem in map(open_filesystem, dict.fromkeys(sources)):
            recorder = Recorder(connection, model_record, filesystem.name, get_revision=lambda crop: 1)
            read_report = recorder.read_report
            with WorkerPool(classifier) as pool:
                crops = read_filesystem(filesystem, read_report, sample_table, keep_duplicates=True)
                score_and_record(recorder, crops, pool)
            object_count = sum(sample.objects for sample in read_report.samples.values())
            check_readable(object_count, [filesystem.name], read_report)
            with begin_transaction(connection):
                reconcile_samples(recorder, sources)
            read_summaries.append(read_report.format_summary())
        with open_log(workspace) as log:
            series = Series(workspace, connection, log, (classifier.bundle, classifier.version), samples)
            yield series, "\n".join(filter(None, read_summaries))


def _group_labels_by_taxon(series: Series, taxa: Taxa, taxa_location: str) -> LabelsByTaxon:
    """Group the taxon classes of `series` by their scientific names in `taxa`, omitting classes without one."""
    labels = series.classes.taxa
    # A row may have a former name of its class. A row with the current name takes precedence.
    entry_by_label = {series.classes.table.get_current_name(label): taxa.get_entry(label) for label in taxa.entries}
    entry_by_label |= {label: taxa.get_entry(label) for label in labels if label in taxa.entries}
    if missing_labels := [label for label in labels if label not in entry_by_label]:
        raise InputError(
            f"{taxa_location} has no row for: {', '.join(missing_labels)}. Give each its scientificName and "
            "scientificNameID, or leave both empty to leave it out."
        )
    labels_by_taxon = defaultdict(list)
    for label in labels:
        entry = entry_by_label[label]
        if entry.scientific_name:
            labels_by_taxon[entry.scientific_name, entry.scientific_name_id].append(label)
    if not labels_by_taxon:
        raise InputError(f"{taxa_location} gives no taxon a scientificName and a scientificNameID. Fill them in.")
    return labels_by_taxon


def _iter_events(series: Series, sample_ids: list[int], labels_by_taxon: LabelsByTaxon) -> Iterator[Event]:
    samples = series.samples.loc[sample_ids]
    taxon_count = len(labels_by_taxon)
    # Taxa x classes.
    is_member = np.array([[name in labels for name in series.kinds] for labels in labels_by_taxon.values()])
    class_sums = series.read_sums(sample_ids)
    # Samples x SUM_NAMES x taxa.
    taxon_sums = np.stack([class_sums[..., mask].sum(2) for mask in is_member], 2)
    # Every class repeats its sample's number of unanswered objects, so that is averaged and not summed.
    taxon_sums[:, SUM_NAMES.index("unanswered")] /= is_member.sum(1)
    sums = {name: taxon_sums[:, index].ravel() for index, name in enumerate(SUM_NAMES)}
    volumes_l = samples.volume_ml.to_numpy().repeat(taxon_count) / 1000
    table = round_counts(compute_count_table(sums, volumes_l)).assign(
        by_people=sums["by_people"].astype(int),
        is_present=lambda rows: rows.adjusted_low > 0,
    )
    for sample, rows in zip(_to_records(samples), batched(_to_records(table), taxon_count, strict=True), strict=True):
        estimates = [
            TaxonEstimate(scientific_name, lsid, labels, row)
            for ((scientific_name, lsid), labels), row in zip(labels_by_taxon.items(), rows, strict=True)
        ]
        yield Event(sample, sample["model_version"], estimates)


def _to_records(table: pd.DataFrame) -> list[Record]:
    """Return the rows of `table` as dicts, with None for missing values."""
    columns = list(table)
    rows = table.astype(object).where(table.notna(), None).to_numpy().tolist()
    return [dict(zip(columns, row, strict=True)) for row in rows]
