"""Logits for new classes on a frozen network, fitted without any image of its library.

Each new logit is linear in the features. A multinomial logistic regression fits them against the network's maximum
logit: to exceed it on their own images, and to stay below it on the other labelled images, on generated outliers, and
on the stream, which substitutes for the library.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax

from planktosift.detectors.outputs import Outputs

L2_PENALTY = 0.02
MAX_ITERATIONS = 100
# An unlabelled image is excluded from the second fit if the first gives the new classes this total probability.
EXCLUSION_PROBABILITY = 0.3


class LinearHead(NamedTuple):
    weight: NDArray[np.float32]
    """Classes x features."""
    bias: NDArray[np.float32]


def fit_head_extension(
    outputs: Outputs,
    labels: NDArray[np.int64],
    *,
    sample_weights: NDArray[np.float64],
    is_labelled: NDArray[np.bool_],
    feature_mean: NDArray[np.float64],
    feature_scale: float,
) -> LinearHead:
    """Fit the new classes' logits in two passes.

    The stream also contains the new classes, unlabelled, and during a bloom those images would outweigh the answers.
    The second pass therefore excludes the unlabelled images that the first assigns to a new class.

    Args:
        outputs: The frozen network's features and logits for N images.
        labels: For each image, its new class counting from 1, or 0 for none of them.
        sample_weights: Each image's weight in the loss.
        is_labelled: Whether each image's label is certain, and so never excluded.
        feature_mean: Subtracted from the features.
        feature_scale: The typical norm of the centred features.
    """
    scaled_features = (outputs.features - feature_mean) / feature_scale
    inputs = np.column_stack([scaled_features, np.ones(len(labels))]).astype(np.float32)
    # Only differences between logits matter, so the bias is fitted relative to the mean logit.
    mean_logit = float(outputs.logits.mean())
    max_logits = outputs.logits.max(1) - mean_logit
    targets = np.eye(labels.max() + 1, dtype=np.float32)[labels]

    def compute_log_probabilities(parameters: NDArray[np.float64]) -> NDArray[np.float32]:
        new_logits = inputs @ parameters.reshape(inputs.shape[1], -1).astype(np.float32)
        return log_softmax(np.column_stack([max_logits, new_logits]), 1)

    def compute_loss(
        parameters: NDArray[np.float64], weights: NDArray[np.float32]
    ) -> tuple[float, NDArray[np.float64]]:
        log_probabilities = compute_log_probabilities(parameters)
        gradient = inputs.T @ ((np.exp(log_probabilities) - targets)[:, 1:] * weights[:, None])
        cross_entropy = -(weights.astype(float) @ (targets * log_probabilities).sum(1))
        return cross_entropy + L2_PENALTY * parameters @ parameters / 2, gradient.ravel() + L2_PENALTY * parameters

    parameters = np.zeros(inputs.shape[1] * labels.max())
    for _ in range(2):
        arguments = (sample_weights.astype(np.float32),)
        options = {"maxiter": MAX_ITERATIONS}
        parameters = minimize(compute_loss, parameters, arguments, method="L-BFGS-B", jac=True, options=options).x
        is_negative = np.exp(compute_log_probabilities(parameters)[:, 0]) > 1 - EXCLUSION_PROBABILITY
        sample_weights = sample_weights * (is_labelled | is_negative)
    coefficients = parameters.reshape(inputs.shape[1], -1).T
    weight = coefficients[:, :-1] / feature_scale
    bias = coefficients[:, -1] + mean_logit - weight @ feature_mean
    return LinearHead(weight.astype(np.float32), bias.astype(np.float32))
