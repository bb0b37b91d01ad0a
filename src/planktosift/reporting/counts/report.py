"""Update the estimates, and write the tables and the page in reports/counts."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd

from planktosift.abundance.accuracy import Accuracy, compute_accuracy, store_accuracy_history
from planktosift.abundance.newcomers import SEARCH_CACHE_KEY
from planktosift.abundance.notices import Notice, find_notices
from planktosift.abundance.series import Series, iter_batch_slices, open_series
from planktosift.acquisition import QUESTION_BATCH_SIZE
from planktosift.history.sample_tables import check_table_matches
from planktosift.history.samples import KEY_COLUMNS, METADATA_COLUMNS
from planktosift.history.state import get_state, set_state
from planktosift.io.atomic import write_atomically
from planktosift.io.numbers import round_significant
from planktosift.io.samples.table import read_sample_table
from planktosift.reporting.counts.methods import render_methods
from planktosift.reporting.counts.page import render_page
from planktosift.reporting.counts.rounding import MIN_COUNT, round_counts
from planktosift.reporting.counts.table_files import needs_byte_order_mark, split_into_blocks, write_blocks, write_table
from planktosift.statistics.audit import TARGET_ERROR
from planktosift.workspace.layout import Workspace

MAX_PRINTED_NOTICES = 5
MAX_PRINTED_SAMPLES = 5


@dataclass(frozen=True)
class Report:
    samples: pd.DataFrame
    """The rows of samples.csv."""
    notices: pd.DataFrame
    """The rows of notices.csv."""
    warnings: list[str]
    directory: Path

    def get_totals(self) -> dict[str, int]:
        sums = {name: int(self.samples[name].sum()) for name in ("objects", "taxa", "junk", "unknown")}
        return {"samples": len(self.samples), **sums, "notices": len(self.notices)}

    def describe(self) -> str:
        summary = f"{len(self.samples):,} samples with {self.samples.objects.sum():,} objects"
        if versions := sorted(self.samples.model_version.unique()):
            summary += f", all by model {versions[0]}" if len(versions) == 1 else f", by models {', '.join(versions)}"
        lines = [f"{summary}.", *self.warnings]
        if len(self.notices):
            lines.append(f"{len(self.notices):,} notice(s). The latest:")
            latest_notices = self.notices.tail(MAX_PRINTED_NOTICES).itertuples()
            lines += [f"  {notice.kind}, {notice.sample}: {notice.text}" for notice in latest_notices]
        lines += [f"Counts: {self.directory / 'counts.csv'}", f"Page:   {self.directory / 'index.html'}"]
        return "\n".join(lines)


def write_report(workspace: Workspace, ref: str, sample_table: str | None) -> Report:
    """Write the report for the model `ref`. The caller holds the workspace's lock."""
    with open_series(workspace, ref, sample_table) as series:
        if location := series.params.watch.samples:
            check_table_matches(series.connection, location, read_sample_table(workspace.resolve_location(location)))
        series.update(refit=True)
        accuracy = compute_accuracy(series)
        store_accuracy_history(series, accuracy)
        newcomer_cache = get_state(series.connection, SEARCH_CACHE_KEY, {})
        notices = find_notices(series, newcomer_cache)
        set_state(series.connection, SEARCH_CACHE_KEY, newcomer_cache)
        samples = _build_sample_table(series, notices, accuracy)
        warnings = list(_iter_warnings(series, accuracy))
        text_by_filename = {
            "accuracy.json": json.dumps(accuracy.summary, indent=1, ensure_ascii=False) + "\n",
            "methods.md": render_methods(series, accuracy)[1],
            "index.html": render_page(series, samples, notices, warnings),
        }
        _write_tables(series, samples)
    notice_table = _build_notice_table(notices, samples)
    write_table(workspace.counts / "notices.csv", notice_table)
    for filename, text in text_by_filename.items():
        with write_atomically(workspace.counts / filename) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")
    return Report(samples, notice_table, warnings, workspace.counts)


def _write_tables(series: Series, samples: pd.DataFrame) -> None:
    output_directory = series.workspace.counts
    index_directory = series.workspace.lock.with_name("counts")
    sign_offs = pd.DataFrame(
        [(*key, repr(signers)) for key, signers in series.sign_offs.items()],
        columns=[*KEY_COLUMNS, "signers"],
        dtype=str,
    )
    checksums = series.read_stored_column("stamp", samples.index)
    inputs = samples[[*KEY_COLUMNS, "time", "volume_ml", "model_version"]]
    inputs = inputs.join(sign_offs.set_index(KEY_COLUMNS), on=KEY_COLUMNS).assign(checksum=checksums)
    blocks = split_into_blocks(inputs, series.samples.moment, series.kinds)
    keys_need_bom = needs_byte_order_mark(*(samples[name] for name in KEY_COLUMNS))

    write_blocks(
        output_directory / "counts.csv",
        blocks,
        lambda sample_ids: round_counts(series.read_counts(sample_ids)).drop(columns="number"),
        index_path=index_directory / "counts.json",
        with_bom=keys_need_bom or needs_byte_order_mark(series.kinds, sign_offs.signers),
        parquet_directory=output_directory / "counts.parquet",
    )
    write_blocks(
        output_directory / "spectra.csv",
        blocks,
        partial(_build_spectrum_table, series),
        index_path=index_directory / "spectra.json",
        with_bom=keys_need_bom,
    )
    write_blocks(
        output_directory / "samples.csv",
        split_into_blocks(samples, series.samples.moment),
        lambda sample_ids: samples.loc[sample_ids],
        index_path=index_directory / "samples.json",
        with_bom=keys_need_bom or needs_byte_order_mark(samples.station, samples.bloom, samples.remarks),
    )
    # The app updates estimates without waiting for a report. A block may then differ from what its key implies.
    if checksums != series.read_stored_column("stamp", samples.index):
        shutil.rmtree(index_directory)


