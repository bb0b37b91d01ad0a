"""The check that a faster number format gives the same metrics as float32."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from planktosift.detectors import Outputs, fit_detector
from planktosift.detectors.thresholds import compute_threshold
from planktosift.statistics.metrics import concatenate_scores

# The largest absolute difference in each metric, in percentage points.
TOLERANCES = {"accuracy": 0.3, "auroc": 0.3, "kept": 0.5}
KEEP_FRACTION = 0.95


class TrialOutputs(NamedTuple):
    calibration: Outputs
    outliers: Outputs


def compute_metric_differences(
    training_outputs: Outputs,
    candidate: TrialOutputs,
    baseline: TrialOutputs,
    training_labels: NDArray[np.int64],
    calibration_labels: NDArray[np.int64],
) -> dict[str, float]:
    """Return each metric in TOLERANCES for `candidate` minus that for `baseline`, in percentage points.

    `training_outputs` and `candidate` are in the faster format, and `baseline` is in float32. As in a bundle, the
    detector and threshold are fitted in the faster format and applied to both.
    """
    detector = fit_detector("pattern", training_outputs, training_labels, candidate.calibration)
    threshold = compute_threshold(detector.score(candidate.calibration), KEEP_FRACTION)

    def compute_metrics(trial: TrialOutputs) -> dict[str, float]:
        known_scores = detector.score(trial.calibration)
        return {
            "accuracy": (trial.calibration.logits.argmax(1) == calibration_labels).mean(),
            "auroc": roc_auc_score(*concatenate_scores(known_scores, detector.score(trial.outliers))),
            "kept": (known_scores <= threshold).mean(),
        }

    candidate_metrics = compute_metrics(candidate)
    baseline_metrics = compute_metrics(baseline)
    return {name: float(np.round(100 * (candidate_metrics[name] - baseline_metrics[name]), 2)) for name in TOLERANCES}


def is_within_tolerance(differences: dict[str, float]) -> bool:
    return all(abs(differences[name]) <= tolerance for name, tolerance in TOLERANCES.items())
