"""Class probabilities for a stream's objects: the prior logits plus a correction that is fitted to the answers alone.

The correction is a Gaussian process on the embeddings (`kernel_features`), one for each column and one that all
columns of "no taxon" share. Only answers enter its likelihood, so the unlabelled stream cannot outweigh them.

The uncertainty is an ensemble by randomised MAP estimation (Osband et al. 2018, arXiv:1806.03335): each member starts
from its own draw of the prior, and gives the answers exponential weights (the Bayesian bootstrap).
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from planktosift.statistics import kernel_features
from planktosift.statistics.descriptors import (
    Descriptors,
    Examples,
    FloatArray,
    IndexArray,
    compute_softmax,
    concatenate_descriptors,
)
from planktosift.statistics.kernel_features import Projection
from planktosift.statistics.prior import BLEND_SCALE, Prior, fit_prior
from planktosift.statistics.softmax_regression import Parameters, SoftmaxRegression

# The point estimate, and the draws.
MEMBER_COUNT = 13
FOLD_COUNT = 5
# The prior is wide so that a few answers can overrule the network. Draws of that width would ignore all that the
# network knows, so they are scaled by this.
DRAW_SCALE = 0.5
# The correction's amplitude by anomaly score: the network is more reliable on objects that look like the library.
AMPLITUDE_SCORES = (-2.5, 0.0)
AMPLITUDES = (0.4, 1.0)
# A person who names a new taxon may label its examples alone, so that nothing shows where it ends. Until there are
# MIN_OTHER_ANSWERS of other classes, up to BACKGROUND_COUNT stream objects count weakly as being of no such taxon.
MIN_OTHER_ANSWERS = 80
BACKGROUND_COUNT = 256
BACKGROUND_WEIGHT = 0.04
BATCH_SIZE = 2048

_PROJECTION_KEYS = ("centre", "basis")
_PRIOR_KEYS = (
    "class_columns",
    "is_trained_taxon",
    "margins",
    "lenient_log_prevalences",
    "strict_log_prevalences",
    "strict_weights",
    "strictness",
)
_FIT_KEYS = ("landmarks", "weights", "coefficients", "stream_mean")


class Posterior(NamedTuple):
    projection: Projection
    prior: Prior
    landmarks: FloatArray
    """(landmarks, components)"""
    weights: FloatArray
    """(MEMBER_COUNT + FOLD_COUNT, features, columns): the members, then the fits that each omit one fold."""
    coefficients: FloatArray
    """(MEMBER_COUNT + FOLD_COUNT, terms)"""
    stream_mean: FloatArray
    """(columns,): the point estimate's mean over the stream."""

    def predict(self, descriptors: Descriptors, member_count: int = MEMBER_COUNT) -> FloatArray:
        """Return (member_count, objects, columns) probabilities. Member 0 is the point estimate."""
        return self._predict_fits(descriptors, slice(member_count))

    def predict_held_out(self, descriptors: Descriptors, folds: IndexArray) -> FloatArray:
        """Return (answers, columns) probabilities, each from the fit that omitted the answer's fold."""
        return self._predict_fits(descriptors, slice(MEMBER_COUNT, None))[folds, np.arange(len(folds))]

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        sources = ((self.projection, _PROJECTION_KEYS), (self.prior, _PRIOR_KEYS), (self, _FIT_KEYS))
        return {key: np.ascontiguousarray(getattr(source, key)) for source, keys in sources for key in keys}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        projection = Projection(*(arrays[key] for key in _PROJECTION_KEYS))
        return cls(projection, Prior(*(arrays[key] for key in _PRIOR_KEYS)), *(arrays[key] for key in _FIT_KEYS))

    def _predict_fits(self, descriptors: Descriptors, fits: slice) -> FloatArray:
        weights = self.weights[fits]
        probabilities = np.empty((len(weights), len(descriptors.scores), weights.shape[2]), np.float32)
        for start in range(0, len(descriptors.scores), BATCH_SIZE):
            rows = slice(start, start + BATCH_SIZE)
            features, offsets, terms = _build_design(
                self.projection, self.prior, self.landmarks, descriptors.take(rows)
            )
            logits = features @ weights + np.tensordot(self.coefficients[fits], terms, 1)
            logits += offsets
            probabilities[:, rows] = compute_softmax(logits)
        return probabilities


