"""The mean of three standardized scores, which fail on different images.

- Energy, which is high if all logits are low.
- The Mahalanobis distance between centred, L2-normalized logits, which is high if their pattern fits no class.
- The relative Mahalanobis distance between L2-normalized features.
"""

import numpy as np
from numpy.typing import NDArray

from planktosift.detectors import energy
from planktosift.detectors.gaussians import compute_min_distance, fit_gaussians
from planktosift.detectors.outputs import CHUNK_SIZE, Arrays, Outputs, Scores, normalize_logits, normalize_rows

ARRAY_KEYS = (
    "project",
    "logits.whiten",
    "logits.means",
    "classes.whiten",
    "classes.means",
    "all.whiten",
    "all.means",
    "centre",
    "spread",
)
FEATURE_SHRINKAGE = 1e-2
LOGIT_SHRINKAGE = 1e-3
# Keeps a covariance invertible and a standard deviation positive.
EPSILON = 1e-6
MIN_HELD_OUT_COUNT = 10


def fit(outputs: Outputs, labels: NDArray[np.int64], held_out: Outputs) -> Arrays:
    # After whitening, the class distance and the background distance differ only within the span of the class means.
    # Projecting onto that span first takes D x K operations per image instead of D x D.
    features = normalize_rows(outputs.features)
    full_space = fit_gaussians(features, labels, FEATURE_SHRINKAGE)
    basis = np.linalg.svd(full_space["means"][1:] - full_space["means"][0], full_matrices=False).Vh
    projection = full_space["whiten"] @ basis.T
    projected = np.concatenate(
        [features[start : start + CHUNK_SIZE] @ projection for start in range(0, len(labels), CHUNK_SIZE)]
    )
    arrays = {
        "project": projection,
        **fit_gaussians(normalize_logits(outputs.logits), labels, LOGIT_SHRINKAGE, prefix="logits."),
        **fit_gaussians(projected, labels, EPSILON, prefix="classes."),
        **fit_gaussians(projected, np.zeros_like(labels), EPSILON, prefix="all."),
    }
    # Training images lie closer to their class means than new images do, which would bias the standardization.
    scores = _compute_raw_scores(arrays, held_out if len(held_out.logits) >= MIN_HELD_OUT_COUNT else outputs)
    return arrays | {"centre": scores.mean(0), "spread": scores.std(0).clip(min=EPSILON)}


def score(arrays: Arrays, outputs: Outputs) -> Scores:
    return compute_standardized_scores(arrays, outputs).mean(1)


def compute_standardized_scores(arrays: Arrays, outputs: Outputs) -> NDArray[np.float64]:
    """Return the z-scores of energy, logit distance and relative feature distance, N x 3."""
    return (_compute_raw_scores(arrays, outputs) - arrays["centre"]) / arrays["spread"]


def _compute_raw_scores(arrays: Arrays, outputs: Outputs) -> NDArray[np.float64]:
    projected = normalize_rows(outputs.features) @ arrays["project"]
    class_distance = compute_min_distance(arrays, projected, prefix="classes.")
    background_distance = compute_min_distance(arrays, projected, prefix="all.")
    logit_distance = compute_min_distance(arrays, normalize_logits(outputs.logits), prefix="logits.")
    return np.column_stack([energy.score({}, outputs), logit_distance, class_distance - background_distance])
