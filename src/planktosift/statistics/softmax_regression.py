"""Maximum a posteriori (MAP) multinomial logistic regression, with offsets and a standard normal prior.

    logits = offsets + features @ weights @ mixing + sum_j coefficients[j] * terms[j]

`mixing` correlates the columns' weights. A term is a whole table of logits with one coefficient, such as a temperature.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from planktosift.statistics.descriptors import FloatArray, compute_softmax

MAX_ITERATIONS = 40
# The search ends when an iteration lowers the negative log posterior by less than this.
TOLERANCE = 1e-3
HISTORY_SIZE = 8
MAX_BACKTRACKS = 12
# A typical sum of p (1 - p) over one row, for the preconditioner. It affects only the speed of convergence.
CURVATURE = 0.3


class Parameters(NamedTuple):
    weights: FloatArray
    """(features, latent functions)"""
    coefficients: FloatArray
    """(terms,)"""


class SoftmaxRegression:
    """One design, to be fitted many times with different prior means and row weights."""

    def __init__(
        self,
        features: FloatArray,
        offsets: FloatArray,
        terms: FloatArray,
        mixing: FloatArray,
        is_allowed: NDArray[np.bool_],
    ) -> None:
        """Decompose the design.

        Args:
            features: (rows, features).
            offsets: (rows, columns).
            terms: (terms, rows, columns).
            mixing: (latent functions, columns).
            is_allowed: (rows, columns), the columns that each row may be of. For a labelled row that is one.
        """
        self._features = features
        self._offsets = offsets
        self._terms = terms.reshape(len(terms), -1)
        self._mixing = mixing
        self._columns = is_allowed.argmax(1)
        self._partial_rows = np.flatnonzero(is_allowed.sum(1) > 1)
        self._partial_masks = np.where(is_allowed[self._partial_rows], 0, -np.inf).astype(np.float32)
        # The posterior differs from the prior only in the row space of `features`, so the search is confined to it.
        is_wide = features.shape[1] > len(features)
        precise = features.astype(float)
        eigenvalues, vectors = np.linalg.eigh(precise @ precise.T if is_wide else precise.T @ precise)
        vectors = vectors[:, eigenvalues > 1e-4]
        eigenvalues = eigenvalues[eigenvalues > 1e-4]
        self._basis = (precise.T @ vectors / np.sqrt(eigenvalues) if is_wide else vectors).astype(np.float32)
        self._rotated = features @ self._basis
        curvatures = np.append(np.outer(eigenvalues, np.square(mixing).sum(1)), np.square(self._terms).sum(1) / 10)
        self._preconditioner = (1 / (1 + CURVATURE / mixing.shape[1] * curvatures)).astype(np.float32)

    def fit(self, prior_mean: Parameters, row_weights: FloatArray) -> Parameters:
        """Minimise the weighted cross-entropy plus half the squared distance from `prior_mean`."""
        rows = np.arange(len(self._columns))
        term_count = len(self._terms)
        row_weights = row_weights.astype(np.float32)
        offsets = self._offsets + self._features @ prior_mean.weights @ self._mixing

        def split_step(step: FloatArray) -> tuple[FloatArray, FloatArray]:
            return step[:-term_count].reshape(-1, len(self._mixing)), prior_mean.coefficients + step[-term_count:]

        def compute_loss(step: FloatArray) -> tuple[float, FloatArray]:
            weights, coefficients = split_step(step)
            logits = offsets + self._rotated @ weights @ self._mixing
            logits += (coefficients @ self._terms).reshape(logits.shape)
            residuals = compute_softmax(logits)
            # From the logits, since compute_softmax clips the probability of a very unlikely label.
            losses = logits.max(1) - np.log(residuals.max(1)) - logits[rows, self._columns]
            targets = np.zeros_like(residuals)
            targets[rows, self._columns] = 1
            if len(partial_rows := self._partial_rows):
                # The likelihood of such a row is the sum of its allowed columns' probabilities.
                allowed_logits = logits[partial_rows] + self._partial_masks
                targets[partial_rows] = compute_softmax(allowed_logits)
                allowed_log_sums = allowed_logits.max(1) - np.log(targets[partial_rows].max(1))
                losses[partial_rows] += logits[partial_rows, self._columns[partial_rows]] - allowed_log_sums
            residuals -= targets
            residuals *= row_weights[:, None]
            gradient = np.append(self._rotated.T @ (residuals @ self._mixing.T), self._terms @ residuals.ravel())
            return float(row_weights @ losses.astype(float) + step @ step / 2), gradient + step

        weights, coefficients = split_step(minimize_lbfgs(compute_loss, self._preconditioner))
        return Parameters(prior_mean.weights + self._basis @ weights, coefficients)


def minimize_lbfgs(
    compute_loss: Callable[[FloatArray], tuple[float, FloatArray]], preconditioner: FloatArray
) -> FloatArray:
    """Minimise a strongly convex function from 0 by L-BFGS, with `preconditioner` as the diagonal inverse Hessian.

    SciPy's L-BFGS-B works in float64 and takes no preconditioner, and is slower on these problems.
    """
    point = np.zeros_like(preconditioner)
    loss, gradient = compute_loss(point)
    history: deque[tuple[FloatArray, FloatArray, float]] = deque(maxlen=HISTORY_SIZE)
    for _ in range(MAX_ITERATIONS):
        direction = -gradient
        factors = []
        for step, change, curvature in reversed(history):
            factors.append(float(step @ direction) / curvature)
            direction -= factors[-1] * change
        direction *= preconditioner
        if history:
            _, change, curvature = history[-1]
            direction *= curvature / float(change @ (preconditioner * change))
        for (step, change, curvature), factor in zip(history, reversed(factors), strict=True):
            direction += (factor - float(change @ direction) / curvature) * step

        for _ in range(MAX_BACKTRACKS):
            next_loss, next_gradient = compute_loss(point + direction)
            if next_loss <= loss + 1e-4 * float(gradient @ direction):
                break
            direction *= 0.4
        else:
            break
        point += direction
        change = next_gradient - gradient
        curvature = float(direction @ change)
        if loss - next_loss < TOLERANCE or curvature <= 0:
            break
        history.append((direction, change, curvature))
        loss = next_loss
        gradient = next_gradient
    return point
