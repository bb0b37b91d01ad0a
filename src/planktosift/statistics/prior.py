"""The prior logits of an object, before any answer: a blend of two readings of the unlabelled stream.

- The lenient reading trusts the network's top classes, however atypical an object is. It suits taxa that have changed.
- The strict reading (`positive_unlabelled`) counts only what looks like the library. It suits a stream full of debris.

The images alone cannot prove either. The blend starts from the evidence in `strictness`, and the answers refit it.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from planktosift.statistics.descriptors import (
    Descriptors,
    Examples,
    FloatArray,
    IndexArray,
    compute_softmax,
    concatenate_descriptors,
)
from planktosift.statistics.kernel_features import Projection
from planktosift.statistics.positive_unlabelled import fit_strict_reading
from planktosift.statistics.strictness import estimate_strictness

# An atypical object has small logits that still rank its taxon first. The lenient reading rescales them to this norm.
LOGIT_NORM = 7.0
PREVALENCE_STEPS = 10
# The log-odds of no taxon rise by this with each unit of arcsinh(anomaly score), and start LENIENT_MARGIN lower in the
# lenient reading.
ANOMALY_SLOPE = 2.0
LENIENT_MARGIN = 7.0
# A column that the network has no output for starts this many logits below the best junk class, and gains up to
# MAX_NOVELTY for an object that is not typical junk.
NEW_TAXON_MARGIN = 8.0
NEW_JUNK_MARGIN = 2.0
MAX_NOVELTY = 4.0
MAX_LOG_ODDS = 12.0
# Prior standard deviations of the coefficients of `Prior.compute_logits`' terms.
BLEND_SCALE = 0.5
TEMPERATURE_SCALE = 0.3
NOVELTY_SCALE = 0.5
ABSENT_LOGIT = -60.0


class _Responses(NamedTuple):
    lenient: FloatArray
    """(objects, taxa): log-probabilities from the rescaled logits."""
    network: FloatArray
    """(objects, taxa): the network's log-probabilities, given that the object is of a taxon."""
    others: FloatArray
    """(objects, columns): logits of the columns that share "no taxon"."""
    novelty: FloatArray
    """(objects, columns): the direction that returns atypical objects to the known junk classes."""
    anomaly: FloatArray
    """(objects,): log-odds of no taxon from the anomaly score."""
    junk_margin: FloatArray
    """(objects,): the best junk logit minus the best taxon logit."""
    summaries: FloatArray
    """(objects, 5): a constant, and statistics of the response that do not depend on the class."""


class Prior(NamedTuple):
    class_columns: IndexArray
    """(network classes,)"""
    is_trained_taxon: FloatArray
    """(columns,): 1 for a taxon that the network has an output for, else 0."""
    margins: FloatArray
    """(columns,): the logit, relative to the best junk class, of a column without a network output."""
    lenient_log_prevalences: FloatArray
    strict_log_prevalences: FloatArray
    strict_weights: FloatArray
    strictness: FloatArray
    """(1,): the weight of the strict reading, from 0 to 1."""

    def compute_logits(self, descriptors: Descriptors, points: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Compute the prior for objects whose projected embeddings are `points`.

        Returns:
            The (objects, columns) logits; the (terms, objects, columns) directions in which answers may move them,
            of which the first two lead from the lenient to the strict reading; and the (objects, 5) summaries.
        """
        responses = self._compute_responses(descriptors)
        is_taxon = self.is_trained_taxon > 0
        lenient_taxa = _normalize_logits(responses.lenient + self.lenient_log_prevalences)
        lenient_odds, strict_odds = self._compute_log_odds(responses, points)
        strict_taxa = _normalize_logits(responses.network + self.strict_log_prevalences)
        terms = np.zeros((5 + responses.summaries.shape[1], *responses.others.shape), np.float32)
        terms[0][:, is_taxon] = strict_taxa - lenient_taxa
        terms[1][:, ~is_taxon] = (strict_odds - lenient_odds)[:, None]
        terms[2][:, is_taxon] = TEMPERATURE_SCALE * lenient_taxa
        terms[3][:, is_taxon] = TEMPERATURE_SCALE * responses.network
        terms[4] = responses.novelty
        terms[5:, :, ~is_taxon] = responses.summaries.T[..., None]
        logits = responses.others + lenient_odds[:, None]
        logits[:, is_taxon] = lenient_taxa
        logits += self.strictness * (terms[0] + terms[1])
        terms[:2] *= BLEND_SCALE
        return logits, terms, responses.summaries

    def _compute_log_odds(self, responses: _Responses, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Compute the log-odds of no taxon in the lenient and the strict reading."""
        lenient = np.logaddexp(responses.junk_margin, responses.anomaly - LENIENT_MARGIN)
        strict = _compute_strict_offsets(responses) + _join_features(responses, points) @ self.strict_weights
        strict -= np.log(np.exp(responses.network + self.strict_log_prevalences).sum(1) + 1e-30)
        return lenient.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS), strict.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)

    def _compute_responses(self, descriptors: Descriptors) -> _Responses:
        is_taxon = self.is_trained_taxon > 0
        # Where several classes map to one column, the column takes the largest logit.
        logits = np.full((len(descriptors.scores), len(is_taxon)), ABSENT_LOGIT, np.float32)
        for index, column in enumerate(self.class_columns):
            logits[:, column] = np.maximum(logits[:, column], descriptors.logits[:, index])
        has_output = np.bincount(self.class_columns, minlength=len(is_taxon)) > 0
        best_taxon = logits[:, is_taxon].max(1, initial=-MAX_LOG_ODDS)
        best_junk = logits[:, ~is_taxon].max(1)
        junk_margin = best_junk - best_taxon
        # A low score says that an object is typical of its top class. If that is junk, it is no evidence of a taxon.
        anomaly = np.arcsinh(np.where(junk_margin > 0, descriptors.scores.clip(min=0), descriptors.scores))
        # As in the verdict, an object is of a known junk class only if that is its top class and it is typical.
        novelty = (ANOMALY_SLOPE * anomaly.clip(min=0) - junk_margin.clip(max=0)).clip(max=MAX_NOVELTY)
        others = np.where(has_output, logits - best_junk[:, None], self.margins + novelty[:, None])
        others[:, ~is_taxon] = _normalize_logits(others[:, ~is_taxon], floor=ABSENT_LOGIT)
        network = _normalize_logits(logits[:, is_taxon])
        runner_up = np.sort(network, 1)[:, -2] if is_taxon.sum() > 1 else np.zeros_like(anomaly)
        junk_summary = np.where(best_junk > ABSENT_LOGIT, junk_margin, 0)
        # The divisors bring each summary to about unit scale.
        summaries = [np.full_like(anomaly, 2), anomaly, (best_taxon - 4) / 2, (runner_up + 4) / 2, junk_summary / 4]
        norms = np.linalg.norm(descriptors.logits, axis=1, keepdims=True).clip(min=1e-6)
        return _Responses(
            lenient=_normalize_logits(LOGIT_NORM / norms * logits[:, is_taxon]),
            network=network,
            others=others,
            novelty=NOVELTY_SCALE * np.outer(novelty, has_output & ~is_taxon),
            anomaly=(ANOMALY_SLOPE * anomaly).astype(np.float32),
            junk_margin=junk_margin,
            summaries=np.column_stack(summaries).clip(-4, 4).astype(np.float32),
        )


