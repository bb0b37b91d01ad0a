"""The network outputs that detectors read, and the named arrays that they store."""

from collections.abc import Container, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from planktosift.errors import ModelError

type Arrays = dict[str, NDArray[Any]]
type Scores = NDArray[np.float64]

CHUNK_SIZE = 2048


class Outputs(NamedTuple):
    features: NDArray[np.float32]
    """N x D, the input of the last layer."""
    logits: NDArray[np.float32]
    """N x K."""

    def select_rows(self, rows: NDArray[np.intp] | slice) -> Outputs:
        return Outputs(self.features[rows], self.logits[rows])

    def iter_chunks(self, rows: NDArray[np.intp]) -> Iterator[Outputs]:
        """Yield `rows` in chunks of CHUNK_SIZE, which bounds the memory used for memory-mapped outputs."""
        return (self.select_rows(rows[start : start + CHUNK_SIZE]) for start in range(0, len(rows), CHUNK_SIZE))

    def compute_probabilities(self) -> NDArray[np.float64]:
        """Return the softmax of `logits`, N x K."""
        exponentials = np.exp(self.logits - self.logits.max(1, keepdims=True), dtype=np.float64)
        return exponentials / exponentials.sum(1, keepdims=True)


def normalize_rows(points: NDArray[Any]) -> NDArray[Any]:
    """Scale each row of `points` (N x D) to unit L2 norm."""
    return points / np.sqrt(np.einsum("ij,ij->i", points, points)).clip(min=1e-12)[:, None]


def normalize_logits(logits: NDArray[Any]) -> NDArray[Any]:
    """Centre each row of `logits` (N x K) and scale it to unit L2 norm, which keeps its pattern and not its size."""
    return normalize_rows(logits - logits.mean(1, keepdims=True, dtype=np.float64))


def check_array_keys(arrays: Container[str], required_keys: Iterable[str], owner: str) -> None:
    """Raise ModelError if `arrays` lacks one of `required_keys`. `owner` is the subject of the message."""
    if missing_keys := [key for key in required_keys if key not in arrays]:
        raise ModelError(f"{owner} lacks required arrays: {', '.join(missing_keys)}. Copy the bundle again.")
