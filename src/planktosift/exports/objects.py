"""Export of classified objects, with the workspace's answers and the class names of taxa.csv."""

from collections.abc import Sequence
from contextlib import nullcontext
from datetime import datetime
from functools import partial

from planktosift.config.params_file import read_params
from planktosift.exports import write_export
from planktosift.exports.job import ExportedAnswer, ExportJob
from planktosift.inference.shards import RequestedOutputs
from planktosift.inference.worker_pool import WorkerPool
from planktosift.io.predictions import ScoredCrop
from planktosift.io.records import ReadReport
from planktosift.labels.catalogue import load_catalogue
from planktosift.labels.log import open_log
from planktosift.registry.lookup import load_classifier
from planktosift.workspace.layout import Workspace


def export_objects(
    workspace: Workspace, export_format: str, sources: Sequence[str], output: str, *, model: str, samples: str | None
) -> str:
    """Classify `sources`, write them to `output` in `export_format`, and return a summary.

    `samples` is the location of a sample table. If `model` is a bundle directory, `workspace` need not exist.
    """
    classifier = load_classifier(model, workspace.root)
    with open_log(workspace) if workspace.exists() else nullcontext() as log:
        answer_by_digest = log.get_current_answers(list(log.get_labels())) if log else {}
        answered_classes = log.get_classes() if log else {}
    catalogue = load_catalogue(workspace, classifier.bundle.is_junk_by_class, answered_classes, include_listed=False)

    def get_answer(scored: ScoredCrop) -> ExportedAnswer | None:
        if not (scored.image_statistics and (row := answer_by_digest.get(scored.image_statistics.digest))):
            return None
        return ExportedAnswer(catalogue.get_current_name(row["label"]), row["who"], datetime.fromisoformat(row["time"]))

    read_report = ReadReport()
    job = ExportJob(
        model_classes=classifier.bundle.classes,
        is_junk_by_class=catalogue.is_junk_by_class,
        model_version=classifier.version,
        read_report=read_report,
        get_answer=get_answer,
        resolve_name=catalogue.get_current_name,
        default_pixel_um=read_params(workspace.params).image.pixel_um if workspace.exists() else None,
    )
    requested = RequestedOutputs(
        sizes=export_format.lower() == "ecotaxa",
        image_statistics=bool(answer_by_digest),
        probabilities=export_format.lower() == "ifcb",
    )
    with WorkerPool(classifier) as pool:
        scorer = partial(pool.score_crops, requested=requested)
        summary = write_export(
            export_format, classifier.score_sources(sources, read_report, samples, scorer), output, job
        )
    return "\n".join(filter(None, [summary, read_report.format_summary()]))
