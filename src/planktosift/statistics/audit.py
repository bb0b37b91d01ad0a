"""The error of the counts, checked against answers that were drawn with known inclusion probabilities.

Each answer y is compared with its cross-fitted probabilities p, which come from a fit that did not see it. With
inclusion probability pi, it stands for w = 1 / pi - 1 unanswered objects. That gives two measurements:

- The bias of each taxon's total, sum of w (y - p), as in prediction-powered inference (Angelopoulos et al. 2023,
  doi:10.1126/science.adi6000). It does not depend on the model being right.
- The dispersion: the observed Brier score over the one that the probabilities expect.

A few hundred answers cannot measure each sample's counts directly. So a count's expected error comes from its own
variance and the ensemble's, both times the dispersion, and is raised to whatever bias the answers demonstrate.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from planktosift.statistics.descriptors import FloatArray, IndexArray
from planktosift.statistics.intervals import NORMAL_QUANTILE, OVERDISPERSION, CountTerms

# The dispersion's prior is 1, with the weight of this many misclassified answers.
PRIOR_MISTAKES = 4
# The standard deviation of log(true error / expected error) that more answers do not remove, for a whole series, and
# in addition for one sample.
SERIES_LOG_DEVIATION = 0.2
SAMPLE_LOG_DEVIATION = 0.3
# Without answers the members span both readings evenly, which overstates the expected error. So their spread counts
# with this weight, which rises towards 1 as the audit grows.
PRIOR_SPREAD_WEIGHT = 0.4
# The error is extrapolated as (answers + ANSWER_OFFSET)^-LEARNING_EXPONENT, down to TARGET_ERROR percent.
TARGET_ERROR = 10.0
LEARNING_EXPONENT = 0.6
ANSWER_OFFSET = 50
SAMPLE_BATCH_SIZE = 4096


class AuditAnswers(NamedTuple):
    inclusion_probabilities: FloatArray
    """(draws,)"""
    columns: IndexArray
    """(draws,): the answer, or -1 for a skipped question."""
    probabilities: FloatArray
    """(draws, columns): cross-fitted, and adjusted to the sample."""


class Figure(NamedTuple):
    """An estimate with its 95% interval. The fields are floats, or arrays of one shape."""

    value: Any
    low: Any
    high: Any


class ErrorModel(NamedTuple):
    dispersion: float
    """The observed over the expected Brier score."""
    spread_weight: float
    log_deviation: float
    """The standard deviation of the logarithm of the series' error."""
    bias: Figure
    """(taxa,): the true total minus the estimated one, in objects."""
    skipped_fraction: float
    """The most that skipped questions, if all were misclassified, add to the error, as a fraction of the organisms."""


class ErrorReport(NamedTuple):
    """The sum of the counts' absolute errors over the number of organisms, in percent."""

    series: Figure
    samples: Figure


def calibrate_errors(audit: AuditAnswers, totals: CountTerms) -> ErrorModel:
    """Measure the dispersion and the bias. `totals` are (taxa,), summed over the series. `audit` may be empty."""
    taxon_count = len(totals.count)
    probabilities = audit.probabilities[:, :taxon_count].astype(float)
    is_skipped = audit.columns < 0
    residuals = ((audit.columns[:, None] == np.arange(taxon_count)) - probabilities) * ~is_skipped[:, None]
    expected = (probabilities * (1 - probabilities)).sum(1)
    observed = np.square(residuals).sum(1)
    # A skipped object stays unanswered, so it also stands for itself.
    weights = 1 / audit.inclusion_probabilities - ~is_skipped

    # Each batch of questions represents the unanswered objects once. The ratio to a known total undoes that overlap.
    weights = weights * min(1.0, (totals.variance.sum() + 1e-9) / (weights @ expected + 1e-9))
    # A weighted sum of rare mistakes varies as a Poisson count of them would, in this unit.
    unit = (np.square(weights) @ (expected + observed) + 1e-9) / (weights @ (expected + observed) + 1e-9)
    mistake_count = weights @ observed / unit + PRIOR_MISTAKES
    dispersion = mistake_count / (weights @ (expected * ~is_skipped) / unit + PRIOR_MISTAKES)

    # The variance averages the observed and the expected squares, since a rare taxon may have no mistake in the audit.
    squares = (np.square(residuals) + dispersion * probabilities * (1 - probabilities)) / 2
    margins = NORMAL_QUANTILE * np.sqrt((weights * (weights + 1)) @ squares)
    # The rule of three: mistakes that no answer shows may still number 3 / answers of the objects.
    margins = np.hypot(margins, 3 * weights.mean() if len(weights) else np.inf)
    bias = weights @ residuals
    # A skipped object could be of any class.
    skipped_weights = weights * is_skipped
    low = bias - margins - skipped_weights @ probabilities
    high = bias + margins + skipped_weights @ (1 - probabilities)
    return ErrorModel(
        dispersion=float(dispersion),
        spread_weight=float(1 - (1 - PRIOR_SPREAD_WEIGHT) * PRIOR_MISTAKES / mistake_count),
        log_deviation=math.sqrt(SERIES_LOG_DEVIATION**2 + 1 / mistake_count),
        bias=Figure(bias, low, high),
        skipped_fraction=float(skipped_weights @ (1 + probabilities.sum(1)) / max(totals.count.sum(), 1)),
    )


