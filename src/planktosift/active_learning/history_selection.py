"""Selection from the objects that `watch` has recorded."""

from collections.abc import Iterator, Sequence
from itertools import batched

import numpy as np

from planktosift.abundance.series import Series
from planktosift.active_learning.candidate_filter import CandidateFilter
from planktosift.active_learning.count_questions import Question, select_limit_questions, select_questions
from planktosift.active_learning.results import EnqueuedImage, OnEnqueued
from planktosift.active_learning.stream_selector import StreamSelector
from planktosift.history.descriptors import unpack_embeddings
from planktosift.history.review_queries import get_prediction_row, list_present_digests, record_audit_draw
from planktosift.inference.classifier import Classifier
from planktosift.io.database import begin_transaction
from planktosift.io.predictions import Prediction
from planktosift.io.records import ReadReport
from planktosift.labels.log import ImageRecord
from planktosift.monitoring.images import load_image_records, read_recorded_crops
from planktosift.review.examples import store_examples
from planktosift.review.queue import QueueItem, ReviewQueue

# Rules other than "mixed" need the network's full output, so this many images (or 2 * budget) are scored again.
MAX_RESCORED_IMAGES = 20_000
READ_BATCH_SIZE = 4096


def enqueue_candidates(
    series: Series, queue: ReviewQueue, sample_ids: Sequence[int], budget: int, on_enqueued: OnEnqueued | None = None
) -> list[EnqueuedImage]:
    """Enqueue at most `budget` objects of the samples `sample_ids`, selected by `ask.rule`."""
    workspace = series.workspace
    classifier = Classifier(series.estimator.bundle, series.version)
    if series.params.ask.rule == "mixed":
        filter_eligible = CandidateFilter(workspace, queue, classifier.bundle)
        rng = np.random.default_rng(queue.count_enqueued())
        questions = select_questions(series, sample_ids, filter_eligible, budget, rng)
        return _enqueue_questions(series, queue, classifier, questions, on_enqueued)
    digests = list_present_digests(series.connection, sample_ids, max(MAX_RESCORED_IMAGES, 2 * budget))
    crops = (crop for _, crop in read_recorded_crops(workspace, series.connection, digests))
    selector = StreamSelector(workspace, queue, classifier, series.params.ask, budget)
    selector.consume_stream(classifier.score_crops(crops, ReadReport(), with_statistics=True))
    return selector.enqueue_selected(on_enqueued)


def enqueue_limit_candidates(
    series: Series, queue: ReviewQueue, sample_ids: Sequence[int], budget: int, on_enqueued: OnEnqueued
) -> list[EnqueuedImage]:
    """Enqueue at most `budget` objects that decide whether a sample of `sample_ids` exceeds a limit."""
    bundle = series.estimator.bundle
    questions = select_limit_questions(series, sample_ids, CandidateFilter(series.workspace, queue, bundle), budget)
    if not questions:
        return []
    return _enqueue_questions(series, queue, Classifier(bundle, series.version), questions, on_enqueued)


def _enqueue_questions(
    series: Series,
    queue: ReviewQueue,
    classifier: Classifier,
    questions: list[Question],
    on_enqueued: OnEnqueued | None,
) -> list[EnqueuedImage]:
    """Enqueue those of `questions` whose image is readable, and record the inclusion probabilities of audit draws."""
    enqueued_images: list[EnqueuedImage] = []

    def iter_items() -> Iterator[QueueItem]:
        for batch in batched(questions, READ_BATCH_SIZE, strict=False):
            records = load_image_records(series.workspace, series.connection, [question.digest for question in batch])
            for digest, reason, inclusion_probability in batch:
                if digest not in records:
                    continue
                item = _build_item(series, records[digest], reason)
                enqueued_images.append(EnqueuedImage(item.prediction, reason))
                if inclusion_probability:
                    record_audit_draw(series.connection, digest, inclusion_probability)
                yield item

    if questions:
        store_examples(series.workspace, queue, classifier)
    # The history commits first, so that no enqueued audit question lacks its inclusion probability after a kill.
    with begin_transaction(queue.connection), begin_transaction(series.connection):
        queue.add_items(iter_items(), classifier.bundle.digest)
        queue.set_model_classes(classifier.bundle.is_junk_by_class)
        if on_enqueued:
            on_enqueued(len(enqueued_images))
    return enqueued_images


def _build_item(series: Series, record: ImageRecord, reason: str) -> QueueItem:
    row = get_prediction_row(series.connection, record.digest, series.estimator.model.model_id)
    prediction = Prediction(
        id=record.id,
        source=record.source,
        sample=record.sample,
        verdict=row["verdict"],
        label=row["label"],
        confidence=row["confidence"],
        anomaly_score=row["anomaly_score"],
        model_version=series.version,
    )
    embedding = unpack_embeddings([row["descriptor"]]).astype(np.float16).tobytes()
    return QueueItem(record.digest, prediction, reason, embedding, record.stored_image)