def fit_posterior(
    *,
    class_columns: IndexArray,
    taxon_count: int,
    column_count: int,
    library: Examples,
    stream: Examples,
    answers: Examples,
    answer_folds: IndexArray,
) -> Posterior:
    """Fit the ensemble. It is deterministic in its inputs, and any of the three sets of examples may be empty.

    Args:
        class_columns: (network classes,), the column of each of the network's outputs.
        taxon_count: The number of leading columns that are taxa.
        column_count: The number of columns, of which the last is `unknown`.
        library: Labelled images of the library.
        stream: A random subset of the stream, with weights in inverse proportion to the inclusion probabilities.
        answers: Answered objects of the stream. One that the network trained on hides its errors, so it has no fold.
        answer_folds: (answers,), from 0 to FOLD_COUNT - 1 for an answer that the audit uses, else -1.
    """
    projection = kernel_features.fit_projection(stream.descriptors.embeddings)
    prior = fit_prior(
        class_columns=class_columns,
        taxon_count=taxon_count,
        column_count=column_count,
        library=library,
        stream=stream,
        answer_columns=answers.columns,
        projection=projection,
    )
    landmarks = kernel_features.select_landmarks(
        projection.transform(stream.descriptors.embeddings), projection.transform(answers.descriptors.embeddings)
    )
    is_new_taxon = (np.arange(column_count) < taxon_count) & (prior.is_trained_taxon == 0)
    background_weight = BACKGROUND_WEIGHT * max(0, 1 - (~is_new_taxon[answers.columns]).sum() / MIN_OTHER_ANSWERS)
    has_background = background_weight > 0 and is_new_taxon[answers.columns].any()
    background = stream.descriptors.take(_select_background(stream.weights) if has_background else slice(0))
    background_count = len(background.scores)
    row_weights = np.append(answers.weights, np.full(background_count, background_weight))
    folds = np.append(answer_folds, np.full(background_count, -1))
    is_allowed = np.vstack(
        [answers.columns[:, None] == np.arange(column_count), np.tile(~is_new_taxon, (background_count, 1))]
    )
    descriptors = concatenate_descriptors(answers.descriptors, background)
    features, offsets, terms = _build_design(projection, prior, landmarks, descriptors)
    whitening = kernel_features.compute_landmark_whitening(landmarks)
    features[:, : len(landmarks)] = features[:, : len(landmarks)] @ whitening
    mixing = np.vstack([np.eye(column_count), 1 - prior.is_trained_taxon]).astype(np.float32)

    zero = Parameters(np.zeros((features.shape[1], len(mixing)), np.float32), np.zeros(len(terms), np.float32))
    rng = np.random.default_rng(0)
    starts = [zero, *_draw_prior_means(zero, float(prior.strictness[0]), rng)]
    if len(answers.columns):
        regression = SoftmaxRegression(features, offsets, terms, mixing, is_allowed)
        fits = [regression.fit(zero, row_weights)]
        fits += [regression.fit(start, row_weights * rng.exponential(size=len(features))) for start in starts[1:]]
        for fold in range(FOLD_COUNT):
            is_kept = folds != fold
            fits.append(fits[0] if is_kept.all() else regression.fit(zero, row_weights * is_kept))
    else:
        fits = starts + [zero] * FOLD_COUNT

    weights = np.stack([fit.weights @ mixing for fit in fits])
    weights[:, : len(landmarks)] = whitening @ weights[:, : len(landmarks)]
    uniform = np.full(column_count, 1 / column_count, np.float32)
    posterior = Posterior(projection, prior, landmarks, weights, np.stack([fit.coefficients for fit in fits]), uniform)
    # The pseudo-count keeps every prevalence positive, even for an empty stream.
    counts = stream.weights @ posterior.predict(stream.descriptors, 1)[0] + 1e-3 * uniform
    return posterior._replace(stream_mean=(counts / counts.sum()).astype(np.float32))


def _select_background(stream_weights: FloatArray) -> IndexArray:
    """Select up to BACKGROUND_COUNT rows of the stream by systematic sampling, in proportion to their weights."""
    row_count = min(BACKGROUND_COUNT, len(stream_weights))
    positions = (np.arange(row_count) + 0.5) * stream_weights.sum(dtype=float) / max(row_count, 1)
    return np.searchsorted(np.cumsum(stream_weights, dtype=float), positions)


def _build_design(
    projection: Projection, prior: Prior, landmarks: FloatArray, descriptors: Descriptors
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the features (unwhitened kernel values first), offsets and terms of `SoftmaxRegression`."""
    points = projection.transform(descriptors.embeddings)
    offsets, terms, summaries = prior.compute_logits(descriptors, points)
    kernel = kernel_features.compute_kernel(points, landmarks)
    features = np.hstack([kernel, kernel_features.LINEAR_SCALE * points, summaries])
    features *= np.interp(descriptors.scores, AMPLITUDE_SCORES, AMPLITUDES)[:, None]
    return features, offsets, terms


def _draw_prior_means(zero: Parameters, strictness: float, rng: np.random.Generator) -> list[Parameters]:
    """Draw antithetic pairs, whose blends are spread evenly from the lenient to the strict reading."""
    draws = []
    for blend in np.linspace(0, 1, (MEMBER_COUNT - 1) // 2):
        weights, coefficients = (DRAW_SCALE * rng.standard_normal(array.shape, np.float32) for array in zero)
        shift = np.zeros_like(coefficients)
        shift[:2] = (blend - strictness) / BLEND_SCALE
        draws += [Parameters(weights, shift + coefficients), Parameters(-weights, shift - coefficients)]
    return draws
