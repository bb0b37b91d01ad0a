"""The metrics of Pu et al. 2021, and per-class metrics. All are in percent, and anomalies are the positives."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import average_precision_score, precision_recall_fscore_support, roc_auc_score, roc_curve

type Scores = NDArray[np.float64]


def concatenate_scores(known_scores: Scores, anomaly_scores: Scores) -> tuple[NDArray[np.bool_], Scores]:
    """Return whether each image is an anomaly, and its score."""
    scores = np.concatenate([known_scores, anomaly_scores])
    return np.arange(len(scores)) >= len(known_scores), scores


def compute_detection_metrics(known_scores: Scores, anomaly_scores: Scores) -> dict[str, float]:
    """Return threshold-free metrics of how well the scores separate anomalies from known images.

    The paper's TNR95 has two readings, so both are given. DTACC weights both classes equally.
    """
    is_anomaly, scores = concatenate_scores(known_scores, anomaly_scores)
    false_positive_rates, true_positive_rates, _ = roc_curve(is_anomaly, scores)
    keep_95_threshold = np.sort(known_scores)[math.ceil(len(known_scores) * 95 / 100) - 1]
    catch_95_threshold = np.sort(anomaly_scores)[-math.ceil(len(anomaly_scores) * 95 / 100)]
    fractions = {
        "auroc": roc_auc_score(is_anomaly, scores),
        "aupr": average_precision_score(is_anomaly, scores),
        "dtacc": (1 + (true_positive_rates - false_positive_rates).max()) / 2,
        "caught_at_95_kept": (anomaly_scores > keep_95_threshold).mean(),
        "kept_at_95_caught": (known_scores < catch_95_threshold).mean(),
    }
    return {name: 100 * float(fraction) for name, fraction in fractions.items()}


def compute_class_metrics(true_labels: Sequence[str], predicted_labels: Sequence[str]) -> dict[str, dict[str, float]]:
    """Return the precision, recall and F1 of each class that occurs in `true_labels`."""
    classes = sorted(set(true_labels))
    metrics = precision_recall_fscore_support(
        true_labels, predicted_labels, labels=classes, average=None, zero_division=0
    )[:3]
    return {
        name: {"precision": 100 * float(precision), "recall": 100 * float(recall), "f1": 100 * float(f1)}
        for name, precision, recall, f1 in zip(classes, *metrics, strict=True)
    }
