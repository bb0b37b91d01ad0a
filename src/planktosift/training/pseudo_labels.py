"""Pseudo-labels for the stream, from the features of a network that has not trained on the library.

Linear discriminant analysis assigns the classes. The stream's most anomalous images are clustered, and each cluster
competes with the classes as an additional mean. A cluster counts as unknown only if the library's classes cannot
explain its size, so a bloom, or a stream without debris, produces no unknown cluster.

Throughout, `points` holds the library's rows followed by the stream's. `groups` holds each point's class index, its
cluster index (counting on from the class count), or UNASSIGNED.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.cluster import KMeans
from sklearn.utils.extmath import randomized_svd
from threadpoolctl import threadpool_limits

from planktosift.detectors.gaussians import fit_gaussians
from planktosift.detectors.outputs import normalize_rows

type Matrix = NDArray[Any]

UNASSIGNED = -1
# Shrinkage of the within-class covariance when it is fitted on the library alone, and on the library and the stream.
LIBRARY_SHRINKAGE = 0.3
JOINT_SHRINKAGE = 0.1
# Gaussians in about 1,000 dimensions are overconfident, so distances are rescaled: the median squared distance to the
# nearest mean corresponds to a logit of minus this value.
CLASS_LOGIT_SCALE = 65
CLUSTER_LOGIT_SCALE = 100
# The classes are refitted with the stream images whose top probability exceeds this.
REFIT_CONFIDENCE = 0.7
# Clusters are initialised from the stream images whose anomaly score exceeds this quantile of the library's.
ANOMALY_QUANTILE = 0.8
MAX_CLUSTERS = 64
TARGET_CLUSTER_SIZE = 40
MIN_CLUSTER_SIZE = 10
SVD_COMPONENTS = 48
ITERATION_COUNT = 3
# A cluster is removed if the known classes, at their prevalence in the stream, would explain this fraction of it.
MAX_EXPLAINED_FRACTION = 0.25
# A small class does not cover all its variation. A cluster is therefore undecided if its squared distance from one of
# its NEAREST_CLASS_COUNT nearest classes is within UNDECIDED_VARIANCE_RATIO times the sampling variance of that mean.
NEAREST_CLASS_COUNT = 3
UNDECIDED_VARIANCE_RATIO = 1.25


class PseudoLabels(NamedTuple):
    """Every field has one row for each stream image."""

    class_probabilities: NDArray[np.float32]
    """N x K: the probability of each class, given that the image belongs to a known class."""
    unknown_probability: NDArray[np.float32]
    """The probability that the image belongs to no known class."""
    is_decided: NDArray[np.bool_]


def compute_pseudo_labels(
    library: Matrix, labels: NDArray[np.int64], stream: Matrix, is_junk: NDArray[np.bool_]
) -> PseudoLabels:
    """Assign each stream image to a class or to `unknown`.

    A junk class explains most clusters of debris, but with few labels it wins only some of their images, and the rest
    would be labelled as taxa. An image therefore gets a class only if it also gets one without the junk classes.

    Args:
        library: Features of the labelled images, M x D.
        labels: Their class indices, from 0 to K - 1. Every class has at least one image.
        stream: Features of the unlabelled images, N x D.
        is_junk: One flag for each of the K classes.
    """
    result = _label_stream(library, labels, stream)
    is_taxon = ~is_junk[labels]
    if is_taxon.all() or not is_taxon.any():
        return result
    taxon_labels = np.unique(labels[is_taxon], return_inverse=True)[1]
    taxa_only = _label_stream(library[is_taxon], taxon_labels, stream)
    is_confirmed = (result.unknown_probability >= 0.5) | (taxa_only.is_decided & (taxa_only.unknown_probability < 0.5))
    return result._replace(is_decided=result.is_decided & is_confirmed)


def _label_stream(library: Matrix, labels: NDArray[np.int64], stream: Matrix) -> PseudoLabels:
    library_size = len(labels)
    mean = library.mean(0, dtype=np.float32)
    std = library.std(0, dtype=np.float32) + 1e-3
    points = normalize_rows((np.vstack([library, stream]) - mean) / std)
    library_whitened = _whiten_points(points, slice(library_size), labels, LIBRARY_SHRINKAGE)
    groups = np.r_[labels, np.full(len(stream), UNASSIGNED)]
    initial_logits = _compute_logits(library_whitened, groups)[library_size:]
    predictions = initial_logits.argmax(1)
    unknown_probability, is_decided = _detect_unknowns(points, library_whitened, labels, predictions)

    is_confident = (softmax(initial_logits, 1).max(1) > REFIT_CONFIDENCE) & (unknown_probability < 0.5) & is_decided
    groups[library_size:] = np.where(is_confident, predictions, UNASSIGNED)
    rows = np.flatnonzero(groups >= 0)
    refitted_logits = _compute_logits(_whiten_points(points, rows, groups[rows], JOINT_SHRINKAGE), groups)
    class_probabilities = softmax((initial_logits + refitted_logits[library_size:]) / 2, 1).astype(np.float32)
    return PseudoLabels(class_probabilities, unknown_probability, is_decided)


def _compute_logits(points: Matrix, groups: NDArray[np.intp], scale: float = CLASS_LOGIT_SCALE) -> Matrix:
    distances = _compute_leave_one_out_distances(points, groups)
    return -scale * distances / np.median(distances.min(1)).clip(min=1e-9)


def _detect_unknowns(
    points: Matrix, library_whitened: Matrix, labels: NDArray[np.int64], predictions: NDArray[np.intp]
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Return each stream image's probability of being unknown, and whether that could be decided.

    `library_whitened` is `points` whitened by the library's covariance. `predictions` are the stream's initial classes.
    """
    library_size = len(labels)
    class_count = int(labels.max()) + 1
    whitened = _whiten_points(points, slice(None), np.r_[labels, predictions], JOINT_SHRINKAGE)
    # Only library images are assigned to classes, so that no class mean drifts towards debris.
    groups = np.r_[labels, np.full(len(predictions), UNASSIGNED)]
    distances = _compute_leave_one_out_distances(whitened, groups)
    scores = distances.min(1) - np.median(distances, 1)
    threshold = np.quantile(scores[:library_size], ANOMALY_QUANTILE)
    anomalous_rows = library_size + np.flatnonzero(scores[library_size:] > threshold)
    if len(anomalous_rows) >= TARGET_CLUSTER_SIZE:
        groups[anomalous_rows] = class_count + _cluster_points(points[anomalous_rows])

    is_decided = np.ones(len(predictions), bool)
    unknown_probability = np.zeros(len(predictions), np.float32)
    for _ in range(ITERATION_COUNT):
        groups[groups >= 0] = np.unique(groups[groups >= 0], return_inverse=True)[1]
        logits = _compute_logits(whitened, groups, CLUSTER_LOGIT_SCALE)
        undecided = class_count + np.flatnonzero(_is_near_small_class(whitened, library_whitened, groups, labels))
        is_decided &= ~np.isin(logits[library_size:].argmax(1), undecided)
        logits = _drop_explained_clusters(np.delete(logits, undecided, 1), labels)[library_size:]
        unknown_probability = softmax(logits, 1)[:, class_count:].sum(1)
        top_groups = logits.argmax(1)
        groups[library_size:] = np.where((top_groups >= class_count) & is_decided, top_groups, UNASSIGNED)
    return unknown_probability, is_decided


