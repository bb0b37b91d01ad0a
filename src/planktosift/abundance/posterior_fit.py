"""Fit one model's class posterior to the lab's stream, from the stored descriptors. No image is read."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save
from threadpoolctl import threadpool_limits

from planktosift.abundance.classes import CountClasses
from planktosift.abundance.library import Library, impute_descriptors, load_library
from planktosift.abundance.models import find_trained_digests
from planktosift.acquisition.clusters import EMBEDDING_SIZE
from planktosift.history.count_queries import iter_predictions_by_digest, list_answered_predictions
from planktosift.history.descriptors import unpack_descriptors
from planktosift.history.estimates import read_model_fit, write_model_fit
from planktosift.history.models import ModelRecord
from planktosift.statistics.descriptors import Descriptors, Examples, FloatArray
from planktosift.statistics.posterior import FOLD_COUNT, Posterior, fit_posterior

# The fit uses the objects with the lowest digests: a random subset that does not depend on their order of arrival.
MAX_ACCEPTED_OBJECTS = 4000
MAX_REJECTED_OBJECTS = 2500
MAX_SCANNED_OBJECTS = 200_000
MAX_ANSWERS = 10_000
# A network is more confident on its training images than on new ones.
TRAINED_WEIGHT = 0.3
# A library's junk covers only part of a stream's.
JUNK_WEIGHT = 0.3
_METADATA_KEY = "metadata"


class Fit(NamedTuple):
    model: ModelRecord
    library: Library
    class_names: list[str]
    """The posterior's columns, without the last one, `unknown`."""
    posterior: Posterior
    key: str
    """Digest of the fit's inputs."""

    def predict(self, rows: Sequence[sqlite3.Row], member_count: int) -> FloatArray:
        return self.posterior.predict(build_descriptors(self.model, self.library, rows), member_count)

    def predict_held_out(self, rows: Sequence[sqlite3.Row]) -> FloatArray:
        folds = np.array([_compute_fold(row["digest"]) for row in rows], np.intp)
        return self.posterior.predict_held_out(build_descriptors(self.model, self.library, rows), folds)


def build_descriptors(model: ModelRecord, library: Library, rows: Sequence[sqlite3.Row]) -> Descriptors:
    """Unpack the descriptors of the prediction `rows`, and impute those that are missing."""
    descriptors = unpack_descriptors([row["descriptor"] for row in rows], len(model.is_junk_by_class))
    scores = np.array([row["anomaly_score"] for row in rows])
    if missing := [index for index, row in enumerate(rows) if not row["descriptor"]]:
        labels = [rows[index]["label"] for index in missing]
        descriptors[missing] = impute_descriptors(model, library, labels, scores[missing])
    return _split_descriptors(model, descriptors, scores)


def load_fit(connection: sqlite3.Connection, model: ModelRecord) -> Fit | None:
    content = read_model_fit(connection, model.model_id)
    return _decode_fit(content, model, load_library(connection, model)) if content else None


