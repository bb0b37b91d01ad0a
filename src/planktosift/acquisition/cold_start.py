"""Selecting the first images to label in a workspace without labels, from a pretrained network's features."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from planktosift.acquisition.clusters import EMBEDDING_SIZE
from planktosift.detectors.outputs import CHUNK_SIZE, normalize_rows

# Framing discards an object's size, which a taxonomist relies on, so it is added as a component with this weight.
SIZE_WEIGHT = 0.3
NEIGHBOUR_COUNT = 10


def compute_appearance_embeddings(features: NDArray[Any], extents: NDArray[Any]) -> NDArray[np.float32]:
    """Return unit vectors (N x EMBEDDING_SIZE) of the principal components of `features` and the log of `extents`.

    The components are partly whitened (divided by variance^0.25), so that kinds of debris do not dominate them.
    """
    centred = normalize_rows(features)
    centred -= centred.mean(0)
    variances, directions = np.linalg.eigh(centred.T @ centred)
    components = normalize_rows(centred @ (directions / variances.clip(min=1e-6) ** 0.25)[:, 1 - EMBEDDING_SIZE :])
    sizes = np.log(extents.clip(min=1))
    sizes = SIZE_WEIGHT * (sizes - sizes.mean()) / (sizes.std() or 1)
    points = normalize_rows(np.column_stack([components, sizes]))
    return np.pad(points, ((0, 0), (0, EMBEDDING_SIZE - points.shape[1]))).astype(np.float32)


def select_diverse_rows(points: NDArray[np.float32], is_covered: NDArray[np.bool_], budget: int) -> NDArray[np.intp]:
    """Select up to `budget` rows of `points` (unit vectors) by density-weighted farthest-first traversal.

    Each step maximises (1 - similarity to the nearest covered or selected row) x density^2. The first factor treats
    rare and common forms equally. The second, the mean similarity to the nearest neighbours, avoids isolated outliers.
    """
    max_similarity = np.empty(len(points), np.float32)
    density = np.empty(len(points), np.float32)
    neighbour_count = min(NEIGHBOUR_COUNT + 1, len(points))
    for start in range(0, len(points), CHUNK_SIZE):
        chunk = slice(start, start + CHUNK_SIZE)
        similarity = points[chunk] @ points.T
        max_similarity[chunk] = similarity[:, is_covered].max(1, initial=-1)
        nearest_similarities = np.partition(similarity, -neighbour_count, axis=1)[:, -neighbour_count:]
        density[chunk] = nearest_similarities.mean(1).clip(min=1e-3)
    selected_rows = []
    is_candidate = ~is_covered
    for _ in range(min(budget, int(is_candidate.sum()))):
        row = int(np.where(is_candidate, (1 - max_similarity) * density**2, -np.inf).argmax())
        selected_rows.append(row)
        is_candidate[row] = False
        max_similarity = np.maximum(max_similarity, points @ points[row])
    return np.array(selected_rows, np.intp)
