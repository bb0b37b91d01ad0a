"""Compact embeddings of images, and clusters of similar images that are small enough to review together."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

EMBEDDING_SIZE = 128
BISECTION_ITERATIONS = 8


@cache
def _build_projection(feature_count: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal((feature_count, EMBEDDING_SIZE), np.float32)


def project_features(features: NDArray[Any], mean: NDArray[Any]) -> NDArray[np.float16]:
    """Return unit vectors (N x EMBEDDING_SIZE) by random projection of `features - mean`.

    Their dot products approximate the cosine similarities of the centred features.
    """
    projected = (features - mean).astype(np.float32) @ _build_projection(len(mean))
    return (projected / np.linalg.norm(projected, axis=1, keepdims=True).clip(min=1e-12)).astype(np.float16)


def find_clusters(embeddings: NDArray[Any], max_size: int) -> Iterator[NDArray[np.intp]]:
    """Bisect by 2-means until no cluster exceeds `max_size`, and yield each cluster's rows, the most central first.

    scikit-learn's BisectingKMeans takes a number of clusters, not a maximum size, and is slower.
    """
    stack = [np.arange(len(embeddings))]
    while stack:
        rows = stack.pop()
        points = embeddings[rows].astype(np.float32)
        centrality = points @ points.mean(0)
        if len(rows) <= max_size:
            yield rows[np.argsort(-centrality, kind="stable")]
            continue
        left = points[centrality.argmin()]
        right = points[(points @ left).argmin()]
        for _ in range(BISECTION_ITERATIONS):
            is_left = points @ (left - right) > (left @ left - right @ right) / 2
            if is_left.all() or not is_left.any():
                is_left = np.arange(len(rows)) < len(rows) // 2
            left = points[is_left].mean(0)
            right = points[~is_left].mean(0)
        stack += [rows[is_left], rows[~is_left]]


def decode_embeddings(rows: Iterable[Any]) -> NDArray[np.float32]:
    """Decode the float16 blobs in the `embedding` column of `rows` to N x EMBEDDING_SIZE."""
    buffer = b"".join(row["embedding"] for row in rows)
    return np.frombuffer(buffer, np.float16).reshape(-1, EMBEDDING_SIZE).astype(np.float32)
