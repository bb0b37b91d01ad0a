"""The labelled library's descriptors under one model. They are computed once and cached in the history."""

import sqlite3
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from planktosift.history.descriptors import compute_descriptors
from planktosift.history.estimates import read_model_library, write_model_library
from planktosift.history.models import ModelRecord
from planktosift.imaging.digests import truncate_digests
from planktosift.inference.classifier import Classifier
from planktosift.labels.taxa import Taxa
from planktosift.model.bundle import Bundle
from planktosift.model.filenames import LIBRARY_FILE
from planktosift.model.library_outputs import LibraryOutputs, read_library_outputs, select_library_rows
from planktosift.registry.lookup import find_bundle_by_digest
from planktosift.training_data.artifacts import PackedDataset
from planktosift.workspace.layout import Workspace

# The logit of the predicted class in an imputed descriptor, where the library has no image to copy.
IMPUTED_LOGIT = 10
_FIELD_BY_STORED_KEY = {
    "descriptors": "descriptors",
    "scores": "anomaly_scores",
    "classes": "class_indices",
    "is_trained": "is_trained",
}


class Library(NamedTuple):
    """One row for each library image. Test images are excluded."""

    descriptors: NDArray[np.float16]
    anomaly_scores: NDArray[np.float64]
    class_indices: NDArray[np.int64]
    """Indices into the model's classes."""
    is_trained: NDArray[np.bool_]


def load_library(connection: sqlite3.Connection, model: ModelRecord) -> Library:
    """Return the cached library of `model`, or an empty one."""
    if content := read_model_library(connection, model.model_id):
        arrays = load(content)
        return Library(**{field: arrays[key] for key, field in _FIELD_BY_STORED_KEY.items()})
    descriptors = np.empty((0, model.descriptor_size), np.float16)
    return Library(descriptors, np.empty(0), np.empty(0, np.int64), np.empty(0, bool))


def update_library(
    workspace: Workspace, connection: sqlite3.Connection, model: ModelRecord, taxa: Taxa, bundle: Bundle | None
) -> None:
    """Compute and cache the library of `model`, unless it is cached. `bundle` is looked up if it is None.

    Nothing is cached if the bundle is not available, or if neither the workspace nor the bundle holds a library.
    """
    if read_model_library(connection, model.model_id):
        return
    bundle = bundle or find_bundle_by_digest(workspace, model.digest)
    if not bundle:
        return
    library_outputs = _score_packed_images(workspace, model, taxa, bundle) or _read_bundled_outputs(bundle)
    if not library_outputs:
        return
    outputs, class_indices, is_trained = library_outputs
    descriptors = compute_descriptors(outputs.features, outputs.compute_probabilities(), bundle.reference.feature_mean)
    library = Library(descriptors, bundle.score(outputs), class_indices, is_trained)
    arrays = {key: np.ascontiguousarray(getattr(library, field)) for key, field in _FIELD_BY_STORED_KEY.items()}
    write_model_library(connection, model.model_id, save(arrays))


def _score_packed_images(workspace: Workspace, model: ModelRecord, taxa: Taxa, bundle: Bundle) -> LibraryOutputs | None:
    if not (PackedDataset.exists(workspace) and (dataset := PackedDataset(workspace)).first_answer_index):
        return None
    index_by_name = {taxa.get_current_name(name): index for index, name in enumerate(model.is_junk_by_class)}
    table = dataset.table[: dataset.first_answer_index]
    class_indices = table.label.map(lambda label: index_by_name.get(taxa.get_current_name(label), -1))
    table = select_library_rows(table.assign(class_index=class_indices))
    table = table[table.class_index >= 0]
    if table.empty:
        return None
    images = dataset.preprocess_rows(bundle.preprocessing, table.index.to_numpy())
    outputs = Classifier(bundle).compute_outputs(images, np.arange(len(images)))
    is_trained = np.isin(truncate_digests(table.digest), bundle.reference.trained_digests)
    return LibraryOutputs(outputs, table.class_index.to_numpy(np.int64), is_trained)


def _read_bundled_outputs(bundle: Bundle) -> LibraryOutputs | None:
    path = bundle.directory / LIBRARY_FILE
    if not path.exists():
        return None
    outputs, class_indices, is_trained = read_library_outputs(path)
    return LibraryOutputs(bundle.append_added_logits(outputs), class_indices, is_trained)


def impute_descriptors(
    model: ModelRecord, library: Library, labels: list[str], anomaly_scores: NDArray[np.float64]
) -> NDArray[np.float16]:
    """Return descriptors for objects that history format 1 recorded without one.

    Each gets that of the library image with the same predicted label and the nearest anomaly score.
    """
    class_names = list(model.is_junk_by_class)
    class_indices = np.array([class_names.index(label) for label in labels])
    descriptors = np.zeros((len(labels), model.descriptor_size), np.float16)
    descriptors[np.arange(len(labels)), class_indices - len(class_names)] = IMPUTED_LOGIT
    library_predictions = library.descriptors[:, -len(class_names) :].argmax(1)
    for class_index in np.intersect1d(class_indices, library_predictions):
        rows = np.flatnonzero(class_indices == class_index)
        candidates = np.flatnonzero(library_predictions == class_index)
        nearest = np.abs(anomaly_scores[rows, None] - library.anomaly_scores[candidates]).argmin(1)
        descriptors[rows] = library.descriptors[candidates[nearest]]
    return descriptors
