"""Detecting forgetting in an adapted model, where there is no labelled image of the champion's taxa."""

import numpy as np
from numpy.typing import NDArray

from planktosift.model.bundle import Bundle
from planktosift.model.engines.cpu import infer_rows
from planktosift.training_data.artifacts import StreamDataset
from planktosift.workspace.layout import Workspace

MAX_IMAGES = 8000


def compute_stream_agreement(workspace: Workspace, champion: Bundle, challenger: Bundle) -> NDArray[np.bool_]:
    """Return whether `challenger` counts each of the champion's confident stream images as the same taxon.

    An image is confident if its verdict is taxon and its anomaly score is at most the median calibration score. The
    result is empty unless `challenger` was adapted from an adopted model and shares the champion's network.
    """
    images = StreamDataset(workspace).images[:MAX_IMAGES]
    if not ("adopted" in challenger.lineage and len(images) and champion.network_digest == challenger.network_digest):
        return np.zeros(0, bool)
    outputs = infer_rows(champion.network.create_engine(champion.precision), images, np.arange(len(images)))
    expected = champion.classify(outputs)
    actual = challenger.classify(outputs)
    median_score = np.median(champion.reference.calibration_score)
    is_confident = (expected.verdict == "taxon") & (expected.anomaly_score <= median_score)
    return ((actual.verdict == "taxon") & (actual.label == expected.label))[is_confident]
