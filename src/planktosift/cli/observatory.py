"""Commands that monitor a stream, request labels, and report and export counts."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from planktosift.cli.common import EngineOption, ModelOption, SamplesOption, print_lines
from planktosift.errors import UsageError
from planktosift.workspace.layout import Workspace

app = Typer()
WatchedSourcesArgument = Annotated[
    list[str] | None, Argument(metavar="[SOURCE]...", description="By default, watch.sources.")
]


@app.command("watch")
def watch_sources(
    sources: WatchedSourcesArgument = None,
    rescore: Annotated[
        bool, Option("--rescore", description="Score old files too, whatever watch.rescore says.")
    ] = False,
    engine: EngineOption = "local",
) -> None:
    """Classify what is new in a folder or S3 prefix, once, and fill the review queue."""
    from planktosift.active_learning import run_cold_start, watch_and_enqueue
    from planktosift.workspace.cooperative_lock import hold_cooperatively
    from planktosift.workspace.lock import lock_workspace

    workspace = Workspace.find()
    with hold_cooperatively(partial(lock_workspace, workspace)) as yield_lock:
        if message := run_cold_start(workspace, sources or []):
            print(message)
        else:
            print(watch_and_enqueue(workspace, sources or [], rescore, engine, yield_lock).format_summary())


@app.command("ask")
def queue_images(
    budget: Annotated[int, Option(metavar="N", ge=1, le=1_000_000, description="The most images to queue.")],
    sources: WatchedSourcesArgument = None,
    out: Annotated[str | None, Option(metavar="FILE", description="Also list them in a .csv or .parquet file.")] = None,
    samples: SamplesOption = None,
) -> None:
    """Queue the images that are most worth a review."""
    from planktosift.active_learning import request_labels

    print_lines(request_labels(Workspace.find(), sources or [], budget, out, samples))


@app.command("report")
def report_counts(
    model: Annotated[
        str, Option(metavar="REF", description="The alias or version whose series to report.")
    ] = "champion",
    samples: SamplesOption = None,
) -> None:
    """Write the counts of every watched sample, and a page that shows them over time."""
    from planktosift.reporting.counts.report import write_report
    from planktosift.workspace.lock import lock_workspace

    with lock_workspace(workspace := Workspace.find()):
        print(write_report(workspace, model, samples).describe())


@app.command("export")
def export_results(
    export_format: Annotated[str, Argument(metavar="FORMAT", description="ecotaxa, ifcb, folders or dwc.")],
    out: Annotated[
        str, Option(metavar="PATH", description="A .zip for ecotaxa and dwc, else a folder; on disk or at s3://.")
    ],
    sources: Annotated[
        list[str] | None, Argument(metavar="SOURCE...", description="For dwc, by default all that is watched.")
    ] = None,
    *,
    model: ModelOption = "champion",
    samples: SamplesOption = None,
    taxa: Annotated[
        str | None, Option(metavar="CSV", description="dwc: scientific names, in place of taxa.csv.")
    ] = None,
    title: Annotated[str | None, Option(description="dwc: the data set's title.")] = None,
    creator: Annotated[str | None, Option(description="dwc: your organisation.")] = None,
) -> None:
    """Classify, and write the result for another tool."""
    from planktosift.io.outputs import check_output_is_not_input

    workspace = Workspace(Path().resolve())
    check_output_is_not_input(out, [*(sources or []), samples, taxa])
    if export_format.lower() == "dwc":
        from planktosift.exports.occurrences import DatasetMetadata, export_occurrences

        metadata = DatasetMetadata(title, creator)
        print(export_occurrences(workspace, sources or [], out, metadata, taxa=taxa, samples=samples, model=model))
        return
    from planktosift.exports.objects import export_objects

    if not sources:
        raise UsageError(f"Name the images to export: planktosift export {export_format} SOURCE --out PATH")
    print(export_objects(workspace, export_format, sources, out, model=model, samples=samples))
