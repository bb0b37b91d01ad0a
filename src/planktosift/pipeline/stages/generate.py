"""Generate the auxiliary outliers from the training images, and a contact sheet of them."""

import logging
from collections.abc import Iterator
from itertools import islice

import numpy as np

from planktosift.config.params import Params
from planktosift.errors import ConfigurationError
from planktosift.imaging.decoding import Pixels
from planktosift.io.image_store import write_images
from planktosift.reporting.contact_sheet import PAIR_COUNT, render_contact_sheet
from planktosift.training.outliers.generator import generate_outliers
from planktosift.training_data.artifacts import PackedDataset
from planktosift.workspace.layout import Workspace

logger = logging.getLogger(__name__)


def run(workspace: Workspace, params: Params) -> None:
    dataset = PackedDataset(workspace)
    outliers = (outlier for _, outlier in generate_training_outliers(dataset, params))
    outlier_count = write_images(workspace.outliers, outliers, dataset.images.shape[1:])

    first_outliers = islice(generate_training_outliers(dataset, params), PAIR_COUNT)
    contact_sheet = render_contact_sheet([(dataset.images[row], outlier) for row, outlier in first_outliers])
    workspace.reports.mkdir(exist_ok=True)
    contact_sheet.save(workspace.contact_sheet)
    logger.info(f"Made {outlier_count:,} outliers. See some in {workspace.contact_sheet.relative_to(workspace.root)}.")


def generate_training_outliers(dataset: PackedDataset, params: Params) -> Iterator[tuple[int, Pixels]]:
    """Yield each outlier with the row of `dataset` from which it was generated. The sequence is seeded."""
    rows = np.flatnonzero(dataset.table.role == ("auxiliary" if params.outliers.kind == "real" else "train"))
    if not len(rows):
        raise ConfigurationError("outliers.kind is real, but no image is set aside for it. See split.auxiliary.")
    return generate_outliers(dataset.images, rows, params.outliers, dataset.preprocessing.align, params.seed)
