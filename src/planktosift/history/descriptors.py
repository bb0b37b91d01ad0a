"""An object's descriptor: its embedding, followed by its mean-centred logits.

The packed form is a stored format: one int8 for each embedding component, then one float16 for each logit.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from planktosift.acquisition.clusters import EMBEDDING_SIZE, project_features

# Maps [-0.5, 0.5] to int8. The components of a unit vector of EMBEDDING_SIZE dimensions rarely exceed that range.
EMBEDDING_SCALE = 254


def compute_descriptors(
    features: NDArray[np.float32], probabilities: NDArray[np.float64], mean: NDArray[np.float64]
) -> NDArray[np.float16]:
    """Return descriptors of shape (N, EMBEDDING_SIZE + C).

    `features` is (N, D), `probabilities` is (N, C), and `mean` is the library's mean feature vector, (D,).
    """
    logits = np.log(probabilities.clip(min=1e-300))
    centred_logits = logits - logits.mean(1, keepdims=True)
    return np.column_stack([project_features(features, mean), centred_logits]).astype(np.float16)


def pack_descriptors(
    features: NDArray[np.float32], probabilities: NDArray[np.float64], mean: NDArray[np.float64]
) -> list[bytes]:
    """Return the rows of `compute_descriptors` in the stored format."""
    descriptors = compute_descriptors(features, probabilities, mean)
    embeddings = descriptors[:, :EMBEDDING_SIZE].astype(np.float32)
    quantized = (EMBEDDING_SCALE * embeddings).round().clip(-127, 127).astype(np.int8)
    rows = np.column_stack([quantized.view(np.uint8), descriptors[:, EMBEDDING_SIZE:].view(np.uint8)])
    return [row.tobytes() for row in rows]


def unpack_descriptors(packed: Sequence[bytes | None], class_count: int) -> NDArray[np.float32]:
    """Return an array of shape (len(packed), EMBEDDING_SIZE + class_count). None gives a row of zeros."""
    zeros = bytes(EMBEDDING_SIZE + 2 * class_count)
    rows = np.frombuffer(b"".join([blob or zeros for blob in packed]), np.int8).reshape(-1, len(zeros))
    embeddings = rows[:, :EMBEDDING_SIZE] / np.float32(EMBEDDING_SCALE)
    return np.column_stack([embeddings, rows[:, EMBEDDING_SIZE:].view(np.float16)])


def unpack_embeddings(packed: Sequence[bytes]) -> NDArray[np.float32]:
    """Return the embeddings of packed descriptors, of shape (len(packed), EMBEDDING_SIZE)."""
    return unpack_descriptors([blob[:EMBEDDING_SIZE] for blob in packed], 0)
