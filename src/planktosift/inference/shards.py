"""Scoring of one shard of objects in a worker process, on this computer or on a cluster node."""

import pickle
from collections.abc import Callable, Iterator
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from planktosift.errors import PlanktosiftError, UnreadableError
from planktosift.imaging.decoding import Pixels, configure_image_libraries, is_high_bit_depth
from planktosift.inference.classifier import Classifier
from planktosift.inference.inputs import PreparedInput, prepare_input
from planktosift.io.loader import DECODE_BATCH_SIZE, prefetch_files
from planktosift.io.readers.images import ImageFile
from planktosift.model.bundle import list_scoring_files, read_bundle
from planktosift.model.filenames import MANIFEST_FILE

type Content = bytes | Pixels | str
"""An undecoded image file, the pixels of an object from a bin or collage, or the reason why it is unreadable."""
type Payload = Content | ImageFile | Callable[[], Pixels]
"""An object's content, or a reference through which the worker reads it."""


class RequestedOutputs(NamedTuple):
    """The optional fields of ScoredCrop to compute."""

    sizes: bool = False
    image_statistics: bool = False
    probabilities: bool = False
    features: bool = False
    encode_descriptors: Callable[[NDArray[np.float32], NDArray[np.float64]], list[bytes]] | None = None
    """Maps features (N x D) and probabilities (N x K) to N descriptors. It must be picklable."""


class ShardResults(NamedTuple):
    errors: dict[int, str]
    """The reason for each unreadable object, by its index in the shard."""
    rows: list[tuple[Any, ...]]
    """For each readable object: PredictionValues, probabilities, features, image statistics, sizes and descriptor."""


class BundleFiles(NamedTuple):
    """The files of a bundle that a worker needs."""

    content_by_name: dict[str, bytes]
    version: str

    @classmethod
    def from_classifier(cls, classifier: Classifier) -> Self:
        names = MANIFEST_FILE, *list_scoring_files(classifier.bundle.precision)
        return cls({name: (classifier.bundle.directory / name).read_bytes() for name in names}, classifier.version)

    def write_files(self, directory: Path) -> None:
        for name, content in self.content_by_name.items():
            (directory / name).write_bytes(content)


class _UnresolvedReferenceError(Exception):
    """The worker cannot read a referenced object, so the driver must send its content."""


def load_worker_classifier(directory: Path, version: str) -> Classifier:
    """Load the bundle in `directory`, and limit this process to one core."""
    threadpool_limits(1, "blas")
    configure_image_libraries()
    classifier = Classifier(read_bundle(directory), version, thread_count=1)
    # Compile the network now, while the driver is still listing the sources.
    classifier.predict_batch([classifier.bundle.preprocessing(np.zeros((8, 8), np.uint8))])
    return classifier


def score_shard(classifier: Classifier, payloads: bytes, requested: RequestedOutputs) -> ShardResults | None:
    """Score `payloads`, a pickled list of Payload. Return None if this process cannot read a referenced file."""
    results = ShardResults(errors={}, rows=[])
    try:
        for batch in batched(enumerate(_resolve_payloads(payloads)), DECODE_BATCH_SIZE, strict=False):
            prepared_inputs = []
            for index, content in batch:
                try:
                    prepared_inputs.append(_prepare_content(classifier, content, requested))
                except UnreadableError as error:
                    results.errors[index] = str(error)
            if prepared_inputs:
                results.rows.extend(_score_batch(classifier, prepared_inputs, requested))
    except _UnresolvedReferenceError:
        return None
    return results


def _resolve_payloads(payloads: bytes) -> Iterator[Content]:
    try:
        for batch in batched(pickle.loads(payloads), DECODE_BATCH_SIZE, strict=False):
            prefetch_files([payload for payload in batch if isinstance(payload, ImageFile)])
            for payload in batch:
                if not isinstance(payload, ImageFile):
                    yield payload() if callable(payload) else payload
                elif is_high_bit_depth(content := payload.read()):
                    raise _UnresolvedReferenceError  # Only the driver has the bit depth of the file's source.
                else:
                    yield content
    except (PlanktosiftError, OSError) as error:
        raise _UnresolvedReferenceError from error


def _prepare_content(classifier: Classifier, content: Content, requested: RequestedOutputs) -> PreparedInput:
    if isinstance(content, str):
        raise UnreadableError(content)
    return prepare_input(
        content, classifier.bundle.preprocessing, with_statistics=requested.image_statistics, with_sizes=requested.sizes
    )


def _score_batch(
    classifier: Classifier, batch: list[PreparedInput], requested: RequestedOutputs
) -> Iterator[tuple[Any, ...]]:
    predictions, outputs = classifier.predict_batch([prepared.input_image for prepared in batch])
    omitted = [None] * len(batch)
    probabilities = outputs.compute_probabilities() if requested.probabilities else omitted
    features = outputs.features if requested.features else omitted
    # Plain tuples pickle several times as fast as named tuples.
    statistics = [prepared.image_statistics and tuple(prepared.image_statistics) for prepared in batch]
    sizes = [prepared.sizes and tuple(prepared.sizes) for prepared in batch]
    encode = requested.encode_descriptors
    descriptors = encode(outputs.features, outputs.compute_probabilities()) if encode else omitted
    return zip(predictions, probabilities, features, statistics, sizes, descriptors, strict=True)
