"""Adjusting class probabilities to one sample: to its composition (label shift), and to its own answers."""

import numpy as np

from planktosift.statistics.descriptors import FloatArray, IndexArray

EM_STEPS = 8
# Dirichlet concentrations, in objects, that draw a sample towards the stream: its composition among the taxa (and among
# the other columns), and its fraction of organisms.
COMPOSITION_CONCENTRATION = 25
FRACTION_CONCENTRATION = 4
# The prior standard deviation, in logits, of a sample's random effect on each column.
SAMPLE_EFFECT_SCALE = 0.6
SAMPLE_EFFECT_STEPS = 20


def estimate_prevalence_ratios(
    point_probabilities: FloatArray, answer_counts: FloatArray, stream_mean: FloatArray, taxon_count: int
) -> FloatArray:
    """Estimate the sample's prevalences over the stream's, for each of its unanswered objects.

    This is expectation maximisation (Saerens et al. 2002, doi:10.1162/089976602753284446), with each object left out
    of the prevalences that adjust it, so that one misclassified object cannot support its own class.

    Args:
        point_probabilities: (unanswered objects, columns), the point estimate.
        answer_counts: (columns,), the sample's answered objects.
        stream_mean: (columns,), the mean probabilities of the stream.
        taxon_count: The number of leading columns that are taxa.

    Returns:
        (unanswered objects, columns) factors for `reweight`.
    """
    answer_counts = answer_counts.astype(np.float32)
    ratios = np.ones_like(point_probabilities)
    for _ in range(EM_STEPS):
        adjusted = reweight(point_probabilities, ratios)
        ratios = _compute_prevalence_ratios(adjusted.sum(0) + answer_counts - adjusted, stream_mean, taxon_count)
    return ratios


def adjust_held_out(
    held_out: FloatArray,
    sample_counts: FloatArray,
    answer_columns: IndexArray,
    stream_mean: FloatArray,
    taxon_count: int,
) -> FloatArray:
    """Adjust the (answers, columns) cross-fitted probabilities of a sample's answers, each without its own label.

    `sample_counts` (columns,) are the sample's counts after the prevalence ratios, and include these answers.
    """
    other_counts = (sample_counts - np.eye(len(stream_mean))[answer_columns]).astype(np.float32)
    return reweight(held_out, _compute_prevalence_ratios(other_counts, stream_mean, taxon_count))


def estimate_sample_effects(held_out: FloatArray, answer_columns: IndexArray, member_count: int) -> FloatArray:
    """Estimate how the model errs throughout one sample, as a random intercept for each column.

    A sample's objects share their species and their preparation, so their errors are correlated. The intercepts have
    the prior N(0, SAMPLE_EFFECT_SCALE^2). The point estimate takes their posterior mode, and the other members take
    antithetic draws from its Laplace approximation. With no answers, only the draws differ from 1.

    Args:
        held_out: (answers, columns), from `adjust_held_out`, for answers that were chosen without knowing their class.
        answer_columns: (answers,).
        member_count: The size of the ensemble.

    Returns:
        (members, 1, columns) factors for `reweight`.
    """
    column_count = held_out.shape[1]
    observed = np.bincount(answer_columns, minlength=column_count)
    intercepts = np.zeros(column_count)
    precisions = np.full(column_count, SAMPLE_EFFECT_SCALE**-2)
    for _ in range(SAMPLE_EFFECT_STEPS if len(held_out) else 0):
        fitted = reweight(held_out, np.exp(intercepts))
        precisions = (fitted * (1 - fitted)).sum(0) + SAMPLE_EFFECT_SCALE**-2
        gradient = observed - fitted.sum(0) - intercepts / SAMPLE_EFFECT_SCALE**2
        # Twice the Hessian's diagonal bounds the Hessian, so this damped Newton step does not overshoot.
        intercepts += (gradient / (2 * precisions)).clip(-1, 1)
    # Pairs (d, -d) at a stride, so that they are independent of the ensemble's own adjacent antithetic pairs.
    draws = np.random.default_rng(0).choice([-1.0, 1.0], (member_count // 2, column_count))
    draws = np.vstack([np.zeros(column_count), draws, -draws])[:member_count]
    return np.exp(intercepts + draws / np.sqrt(precisions)).astype(np.float32)[:, None]


def reweight(probabilities: FloatArray, factors: FloatArray) -> FloatArray:
    """Multiply by `factors`, which broadcast, and normalise over the last axis."""
    weighted = probabilities * factors
    weighted += 1e-20
    weighted /= weighted.sum(-1, keepdims=True)
    return weighted


def _compute_prevalence_ratios(other_counts: FloatArray, stream_mean: FloatArray, taxon_count: int) -> FloatArray:
    """Compute sample prevalence / stream prevalence, up to a factor in each row. Overwrites `other_counts`."""
    ratios = np.maximum(other_counts, 0, out=other_counts)
    stream_mean = stream_mean.clip(min=1e-9)
    for block in (slice(taxon_count), slice(taxon_count, None)):
        block_counts = ratios[:, block].sum(1, keepdims=True)
        fraction = max(float(stream_mean[block].sum()), 1e-9)
        ratios[:, block] /= stream_mean[block]
        ratios[:, block] += COMPOSITION_CONCENTRATION / fraction
        ratios[:, block] *= (block_counts + FRACTION_CONCENTRATION * fraction) / (
            block_counts + COMPOSITION_CONCENTRATION
        )
    return ratios