def fit_prior(
    *,
    class_columns: IndexArray,
    taxon_count: int,
    column_count: int,
    library: Examples,
    stream: Examples,
    answer_columns: IndexArray,
    projection: Projection,
) -> Prior:
    """Fit both readings and their blend. `answer_columns` only tells which columns can occur."""
    columns = np.arange(column_count)
    is_taxon = np.isin(columns, class_columns) & (columns < taxon_count)
    can_occur = np.isin(columns, answer_columns) | (columns == column_count - 1)
    margins = np.where(can_occur, np.where(columns < taxon_count, -NEW_TAXON_MARGIN, -NEW_JUNK_MARGIN), ABSENT_LOGIT)
    zeros = np.zeros(is_taxon.sum(), np.float32)
    prior = Prior(class_columns, is_taxon.astype(np.float32), margins.astype(np.float32), zeros, zeros, zeros, zeros)

    descriptors = concatenate_descriptors(stream.descriptors, library.descriptors)
    responses = prior._compute_responses(descriptors)
    points = projection.transform(descriptors.embeddings)
    library_labels = np.where(is_taxon, np.cumsum(is_taxon) - 1, is_taxon.sum())[library.columns]
    strict = fit_strict_reading(
        np.exp(responses.network),
        _compute_strict_offsets(responses),
        _join_features(responses, points),
        np.concatenate([np.full(len(stream.weights), -1), library_labels]),
        np.concatenate([stream.weights, library.weights]),
    )
    prior = prior._replace(strict_log_prevalences=strict.log_prevalences, strict_weights=strict.weights)

    in_stream = slice(len(stream.weights))
    lenient_odds, strict_odds = (odds[in_stream] for odds in prior._compute_log_odds(responses, points))
    strictness = estimate_strictness(
        responses.lenient[in_stream],
        stream.weights * (expit(strict_odds) - expit(lenient_odds)).clip(min=0),
        responses.lenient[in_stream.stop :],
        library.weights * is_taxon[library.columns],
        junk_count=float(stream.weights @ (responses.junk_margin[in_stream] > 0)),
    )
    organism_weights = stream.weights * expit(-lenient_odds - strictness * (strict_odds - lenient_odds))
    return prior._replace(
        lenient_log_prevalences=_estimate_log_prevalences(responses.lenient[in_stream], organism_weights),
        strictness=np.array([strictness], np.float32),
    )


def _estimate_log_prevalences(log_probabilities: FloatArray, weights: FloatArray) -> FloatArray:
    """Estimate the taxa's prevalences by expectation maximisation, with one pseudo-count each."""
    log_prevalences = np.zeros(log_probabilities.shape[1], np.float32)
    for _ in range(PREVALENCE_STEPS if len(log_prevalences) else 0):
        log_prevalences = np.log1p(weights @ compute_softmax(log_probabilities + log_prevalences)).astype(np.float32)
    return log_prevalences


def _compute_strict_offsets(responses: _Responses) -> FloatArray:
    return responses.anomaly + responses.junk_margin.clip(min=0)


def _join_features(responses: _Responses, points: FloatArray) -> FloatArray:
    return np.column_stack([responses.summaries, points])


def _normalize_logits(logits: FloatArray, floor: float = -20.0) -> FloatArray:
    """Convert logits to log-probabilities of at least `floor`."""
    shifted = logits - logits.max(1, keepdims=True, initial=-np.inf)
    return (shifted - np.log(np.exp(shifted).sum(1, keepdims=True).clip(min=1))).clip(min=floor)
