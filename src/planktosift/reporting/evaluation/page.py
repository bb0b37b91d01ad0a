"""The HTML page of the evaluation report."""

import io

from planktosift.io.image_store import ImageArray
from planktosift.reporting.contact_sheet import to_pil_image
from planktosift.reporting.evaluation.findings import build_findings
from planktosift.reporting.evaluation.metrics import Evaluation
from planktosift.reporting.evaluation.summary import ANOMALY_NAMES, NO_ANOMALIES_MESSAGE, NO_TEST_IMAGES_MESSAGE
from planktosift.reporting.html import encode_data_uri, render_template

GALLERY_SIZE = 16


def render_report(
    evaluation: Evaluation,
    figures: dict[str, bytes],
    images: ImageArray,
    *,
    credit: str | None,
    notes: list[str],
    skipped: list[dict[str, str]],
) -> str:
    """Return the page.

    Args:
        evaluation: The results to show.
        figures: The SVG of each plot, from `draw_figures`.
        images: The packed store, indexed like `evaluation.table`.
        credit: The attribution of the data set.
        notes: Warnings about the source and the split.
        skipped: The `path` and `reason` of each file that was not read.
    """

    def encode_thumbnail(row: int) -> str:
        buffer = io.BytesIO()
        to_pil_image(images[row]).save(buffer, "PNG")
        return encode_data_uri("image/png", buffer.getvalue())

    return render_template(
        "evaluation.html",
        bundle=evaluation.bundle,
        findings=build_findings(evaluation),
        metrics=evaluation.metrics,
        classes=evaluation.class_table.to_dict("records"),
        galleries=evaluation.find_worst_errors(GALLERY_SIZE),
        figures={name: encode_data_uri("image/svg+xml", svg) for name, svg in figures.items()},
        encode_thumbnail=encode_thumbnail,
        credit=credit,
        notes=notes,
        skipped=skipped,
        anomaly_names=ANOMALY_NAMES,
        no_test_images_message=NO_TEST_IMAGES_MESSAGE,
        no_anomalies_message=NO_ANOMALIES_MESSAGE,
    )