def estimate_errors(error_model: ErrorModel, terms: CountTerms) -> ErrorReport:
    """Estimate the error of the series and of each sample, from (samples, taxa) terms."""
    batches = [slice(start, start + SAMPLE_BATCH_SIZE) for start in range(0, len(terms.count), SAMPLE_BATCH_SIZE)]

    def compute_cell_errors(rows: slice) -> FloatArray:
        spread = error_model.spread_weight * (terms.below[rows] + terms.above[rows]) / (2 * NORMAL_QUANTILE)
        variance = error_model.dispersion * (OVERDISPERSION * terms.variance[rows] + np.square(spread, dtype=float))
        # The mean absolute value of a normal error; or, where mistakes are rare, twice their expected number.
        return np.minimum(np.sqrt(2 / np.pi * variance), 2 * variance)

    taxon_errors = sum((compute_cell_errors(rows).sum(0) for rows in batches), np.zeros(terms.count.shape[1]))
    bias = error_model.bias
    is_biased = (bias.low > 0) | (bias.high < 0)
    # The absolute errors of a taxon's counts add up to at least the bias of its total.
    excess = (np.abs(bias.value) * is_biased - taxon_errors).clip(min=0)
    sample_errors = np.zeros(len(terms.count))
    organism_counts = terms.count.sum(1, dtype=float)
    for rows in batches:
        cell_errors = compute_cell_errors(rows)
        shares = (cell_errors + 1e-9) / (taxon_errors + 1e-9 * len(terms.count))
        sample_errors[rows] = (cell_errors + excess * shares).sum(1)
        organism_counts[rows] += shares @ (bias.value * is_biased)

    series_error = sample_errors.sum() / max(organism_counts.sum(), 1)
    # A small sample's error is a few objects more or less by chance.
    sample_variances = error_model.log_deviation**2 + SAMPLE_LOG_DEVIATION**2 + 1 / (1 + sample_errors)
    sample_errors /= organism_counts.clip(min=1)
    series = _bound_error(series_error, error_model.log_deviation, error_model.skipped_fraction)
    samples = _bound_error(sample_errors, np.sqrt(sample_variances), error_model.skipped_fraction)
    return ErrorReport(Figure._make(map(float, series)), samples)


def _bound_error(error: Any, log_deviation: Any, skipped_fraction: float) -> Figure:
    factor = np.exp(NORMAL_QUANTILE * log_deviation)
    return Figure(100 * error, 100 * error / factor, 100 * (error * factor + skipped_fraction * (error > 0)))


def estimate_taxon_totals(audit: AuditAnswers, totals: CountTerms) -> Figure:
    """Estimate each taxon's (taxa,) total over the series by prediction-powered inference.

    With no audit answer, the bounds are 0 and infinity.
    """
    return Figure._make((totals.count + bias).clip(min=0) for bias in calibrate_errors(audit, totals).bias)


def estimate_answers_needed(error: float, answer_count: int, unanswered_count: int) -> int:
    """Estimate how many more answers bring `error` (percent) under TARGET_ERROR, rounded up to a multiple of 10."""
    if error < TARGET_ERROR:
        return 0
    needed = (answer_count + ANSWER_OFFSET) * ((error / TARGET_ERROR) ** (1 / LEARNING_EXPONENT) - 1)
    return min(10 * (int(needed // 10) + 1), unanswered_count)


def compute_disagreement(terms: CountTerms) -> float:
    """Compute how far the members' counts differ, in percent of the organisms: the mean of the spread's two sides."""
    spread = (terms.below.sum(dtype=float) + terms.above.sum(dtype=float)) / 2
    return float(100 * spread / NORMAL_QUANTILE / max(terms.count.sum(dtype=float), 1))
