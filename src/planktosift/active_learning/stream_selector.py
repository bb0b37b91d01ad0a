"""Selection by an acquisition rule from a stream of scored crops, in bounded memory."""

import json
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import batched
from typing import Any

import numpy as np

from planktosift.acquisition import RULES, AcquisitionState, Batch, Selection
from planktosift.acquisition.clusters import project_features
from planktosift.active_learning.candidate_filter import CandidateFilter
from planktosift.active_learning.results import EnqueuedImage, OnEnqueued
from planktosift.config.params import AskConfig
from planktosift.errors import UnreadableError
from planktosift.imaging.digests import truncate_digests
from planktosift.imaging.stored_image import encode_stored_image
from planktosift.inference.classifier import Classifier
from planktosift.io.database import begin_transaction, insert_rows
from planktosift.io.predictions import ScoredCrop
from planktosift.io.temporary_database import create_temporary_database
from planktosift.parallel import get_default_thread_count
from planktosift.review.examples import store_examples
from planktosift.review.queue import QueueItem, ReviewQueue
from planktosift.workspace.layout import Workspace

MIN_BATCH_SIZE = 512
# Crops are held until their batch has been ranked, and each can keep a file open.
MAX_BATCH_SIZE = 2048
ENCODE_BATCH_SIZE = 32
# Stored key in the queue's state.
RANGES_KEY = "ranges {model_digest}"
# `position` is the index in the stream of eligible crops. The other columns are those of `QueueItem.to_row`.
CANDIDATES_SCHEMA = """CREATE TABLE candidates (
    position INTEGER PRIMARY KEY, digest UNIQUE, source, id, sample, verdict, label, confidence, anomaly_score,
    model_version, reason, width, height, embedding, png)"""


class StreamSelector:
    """Selects at most `budget` images by `config.rule`. Call `consume_stream`, then `enqueue_selected`.

    The images of the current candidates are spilled to a temporary database.
    """

    def __init__(
        self, workspace: Workspace, queue: ReviewQueue, classifier: Classifier, config: AskConfig, budget: int
    ) -> None:
        bundle = classifier.bundle
        reference = bundle.reference
        self._workspace = workspace
        self._queue = queue
        self._classifier = classifier
        self._batch_size = int(np.clip(budget // 8, MIN_BATCH_SIZE, MAX_BATCH_SIZE))
        self._ranges_key = RANGES_KEY.format(model_digest=bundle.digest)
        self._state = AcquisitionState(
            bundle.is_junk,
            reference.class_sizes,
            reference.calibration_score[~bundle.is_junk[reference.calibration_truth]],
            reference.feature_mean,
            reference.feature_std,
            np.array(queue.get_state(self._ranges_key, reference.acquisition_ranges)),
            config.uncertainty,
            config.diversity,
        )
        self._selection = Selection(RULES[config.rule], self._state, budget)
        self._filter_eligible = CandidateFilter(workspace, queue, bundle)
        self._candidates = create_temporary_database(CANDIDATES_SCHEMA)
        self.crop_count = 0
        self.skipped_count = 0
        """The number of crops that are labelled, duplicates, or were enqueued before."""

    def consume_stream(self, stream: Iterable[ScoredCrop]) -> None:
        """Rank all of `stream`, which must have been scored with image statistics, probabilities and features."""
        for batch in batched(stream, self._batch_size, strict=False):
            if eligible_crops := self._find_eligible(batch):
                self._update_candidates(eligible_crops)
            self.crop_count += len(batch)
            self.skipped_count += len(batch) - len(eligible_crops)

    def enqueue_selected(self, on_enqueued: OnEnqueued | None = None) -> list[EnqueuedImage]:
        bundle = self._classifier.bundle
        queue = self._queue
        enqueued_images: list[EnqueuedImage] = []

        def iter_items() -> Iterator[QueueItem]:
            query = "SELECT * FROM candidates WHERE position = ?"
            for position, reason in self._selection.get_selected().items():
                if row := self._candidates.execute(query, [position]).fetchone():
                    item = QueueItem.from_row(row)._replace(reason=reason)
                    enqueued_images.append(EnqueuedImage(item.prediction, reason))
                    yield item

        if len(self._selection.candidates):
            store_examples(self._workspace, queue, self._classifier)
        with begin_transaction(queue.connection):
            queue.add_items(iter_items(), bundle.digest)
            queue.set_state(self._ranges_key, self._state.ranges.tolist())
            queue.set_model_classes(bundle.is_junk_by_class)
            if on_enqueued:
                on_enqueued(len(enqueued_images))
        return enqueued_images

    def _find_eligible(self, batch: Sequence[ScoredCrop]) -> dict[str, ScoredCrop]:
        """Return, by digest, the crops of `batch` that are eligible and not yet candidates."""
        crops_by_digest: dict[str, ScoredCrop] = {}
        for scored in batch:
            if scored.image_statistics and not (scored.crop.ecotaxa and scored.crop.label):
                crops_by_digest.setdefault(scored.image_statistics.digest, scored)
        digests = list(crops_by_digest)
        query = "SELECT digest FROM candidates WHERE digest IN (SELECT value FROM json_each(?))"
        candidate_digests = {row["digest"] for row in self._candidates.execute(query, [json.dumps(digests)])}
        eligible_digests = self._filter_eligible(digests) - candidate_digests
        return {digest: scored for digest, scored in crops_by_digest.items() if digest in eligible_digests}

    def _update_candidates(self, crops_by_digest: dict[str, ScoredCrop]) -> None:
        """Add the crops to the selection, delete the candidates that they displace, and spill the new ones."""
        digests = list(crops_by_digest)
        batch = list(crops_by_digest.values())
        selection = self._selection
        previous_positions = selection.candidates
        start_position = selection.seen_count
        features = np.stack([scored.features for scored in batch])
        probabilities = np.stack([scored.probabilities for scored in batch])
        anomaly_scores = np.array([scored.prediction.anomaly_score for scored in batch])
        selection.add_batch(Batch(probabilities, features, anomaly_scores, truncate_digests(digests) / 2**64))

        displaced_positions = np.setdiff1d(previous_positions, selection.candidates, assume_unique=True)
        self._candidates.executemany("DELETE FROM candidates WHERE position = ?", displaced_positions[:, None].tolist())
        new_indices = selection.candidates[selection.candidates >= start_position] - start_position
        embeddings = project_features(features[new_indices], self._state.feature_mean)
        embedding_by_index = dict(zip(new_indices.tolist(), embeddings, strict=True))

        def build_rows(indices: Sequence[int]) -> list[dict[str, Any]]:
            rows = []
            for index in indices:
                with suppress(UnreadableError):  # The file was deleted after it was scored.
                    item = QueueItem(
                        digest=digests[index],
                        prediction=batch[index].prediction,
                        reason="",
                        embedding=embedding_by_index[index].tobytes(),
                        stored_image=encode_stored_image(batch[index].crop.load()),
                    )
                    rows.append(item.to_row() | {"position": start_position + index})
            return rows

        thread_count = get_default_thread_count()
        index_batches = batched(embedding_by_index, ENCODE_BATCH_SIZE, strict=False)
        with ThreadPoolExecutor(thread_count) as executor:
            for rows in executor.map(build_rows, index_batches, buffersize=2 * thread_count):
                insert_rows(self._candidates, "candidates", rows)