def _cluster_points(points: Matrix) -> NDArray[np.intp]:
    vectors, singular_values, _ = randomized_svd(points - points.mean(0), SVD_COMPONENTS, n_iter=2, random_state=0)
    cluster_count = min(MAX_CLUSTERS, len(points) // TARGET_CLUSTER_SIZE)
    kmeans = KMeans(cluster_count, n_init=1, max_iter=20, random_state=0)
    with threadpool_limits(1, "openmp"):  # With more threads, the order of summation is nondeterministic.
        return kmeans.fit_predict(vectors * np.sqrt(singular_values))


def _is_near_small_class(
    whitened: Matrix, library_whitened: Matrix, groups: NDArray[np.intp], labels: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """Return, for each cluster, whether the sampling error of a nearby class mean could explain its distance."""
    class_count = int(labels.max()) + 1
    means = _compute_group_means(library_whitened, groups)
    directions = means - means[:class_count].mean(0)
    nearest_classes = np.argsort(-directions[class_count:] @ normalize_rows(directions[:class_count]).T, 1)
    library_distances = _compute_leave_one_out_distances(whitened[: len(labels)], labels)
    variances = library_distances[np.arange(len(labels)), labels].mean() / np.bincount(groups[groups >= 0])
    class_variances, cluster_variances = np.split(variances, [class_count])
    class_means, cluster_means = np.split(_compute_group_means(whitened, groups), [class_count])
    distances = _compute_squared_distances(cluster_means, class_means) - cluster_variances[:, None] - class_variances
    margins = distances - UNDECIDED_VARIANCE_RATIO * class_variances
    return np.take_along_axis(margins, nearest_classes[:, :NEAREST_CLASS_COUNT], 1).min(1) < 0


def _drop_explained_clusters(logits: Matrix, labels: NDArray[np.int64]) -> Matrix:
    """Delete, one at a time, the columns of the clusters that are too small or that known classes explain.

    The library's confusion matrix estimates how each class's stream images are distributed over the groups.
    """
    library_size = len(labels)
    class_count = int(labels.max()) + 1
    while logits.shape[1] > class_count:
        probabilities = softmax(logits, 1)
        counts = probabilities[library_size:].sum(0)
        confusion = _compute_group_means(probabilities[:library_size], labels)
        abundance = counts[:class_count] / np.maximum(confusion[:, :class_count].sum(1), 0.5 / np.bincount(labels))
        explained_fraction = (abundance @ confusion / counts.clip(min=1e-9))[class_count:]
        explained_fraction[counts[class_count:] < MIN_CLUSTER_SIZE] = np.inf
        if explained_fraction.max() < MAX_EXPLAINED_FRACTION:
            break
        logits = np.delete(logits, class_count + explained_fraction.argmax(), 1)
    return logits


def _whiten_points(points: Matrix, rows: NDArray[np.intp] | slice, labels: NDArray[Any], shrinkage: float) -> Matrix:
    """Whiten all `points` by the within-class covariance of `points[rows]`, whose classes are `labels`."""
    return points @ fit_gaussians(points[rows], labels, shrinkage)["whiten"].astype(np.float32)


def _compute_group_means(points: Matrix, groups: NDArray[Any]) -> Matrix:
    return np.stack([points[groups == group].mean(0) for group in range(groups.max() + 1)])


def _compute_squared_distances(points: Matrix, means: Matrix) -> Matrix:
    return np.square(points).sum(1)[:, None] - 2 * points @ means.T + np.square(means).sum(1)


def _compute_leave_one_out_distances(points: Matrix, groups: NDArray[Any]) -> Matrix:
    """Return squared distances (points x groups) to each mean without that point, corrected for its sampling error."""
    sizes = np.bincount(groups[groups >= 0]).astype(np.float32)
    is_member = groups[:, None] == np.arange(len(sizes))
    distances = _compute_squared_distances(points, _compute_group_means(points, groups))
    return distances * sizes / np.where(is_member, (sizes - 1).clip(min=0.5), sizes + 1)