def update_fit(connection: sqlite3.Connection, model: ModelRecord, classes: CountClasses, sample_ids: list[int]) -> Fit:
    """Fit `model` on `sample_ids` and store the fit, unless the stored one has the same inputs."""
    library = load_library(connection, model)
    stream_rows, weights = _subsample_stream(iter_predictions_by_digest(connection, model.model_id, sample_ids))
    answer_rows = list_answered_predictions(connection, model.model_id, sample_ids, list(classes.answers), MAX_ANSWERS)
    answer_columns = classes.get_label_columns(map(classes.get_answer, answer_rows))
    trained_digests = find_trained_digests(connection, model.model_id, [row["digest"] for row in answer_rows])
    is_trained = [row["digest"] in trained_digests for row in answer_rows]
    folds = [_compute_fold(row["digest"]) if row["is_drawn"] else -1 for row in answer_rows]
    class_names = classes.columns[:-1]
    class_columns = classes.get_label_columns(model.is_junk_by_class)
    objects = [[(row["digest"], not row["descriptor"]) for row in rows] for rows in (stream_rows, answer_rows)]
    inputs = [
        objects,
        weights.tolist(),
        answer_columns.tolist(),
        class_columns.tolist(),
        folds,
        is_trained,
        class_names,
        len(classes.taxa),
        len(library.class_indices),
    ]
    key = hashlib.sha256(json.dumps([version("planktosift"), model.digest, inputs]).encode()).hexdigest()
    if (stored_fit := load_fit(connection, model)) and stored_fit.key == key:
        return stored_fit

    library_columns = class_columns[library.class_indices]
    library_weights = np.where(library.is_trained, TRAINED_WEIGHT, 1)
    library_weights *= np.where(library_columns >= len(classes.taxa), JUNK_WEIGHT, 1)
    library_descriptors = _split_descriptors(model, library.descriptors, library.anomaly_scores)
    # One thread is faster on products this small, and rounds the same way on any number of cores.
    with threadpool_limits(1, "blas"):
        posterior = fit_posterior(
            class_columns=class_columns,
            taxon_count=len(classes.taxa),
            column_count=len(classes.columns),
            library=Examples(library_descriptors, library_columns, library_weights),
            stream=Examples(
                build_descriptors(model, library, stream_rows), np.zeros(len(stream_rows), np.intp), weights
            ),
            answers=Examples(
                build_descriptors(model, library, answer_rows), answer_columns, np.ones(len(answer_rows), np.float32)
            ),
            answer_folds=np.where(is_trained, -1, np.array(folds, np.intp)),
        )
    arrays = {name: np.ascontiguousarray(array) for name, array in posterior.to_arrays().items()}
    arrays[_METADATA_KEY] = np.frombuffer(json.dumps({"classes": class_names, "key": key}).encode(), np.uint8)
    content = save(arrays)
    write_model_fit(connection, model.model_id, content)
    # Memory layout affects rounding, so the counts always come from the stored form.
    return _decode_fit(content, model, library)


def _decode_fit(content: bytes, model: ModelRecord, library: Library) -> Fit:
    arrays = load(content)
    metadata = json.loads(arrays.pop(_METADATA_KEY).tobytes())
    return Fit(model, library, metadata["classes"], Posterior.from_arrays(arrays), metadata["key"])


def _compute_fold(digest: str) -> int:
    """Return the cross-fitting fold of the image with the hexadecimal `digest`."""
    return int(digest[-8:], 16) % FOLD_COUNT


def _subsample_stream(rows: Iterable[sqlite3.Row]) -> tuple[list[sqlite3.Row], NDArray[np.float32]]:
    """Return leading `rows` and their weights.

    Rejected objects are the most numerous and the least informative, so fewer are taken, each with a larger weight.
    """
    accepted_rows: list[sqlite3.Row] = []
    rejected_rows: list[sqlite3.Row] = []
    rejected_count = 0
    for row in islice(rows, MAX_SCANNED_OBJECTS):
        if row["verdict"] == "taxon":
            accepted_rows.append(row)
        else:
            rejected_count += 1
            if rejected_count <= MAX_REJECTED_OBJECTS:
                rejected_rows.append(row)
        if len(accepted_rows) == MAX_ACCEPTED_OBJECTS:
            break
    weights = np.repeat([1, rejected_count / max(len(rejected_rows), 1)], [len(accepted_rows), len(rejected_rows)])
    return accepted_rows + rejected_rows, weights.astype(np.float32)


def _split_descriptors(model: ModelRecord, descriptors: NDArray[np.floating], scores: NDArray[Any]) -> Descriptors:
    values = descriptors.astype(np.float32)
    standard_scores = ((scores - model.threshold) / model.score_std).astype(np.float32)
    return Descriptors(values[:, :EMBEDDING_SIZE], values[:, EMBEDDING_SIZE:], standard_scores)
