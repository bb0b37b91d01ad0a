"""The default rule: the most anomalous images, the most uncertain and a few at random, with a small quota for junk.

Both priorities approximate -ln(the fraction of known images that are more extreme), so the same penalties suit both.
"""

import numpy as np

from planktosift.acquisition.interface import AcquisitionState, Batch, Quota

# Debris is far more prevalent in the stream than in training, so an image counts as junk if a junk class is its top
# class or a runner-up. There is one runner-up for every CLASSES_PER_RUNNER_UP classes.
MAX_RUNNERS_UP = 2
CLASSES_PER_RUNNER_UP = 10


def compute_quotas(batch: Batch, state: AcquisitionState) -> list[Quota]:
    median, upper_quantile = np.quantile(state.calibration_scores, [0.5, 0.95])
    distance = (batch.anomaly_scores - median) / max(upper_quantile - median, 1e-12)
    # Above the 95th percentile the priority is logarithmic. Otherwise one kind of bubble could fill the quota.
    anomaly_priority = np.log(10) * np.minimum(distance, 1) + np.log1p(np.log(10) * np.maximum(distance - 1, 0))

    ranked_classes = np.argsort(-batch.probabilities, axis=1)
    top, second = np.log(np.take_along_axis(batch.probabilities, ranked_classes[:, :2], 1).clip(min=1e-300)).T
    uncertainty_priority = -np.log(top - second + 1e-3)

    runner_up_count = min(MAX_RUNNERS_UP, len(state.is_junk) // CLASSES_PER_RUNNER_UP)
    is_junk = state.is_junk[ranked_classes[:, : 1 + runner_up_count]].any(1)
    return [
        Quota("random", 0.05, batch.random_keys),
        Quota("strange", 0.7, np.where(is_junk, -np.inf, anomaly_priority), repeat_penalty=0.3, class_size_penalty=1),
        Quota(
            "unsure", 0.2, np.where(is_junk, -np.inf, uncertainty_priority), repeat_penalty=0.5, class_size_penalty=1.5
        ),
        Quota("odd junk", 0.05, np.where(is_junk, anomaly_priority, -np.inf)),
    ]
