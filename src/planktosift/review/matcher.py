"""Matching the rows of an answer file to images, in the queue or in sources."""

import sqlite3
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from planktosift.errors import InputError
from planktosift.imaging.decoding import Pixels
from planktosift.imaging.digests import compute_image_digest
from planktosift.imaging.stored_image import StoredImage, encode_stored_image
from planktosift.io.loader import decode_crops
from planktosift.io.readers import read_sources
from planktosift.io.readers.answers import AnswerRecord, normalize_object_id
from planktosift.io.records import Crop, ReadReport
from planktosift.io.s3 import is_s3_url
from planktosift.labels.catalogue import is_same_name
from planktosift.labels.log import ImageRecord
from planktosift.labels.taxa import read_taxa
from planktosift.review.queue import ReviewQueue
from planktosift.workspace.layout import Workspace


def digest_and_encode(pixels: Pixels) -> tuple[str, StoredImage]:
    return compute_image_digest(pixels), encode_stored_image(pixels)


class AnswerMatcher:
    def __init__(self, workspace: Workspace, queue: ReviewQueue) -> None:
        self._queue = queue
        self._taxa = read_taxa(workspace)
        self._resolve_source = cache(
            lambda source: source if is_s3_url(source) else Path(workspace.resolve_location(source)).resolve()
        )

    def is_prediction(self, answer: AnswerRecord) -> bool:
        """Return whether `answer` may be an unedited model prediction.

        Only the queue stores what the model wrote, so a predicted row without a queue item counts as unedited.
        """
        if answer.predicted_by is None:
            return False
        items = self._find_items(answer) if answer.is_from_queue else []
        stored_labels = [item["label"] for item in items if (item["model_version"] or "") == answer.predicted_by]
        labels = [*stored_labels, *map(self._taxa.get_current_name, stored_labels)]
        # A spreadsheet saves 007 as 7.
        return not labels or any(is_same_name(answer.label.lstrip("0"), label.lstrip("0")) for label in labels)

    def match_images(
        self, answers: list[AnswerRecord], sources: Sequence[str]
    ) -> Iterator[tuple[AnswerRecord, ImageRecord]]:
        """Yield each of `answers` that has an image, with that image.

        Rows that were exported from the queue match its items. Others are looked up in `sources`, then in the queue.
        """
        external_answers = [answer for answer in answers if not (answer.is_from_queue and self._find_items(answer))]
        claimed_answers: set[AnswerRecord] = set()
        if external_answers and sources:
            yield from self._match_in_sources(external_answers, sources, claimed_answers)
        for answer in answers:
            # An export with its own images may come from another instrument that uses the same ids.
            if answer in claimed_answers or answer.has_image:
                continue
            items = self._find_items(answer)
            if len(items) > 1:
                raise InputError(
                    f"{answer.location}: {len(items)} queued images have the id {answer.id}. "
                    "Add the column source, or --source."
                )
            if items and (record := self._queue.get_image_record(items[0]["digest"])):
                yield answer, record

    def _match_in_sources(
        self, answers: list[AnswerRecord], sources: Sequence[str], claimed_answers: set[AnswerRecord]
    ) -> Iterator[tuple[AnswerRecord, ImageRecord]]:
        """Yield the matches in `sources`.

        Every answer that may refer to an object of `sources` is added to `claimed_answers`, even if that object is
        unreadable or matches by file name only, so that it does not fall back to a queue item with the same id.
        """
        answers_by_id: dict[str, list[AnswerRecord]] = {}
        for answer in answers:
            answers_by_id.setdefault(normalize_object_id(answer.id), []).append(answer)

        def find_answers(object_id: str, source: str) -> list[AnswerRecord]:
            candidates = answers_by_id.get(normalize_object_id(object_id), ())
            return [answer for answer in candidates if self._matches_source(answer, source)]

        def iter_matching_crops() -> Iterator[Crop]:
            for crop in read_sources(sources, ReadReport()):
                exact_matches = find_answers(crop.id, crop.source)
                claimed_answers.update(exact_matches, find_answers(crop.id.rpartition("/")[2], crop.source))
                if exact_matches:
                    yield crop

        digest_by_answer: dict[AnswerRecord, str] = {}
        for crop, (digest, stored_image) in decode_crops(iter_matching_crops(), ReadReport(), digest_and_encode):
            for answer in find_answers(crop.id, crop.source):
                if digest_by_answer.setdefault(answer, digest) != digest:
                    raise InputError(f"{answer.location}: two sources have the id {answer.id}. Add the column source.")
                queued_digests = {item["digest"] for item in self._find_items(answer._replace(source=crop.source))}
                if queued_digests and digest not in queued_digests and not answer.has_image:
                    raise InputError(
                        f"{answer.location}: {answer.id} in {crop.source} differs from the image that was queued "
                        "with that id. Omit --source to label the queued image, or delete the row."
                    )
                new_record = ImageRecord(digest, crop.source, crop.id, crop.sample, "", None, stored_image)
                yield answer, self._queue.get_image_record(digest) or new_record

    def _find_items(self, answer: AnswerRecord) -> list[sqlite3.Row]:
        query = "SELECT digest, source, label, model_version FROM items WHERE id IN (?, ?)"
        items = self._queue.connection.execute(query, (answer.id, normalize_object_id(answer.id)))
        return [item for item in items if self._matches_source(answer, item["source"])]

    def _matches_source(self, answer: AnswerRecord, source: str) -> bool:
        return answer.source in ("", source) or self._resolve_source(answer.source) == self._resolve_source(source)
