"""Search the latest samples for clusters of similar rejected objects that were rare in earlier samples."""

from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from planktosift.abundance.estimator import compute_digest
from planktosift.abundance.sample_posterior import SamplePosterior
from planktosift.abundance.series import Series
from planktosift.history.descriptors import unpack_embeddings
from planktosift.history.estimates import KEY_COLUMNS
from planktosift.statistics.newcomers import find_new_clusters

# Of each source, this many of the latest samples are searched.
MAX_RECENT_SAMPLES = 200
MAX_OBJECTS_PER_SAMPLE = 1000
# A sample is compared with preceding samples until they supply more than this many objects.
MIN_REFERENCE_OBJECTS = 4000
MAX_NOTICE_IMAGES = 16
SEARCH_CACHE_KEY = "newcomers"


def find_newcomers(series: Series, samples: pd.DataFrame, cache: dict[str, Any]) -> dict[int, tuple[int, list[str]]]:
    """Return, by sample id, the number of objects in new clusters and the digests of the clearest.

    `cache` holds the results of an earlier call by the digest of their inputs, and is replaced with this call's.
    """

    @lru_cache(MAX_RECENT_SAMPLES)
    def load_rejected(sample_id: int) -> tuple[list[str], NDArray[np.float32]]:
        posterior = series.estimate_sample(sample_id)
        indices, embeddings = sample_rejected_objects(series, posterior)
        return [posterior.objects.rows[index]["digest"] for index in indices], embeddings

    def search_sample(sample_id: int, previous_ids: list[int]) -> tuple[int, list[str]]:
        digests, embeddings = load_rejected(sample_id)
        reference: list[NDArray[np.float32]] = []
        while digests and previous_ids and sum(map(len, reference)) <= MIN_REFERENCE_OBJECTS:
            reference.insert(0, load_rejected(previous_ids.pop())[1])
        indices = find_new_clusters(embeddings, np.concatenate(reference)) if reference else np.empty(0, np.intp)
        return len(indices), [digests[index] for index in indices[:MAX_NOTICE_IMAGES]]

    previous_results = cache.copy()
    cache.clear()
    newcomers = {}
    for _, source_samples in samples.groupby("source"):
        sample_ids = source_samples.index[-2 * MAX_RECENT_SAMPLES :].tolist()
        key_columns = [series.read_stored_column(column, sample_ids) for column in KEY_COLUMNS]
        estimate_keys = list(map("".join, zip(*key_columns, strict=True)))
        for index in range(max(len(sample_ids) - MAX_RECENT_SAMPLES, 0), len(sample_ids)):
            previous = slice(max(index - MAX_RECENT_SAMPLES, 0), index)
            key = compute_digest(series.estimator.model.digest, estimate_keys[previous], estimate_keys[index])
            cache[key] = previous_results.get(key) or search_sample(sample_ids[index], sample_ids[previous])
            count, digests = cache[key]
            if count:
                newcomers[sample_ids[index]] = count, digests
    return newcomers


def sample_rejected_objects(series: Series, posterior: SamplePosterior) -> tuple[list[int], NDArray[np.float32]]:
    """Return the indices and embeddings of a random subset of the objects that may be of no known class.

    Those are the objects that are probably `unknown`, and the rejected ones that any member takes for no taxon.
    """
    model = series.estimator.model
    objects = posterior.objects
    taxon_count = len(series.classes.taxa)
    is_unknown = posterior.probabilities[:, -1] > 0.5
    is_rejected = objects.verdicts == len(series.classes.columns) - 1
    for batch_indices, members in posterior.iter_members():
        is_unknown[batch_indices] |= is_rejected[batch_indices] & (members[..., :taxon_count].sum(2) < 0.5).any(0)
    indices = [
        index
        for index in np.flatnonzero(is_unknown).tolist()
        if (row := objects.rows[index])["model"] == model.model_id
        and row["descriptor"]
        and not model.is_junk_by_class[row["label"]]
    ]
    indices = sorted(indices, key=lambda index: objects.rows[index]["digest"])[:MAX_OBJECTS_PER_SAMPLE]
    return indices, unpack_embeddings([objects.rows[index]["descriptor"] for index in indices])
