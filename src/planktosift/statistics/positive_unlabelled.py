"""The strict reading of a stream: each taxon looks as it does in the library, and everything else is no taxon.

This is positive-unlabelled learning (Elkan and Noto 2008, doi:10.1145/1401890.1401920). With q_k the network's
probability of taxon k, an image has the odds

    q_k exp(a_k)      of being in the stream as taxon k,
    exp(h)            of being in the stream as no taxon, where h is linear in the image's features,
    q_k exp(b_k)      of being in the library as taxon k.

The fit maximises the likelihood of each image's origin, and of the library's labels. It uses no answers.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from planktosift.statistics.descriptors import FloatArray, IndexArray

# Ridge penalties on the weights of h, and on the log-prevalences a and b.
WEIGHT_PENALTY = 0.3
PREVALENCE_PENALTY = 0.02
# The origins alone cannot rule out that "no taxon" covers a whole taxon, or that a rare taxon covers a kind of debris.
# So an object that is more typical than TYPICAL_QUANTILE of the library has its likelihood as no taxon discounted, and
# a rejected object its likelihood as a taxon.
TYPICAL_QUANTILE = 0.6
TYPICAL_DISCOUNT = 0.3
REJECTED_DISCOUNT = 0.95
MAX_ITERATIONS = 200


class StrictReading(NamedTuple):
    log_prevalences: FloatArray
    """(taxa,): a."""
    weights: FloatArray
    """(features,): h = offset + features @ weights."""


def fit_strict_reading(
    taxon_probabilities: FloatArray, offsets: FloatArray, features: FloatArray, labels: IndexArray, weights: FloatArray
) -> StrictReading:
    """Fit a and h.

    Args:
        taxon_probabilities: (rows, taxa), q.
        offsets: (rows,), the value of h before fitting, which is positive for a rejected object.
        features: (rows, features), including a constant.
        labels: (rows,), -1 for the stream, a taxon's index, or the number of taxa for the library's junk.
        weights: (rows,).
    """
    taxon_count = taxon_probabilities.shape[1]
    probabilities = taxon_probabilities.astype(float)
    features = features.astype(float)
    is_stream = labels < 0
    is_taxon = ~is_stream & (labels < taxon_count)
    label_weights = np.bincount(labels[is_taxon], weights[is_taxon], taxon_count)
    if not is_taxon.any():
        return StrictReading(np.zeros(taxon_count, np.float32), np.zeros(features.shape[1], np.float32))

    # The highest weight marks the images that the network did not train on.
    is_held_out = is_taxon & (weights == weights[is_taxon].max())
    typical_offset = min(np.quantile(offsets[is_held_out], 1 - TYPICAL_QUANTILE), 0)
    taxon_factors = is_stream * np.where(offsets > 0, REJECTED_DISCOUNT, 1)
    other_factors = np.where(is_stream & (offsets < typical_offset), TYPICAL_DISCOUNT, 1)
    penalties = np.repeat([PREVALENCE_PENALTY, WEIGHT_PENALTY], [2 * taxon_count, features.shape[1]])
    # Optimising the parameters in these units roughly equalises the curvatures.
    taxon_scales = 1 / np.sqrt(1 + weights @ probabilities / 10)
    scales = np.concatenate([taxon_scales, taxon_scales, 1 / np.sqrt(1 + weights @ np.square(features) / 10)])

    def compute_loss(scaled: FloatArray) -> tuple[float, FloatArray]:
        parameters = scaled * scales
        log_prevalences = parameters[: 2 * taxon_count].reshape(2, -1).clip(-50, 50)
        prevalences = np.exp(log_prevalences) * [np.ones(taxon_count), label_weights > 0]
        stream_odds, library_odds = prevalences @ probabilities.T
        other_odds = np.exp((offsets + features @ parameters[2 * taxon_count :]).clip(-50, 50))
        total = stream_odds + library_odds + other_odds
        observed = np.where(is_taxon, 1, taxon_factors * stream_odds + other_factors * other_odds)
        loss = weights @ np.log(total / observed) - label_weights @ log_prevalences[1]

        of_total = weights / total
        of_observed = weights * ~is_taxon / observed
        of_prevalences = np.stack([of_total - of_observed * taxon_factors, of_total]) @ probabilities * prevalences
        of_prevalences[1] -= label_weights
        gradient = np.append(of_prevalences, (other_odds * (of_total - of_observed * other_factors)) @ features)
        return loss + penalties @ np.square(parameters) / 2, (gradient + penalties * parameters) * scales

    result = minimize(
        compute_loss, np.zeros(len(scales)), jac=True, method="L-BFGS-B", options={"maxiter": MAX_ITERATIONS}
    )
    parameters = (result.x * scales).astype(np.float32)
    return StrictReading(parameters[:taxon_count], parameters[2 * taxon_count :])
