"""U3DAL as published (Rajendran et al. 2023). Each rule accepts the images that pass its test, up to the budget."""

import numpy as np
from numpy.typing import NDArray

from planktosift.acquisition.interface import AcquisitionState, Batch, FloatArray, Quota

# Indexed by [entropy is high, diversity is high].
QUADRANTS = np.array([["known known", "unknown unknown"], ["unknown known", "known unknown"]])
CHUNK_SIZE = 2048


def compute_entropy_and_diversity(
    probabilities: FloatArray, features: NDArray[np.float32], mean: FloatArray, std: FloatArray
) -> FloatArray:
    """Return N x 2 values. Diversity is the norm of (features - mean) / std, over the features with std > 0."""
    entropy = -(probabilities * np.log(probabilities.clip(min=1e-300))).sum(1)
    has_variance = std > 0
    diversity = np.linalg.norm((features - mean)[:, has_variance] / std[has_variance], axis=1)
    return np.column_stack([entropy, diversity])


def compute_training_statistics(
    probabilities: FloatArray, features: NDArray[np.float32]
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the initial `feature_mean`, `feature_std` and `ranges` of an `AcquisitionState`."""
    mean = features.mean(0, dtype=np.float64)
    std = features.std(0).astype(np.float64)
    chunks = np.array_split(np.arange(len(features)), len(features) // CHUNK_SIZE + 1)
    values = np.concatenate(
        [compute_entropy_and_diversity(probabilities[rows], features[rows], mean, std) for rows in chunks]
    )
    return mean, std, np.stack([values.min(0), values.max(0)])


def normalise_batch(batch: Batch, state: AcquisitionState) -> FloatArray:
    """Scale entropy and diversity to [0, 1] by their running minimum and maximum, and update `state.ranges`."""
    values = compute_entropy_and_diversity(batch.probabilities, batch.features, state.feature_mean, state.feature_std)
    low = np.minimum(np.minimum.accumulate(values), state.ranges[0])
    high = np.maximum(np.maximum.accumulate(values), state.ranges[1])
    state.ranges = np.stack([low[-1], high[-1]])
    return scale_to_range(values, low, high)


def scale_to_range(values: FloatArray, low: FloatArray, high: FloatArray) -> FloatArray:
    return (values - low) / (high - low).clip(min=1e-12)


def assign_quadrants(values: FloatArray, uncertainty_threshold: float, diversity_threshold: float) -> NDArray[np.str_]:
    is_high = (values > (uncertainty_threshold, diversity_threshold)).astype(int)
    return QUADRANTS[is_high[:, 0], is_high[:, 1]]


def _select_quadrants(reason: str, batch: Batch, state: AcquisitionState, *accepted_quadrants: str) -> list[Quota]:
    quadrants = assign_quadrants(normalise_batch(batch, state), state.uncertainty_threshold, state.diversity_threshold)
    return [Quota(reason, 1, np.where(np.isin(quadrants, accepted_quadrants), 0.0, -np.inf))]


def select_by_uncertainty(batch: Batch, state: AcquisitionState) -> list[Quota]:
    return _select_quadrants("unsure", batch, state, "unknown known", "known unknown")


def select_by_diversity(batch: Batch, state: AcquisitionState) -> list[Quota]:
    return _select_quadrants("strange", batch, state, "unknown unknown", "known unknown")


def select_unknown_unknowns(batch: Batch, state: AcquisitionState) -> list[Quota]:
    return _select_quadrants("strange", batch, state, "unknown unknown")


def select_at_random(batch: Batch, state: AcquisitionState) -> list[Quota]:
    return [Quota("random", 1, batch.random_keys)]
