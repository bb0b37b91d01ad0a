"""The classes that a lab has added to an adopted model. Their logits follow those of the base model.

Each added logit is linear in the features. It is fitted without images of the base taxa that the lab lacks, and so
could be predicted for them. It is therefore suppressed for an image that the base model predicts as a taxon with a
lower anomaly score than nearly all images of the added class.

The base detector cannot be refitted without its library, and still scores the images predicted as a base class. An
image predicted as an added class is scored by its cosine distance from that class's mean direction.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from planktosift.detectors.outputs import Arrays, Outputs, Scores, check_array_keys, normalize_rows
from planktosift.detectors.thresholds import compute_threshold
from planktosift.model.filenames import DETECTOR_FILE

# The fraction of an added class's images that may be predicted as base taxa, so that base taxa lose no images to it.
SUPPRESSED_FRACTION = 0.15
# The cosine distance assumed for a class with a single image.
SINGLE_IMAGE_DISTANCE = 0.5
# The lower bound on a class's threshold distance minus its median distance.
MIN_DISTANCE_GAP = 0.05

# The key of each field in DETECTOR_FILE is "added.{class_count}.{suffix}". Existing bundles depend on the values.
STORED_SUFFIX_BY_FIELD = {
    "weight": "weight",
    "bias": "bias",
    "min_taxon_score": "least_score",
    "centre": "centre",
    "mean_direction": "mean",
    "scale": "scale",
    "shift": "shift",
}


class AddedClasses(NamedTuple):
    """Each field has one row for each added class."""

    weight: NDArray[np.float32]
    bias: NDArray[np.float32]
    min_taxon_score: Scores
    """The class is not predicted for an image whose `Bundle.compute_taxon_scores` in the base model is lower."""
    centre: NDArray[np.float64]
    mean_direction: NDArray[np.float64]
    """The normalized mean of the unit vectors from `centre` to the class's features."""
    scale: Scores
    shift: Scores
    """Anomaly score = scale * cosine distance + shift."""

    @classmethod
    def from_arrays(cls, arrays: Arrays, class_count: int) -> Self | None:
        """Read the classes whose addition gave the model `class_count` classes, or return None if there are none.

        Raise ModelError if `arrays` holds only some of their keys.
        """
        prefix = _format_key_prefix(class_count)
        if not any(key.startswith(prefix) for key in arrays):
            return None
        check_array_keys(arrays, (prefix + suffix for suffix in STORED_SUFFIX_BY_FIELD.values()), DETECTOR_FILE)
        return cls(**{field: arrays[prefix + suffix] for field, suffix in STORED_SUFFIX_BY_FIELD.items()})

    def to_arrays(self, class_count: int) -> Arrays:
        prefix = _format_key_prefix(class_count)
        return {prefix + STORED_SUFFIX_BY_FIELD[field]: array for field, array in self._asdict().items()}

    def compute_logits(self, base_outputs: Outputs, taxon_scores: Scores) -> NDArray[np.float32]:
        """Return the base logits followed by the added ones. `taxon_scores` are those of the base model."""
        added_logits = base_outputs.features @ self.weight.T + self.bias
        suppressed_logits = np.minimum(added_logits, base_outputs.logits.mean(1, keepdims=True))
        is_suppressed = taxon_scores[:, None] < self.min_taxon_score
        return np.hstack([base_outputs.logits, np.where(is_suppressed, suppressed_logits, added_logits)])

    def compute_scores(self, outputs: Outputs, base_scores: Scores) -> Scores:
        """Return `base_scores`, replaced for each image whose `outputs` predict an added class."""
        base_class_count = outputs.logits.shape[1] - len(self.bias)
        predicted = outputs.logits.argmax(1)
        is_added = predicted >= base_class_count
        added_indices = predicted[is_added] - base_class_count
        directions = normalize_rows(outputs.features[is_added] - self.centre[added_indices])
        distances = 1 - (directions * self.mean_direction[added_indices]).sum(1)
        scores = base_scores.copy()
        scores[is_added] = self.scale[added_indices] * distances + self.shift[added_indices]
        return scores


def calibrate_added_class(
    features: NDArray[np.float32],
    taxon_scores: Scores,
    centre: NDArray[np.float64],
    *,
    keep: float,
    median_score: float,
    threshold: float,
) -> tuple[Any, ...]:
    """Return one class's row of `AddedClasses`, from `min_taxon_score` onwards.

    `features` (N x D) and `taxon_scores` (N) are the base model's for the class's images. The `keep` quantile of their
    distances maps to `threshold`, and their median to `median_score`, the median anomaly score of the base taxa.
    The network was not trained on the class, so leave-one-out distances are distributed like those of new images.
    """
    directions = normalize_rows(features - centre)
    if len(directions) > 1:
        distances = 1 - (directions * normalize_rows(directions.sum(0) - directions)).sum(1)
    else:
        distances = np.array([SINGLE_IMAGE_DISTANCE])
    max_distance = compute_threshold(distances, keep)
    scale = max(threshold - median_score, 1e-6) / max(max_distance - float(np.median(distances)), MIN_DISTANCE_GAP)
    min_taxon_score = np.quantile(taxon_scores.clip(max=threshold), SUPPRESSED_FRACTION)
    mean_direction = normalize_rows(directions.sum(0, keepdims=True))[0]
    return min_taxon_score, centre, mean_direction, scale, threshold - scale * max_distance


def _format_key_prefix(class_count: int) -> str:
    return f"added.{class_count}."