def _build_sample_table(series: Series, notices: list[Notice], accuracy: Accuracy) -> pd.DataFrame:
    samples = series.samples[[*KEY_COLUMNS, *METADATA_COLUMNS, "objects"]].copy()
    counts = series.read_sum("count")
    for column, kind in {"taxa": "taxon", "junk": "junk", "unknown": "unknown"}.items():
        samples[column] = counts.sum(1, int, where=np.equal(list(series.kinds.values()), kind))
    for kind in ("drift", "bloom"):
        by_sample = groupby((notice for notice in notices if notice.kind == kind), lambda notice: notice.sample_id)
        summaries = {sample_id: ", ".join(notice.summary for notice in group) for sample_id, group in by_sample}
        samples[kind] = pd.Series(summaries, dtype=str).reindex(samples.index, fill_value="")
    samples = samples.assign(remarks=series.samples.remarks, model_version=series.samples.model_version)
    return samples.join(accuracy.sample_errors)


def _build_notice_table(notices: list[Notice], samples: pd.DataFrame) -> pd.DataFrame:
    rows = [(notice.sample_id, notice.kind, notice.label, notice.text) for notice in notices]
    table = pd.DataFrame(rows, columns=["sample_id", "kind", "label", "text"]).astype({"sample_id": int})
    return table.join(samples[KEY_COLUMNS], on="sample_id")[["kind", "sample", "label", "text", "source"]]


def _build_spectrum_table(series: Series, sample_ids: pd.Index) -> pd.DataFrame:
    amounts = ["adjusted", "biovolume_mm3"]
    spectra = zip(sample_ids, map(json.loads, series.read_stored_column("spectrum", sample_ids)), strict=True)
    rows = [(sample_id, *size_class) for sample_id, spectrum in spectra for size_class in spectrum]
    table = pd.DataFrame(rows, columns=["sample_id", "diameter_min_um", *amounts]).astype(float)
    table = table.astype({"sample_id": int})
    table = table.join(series.samples.loc[sample_ids, [*KEY_COLUMNS, "time", "volume_ml"]], on="sample_id")
    table.loc[table.adjusted < MIN_COUNT, amounts] = 0
    return table[[*KEY_COLUMNS, "time", "diameter_min_um"]].assign(
        diameter_max_um=2 * table.diameter_min_um,
        adjusted=table.adjusted.round(1),
        **{f"{name}_per_l": round_significant((1000 * table[name] / table.volume_ml).to_numpy()) for name in amounts},
    )


def _describe_accuracy(accuracy: Accuracy) -> str:
    summary = accuracy.summary
    error = f"about {summary['error']}% wrong ({summary['error_low']} to {summary['error_high']}%)"
    if not summary["measured"]:
        budget = min(QUESTION_BATCH_SIZE, accuracy.unanswered_count)
        return (
            f"These counts are not checked yet, and may be {error}. Unusual images may be changed taxa or debris, and "
            f"those two readings differ by {summary['disagreement']}% of the organisms. {budget} answers will settle "
            f"it: `planktosift ask --budget {budget}`, then `planktosift review`."
        )
    text = f"By the audit's {summary['audited']:,} answers, the counts are {error}."
    if summary["skipped"]:
        text += f" The upper bound allows for {summary['skipped']:,} skipped question(s)."
    if summary["answers_needed"]:
        text += f" About {summary['answers_needed']:,} more answers would bring that under {TARGET_ERROR:g}%."
    return text


def _iter_warnings(series: Series, accuracy: Accuracy) -> Iterator[str]:
    if accuracy.unanswered_count:
        yield _describe_accuracy(accuracy)
    recorded = series.recorded_samples
    unfinished_names = recorded["sample"][~recorded.finished & ~recorded.excluded]
    if len(unfinished_names):
        yield (
            f"{len(unfinished_names):,} sample(s) are left out until `planktosift watch` has read them whole: "
            f"{', '.join(unfinished_names[:MAX_PRINTED_SAMPLES])}."
        )
    if recorded.excluded.any():
        yield f"{recorded.excluded.sum():,} sample(s) are excluded. `planktosift samples` lists them."

    has_volume = series.samples.volume_ml.notna()
    has_limits = any(series.classes.table.get_entry(name).limit_per_l is not None for name in series.kinds)
    if has_limits and not has_volume.all():
        yield f"{(~has_volume).sum():,} sample(s) have no volume, and so could not be checked against the limits."
    sample_ids = series.samples.index[has_volume]
    biovolumes = (series.read_sum("biovolume_mm3", sample_ids[batch]) for batch in iter_batch_slices(len(sample_ids)))
    if len(sample_ids) and all(np.isnan(batch[:, : len(series.classes.taxa)]).all() for batch in biovolumes):
        yield "Biovolumes need a pixel size. Set image.pixel_um in params.yaml, or pixel_um in the sample table."

    for diagnostic in series.sample_table.diagnostics if series.sample_table else []:
        yield f"{diagnostic.path}: {diagnostic.reason}."
    yield from series.classes.table.describe_unmatched_rows(series.classes.columns)
