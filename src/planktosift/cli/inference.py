"""Commands that read sources and classify them."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Annotated

from typer import Option, Typer

from planktosift.cli.common import (
    ClassLevelOption,
    EngineOption,
    ModelOption,
    SamplesOption,
    SourcesArgument,
    print_lines,
    print_table,
)
from planktosift.errors import UsageError, WorkspaceError

app = Typer()
MAX_TABLE_ROWS = 10


@app.command("inspect")
def inspect_sources(
    sources: SourcesArgument,
    as_json: Annotated[bool, Option("--json", description="Print JSON, with every label, sample and file.")] = False,
    samples: SamplesOption = None,
    class_level: ClassLevelOption = "auto",
) -> None:
    """Show what would be read, and what would not."""
    from planktosift.io import inspection
    from planktosift.io.class_directories import validate_class_level
    from planktosift.io.records import ReadReport, format_diagnostics

    try:
        class_level = validate_class_level(class_level)
    except ValueError as error:
        raise UsageError(f"--class-level is '{class_level}': {error}.") from error
    read_report = ReadReport()
    inventory = inspection.inspect_sources(sources, read_report, samples, class_level)
    if as_json:
        print(json.dumps(inventory, indent=1))
        return
    label_counts = Counter(inventory["labels"])
    counted_samples = read_report.get_counted_samples()
    print(f"{inventory['objects']:,} objects, {len(label_counts)} labels, {len(counted_samples):,} samples")
    _print_truncated_table(["label", "objects"], [[name, f"{count:,}"] for name, count in label_counts.most_common()])
    _print_truncated_table(
        ["sample", "objects", "volume_ml", "time"],
        [
            [
                sample.name,
                f"{sample.objects:,}",
                f"{sample.volume_ml:.5g}" if sample.volume_ml else "-",
                sample.time or "-",
            ]
            for sample in counted_samples
        ],
    )
    print_lines(read_report.format_summary(), *format_diagnostics("Not needed:", read_report.notes, 4))
    if unlabelled_count := inventory["objects"] - label_counts.total():
        print(f"{unlabelled_count:,} objects have no label. They can be classified, but not trained on.")
    if no_volume_count := sum(not sample.volume_ml for sample in counted_samples):
        print(f"{no_volume_count:,} samples have no volume. For counts per litre, give volume_ml in a sample table.")
    if split_count := sum(max(sample.splits, default=1) > 1 for sample in counted_samples):
        print(f"{split_count:,} samples were split. Per litre, each object counts as often as its acq_sub_part says.")


def _print_truncated_table(header: list[str], rows: list[list[str]]) -> None:
    """Print at most MAX_TABLE_ROWS lines: the first `rows`, a count of those omitted, and the last two."""
    if len(rows) > MAX_TABLE_ROWS:
        ellipsis_row = [f"({len(rows) - MAX_TABLE_ROWS + 1:,} more; --json has all)", *[""] * (len(header) - 1)]
        rows = [*rows[: MAX_TABLE_ROWS - 3], ellipsis_row, *rows[-2:]]
    print_table(header, rows)


@app.command("classify")
def classify_sources(
    sources: SourcesArgument,
    out: Annotated[str, Option(metavar="FILE", description="A .csv or .parquet file, on disk or at s3://.")],
    *,
    model: ModelOption = "champion",
    samples: SamplesOption = None,
    engine: EngineOption = "local",
    sizes: Annotated[
        bool, Option("--sizes", description="Add each object's size and biovolume, in micrometres.")
    ] = False,
    pixel_um: Annotated[
        float | None,
        Option(ge=0.001, description="The pixel size where the files give none. By default, image.pixel_um."),
    ] = None,
) -> None:
    """Write a verdict and a label for each object."""
    from planktosift import load
    from planktosift.imaging.sizes import SIZE_COLUMNS
    from planktosift.inference.shards import RequestedOutputs
    from planktosift.inference.worker_pool import WorkerPool
    from planktosift.io.filesystems.base import escape_invalid_bytes
    from planktosift.io.outputs import check_output_is_not_input
    from planktosift.io.predictions import open_predictions_writer
    from planktosift.io.records import ReadReport

    check_output_is_not_input(out, [*sources, samples])
    if sizes and not pixel_um:
        pixel_um = _read_pixel_size()
    classifier = load(model)
    read_report = ReadReport()
    verdict_counts: Counter[str] = Counter()
    unmeasured_count = 0

    def iter_rows(workers: WorkerPool) -> Iterator[Sequence[object]]:
        nonlocal unmeasured_count
        score_crops = partial(workers.score_crops, requested=RequestedOutputs(sizes=sizes))
        for scored in classifier.score_sources(sources, read_report, samples, score_crops):
            verdict_counts[scored.prediction.verdict] += 1
            if not scored.sizes:
                yield scored.prediction
            elif (pixel_size := scored.crop.pixel_um or pixel_um) and scored.sizes.area:
                yield *scored.prediction, *(float(f"{size:.5g}") for size in scored.sizes.to_micrometres(pixel_size))
            else:
                unmeasured_count += not pixel_size
                yield *scored.prediction, *[None] * len(SIZE_COLUMNS)

    with (
        open_predictions_writer(out, numeric_columns=SIZE_COLUMNS if sizes else ()) as write_rows,
        WorkerPool(classifier, engine) as workers,
    ):
        write_rows(iter_rows(workers))
    counts = ", ".join(f"{verdict_counts[verdict]:,} {verdict}" for verdict in ("taxon", "junk", "unknown"))
    summary = f"Wrote {verdict_counts.total():,} predictions of model {classifier.version} to {out}: {counts}."
    warning = (
        f"{unmeasured_count:,} objects have no sizes, as their pixel size is not known. "
        "Give it with --pixel-um, as image.pixel_um in params.yaml, or as pixel_um in a sample table."
    )
    print_lines(escape_invalid_bytes(summary), warning if unmeasured_count else "", read_report.format_summary())


def _read_pixel_size() -> float | None:
    from planktosift.config.params_file import read_params
    from planktosift.workspace.layout import Workspace

    try:
        workspace = Workspace.find()
    except WorkspaceError:
        return None  # A bundle directory works outside any workspace.
    return read_params(workspace.params).image.pixel_um
