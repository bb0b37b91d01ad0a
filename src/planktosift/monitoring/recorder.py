"""Write the objects that a run reads from one source to the history.

One statement for each object would take longer than scoring it. So objects that are unambiguously new or unchanged are
written in batches, and only the remainder is matched individually.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched
from typing import NamedTuple

from planktosift.history.models import ModelRecord
from planktosift.history.objects import (
    DeclaredAttributes,
    Observation,
    find_recorded_digests,
    find_recorded_names,
    has_prediction,
    insert_objects,
    save_predictions,
    update_attributes,
)
from planktosift.history.occurrences import (
    ObjectOccurrence,
    PreviousObject,
    find_previous_objects,
    refresh_occurrences,
    save_occurrences,
)
from planktosift.history.progress import get_latest_revision
from planktosift.history.sample_rows import mark_samples_unfinished, upsert_sample
from planktosift.history.state import get_state, set_state
from planktosift.io.database import begin_transaction
from planktosift.io.predictions import Prediction, ScoredCrop
from planktosift.io.records import Crop, ReadReport, Sample
from planktosift.io.samples.ifcb_ids import OBJECT_ID_REGEX
from planktosift.io.samples.sample_keys import KeyRank, SampleKey, infer_sample_key
from planktosift.monitoring.identity import get_declared_attributes, get_object_name, match_object, update_object

# Each transaction rewrites pages throughout the digest index, so few large transactions are cheapest.
WRITE_BATCH_SIZE = 8192
LOOKUP_BATCH_SIZE = 256
_LAST_RUN_KEY = "runs"


class _UnchangedObject(NamedTuple):
    object_id: int
    occurrence: ObjectOccurrence
    attributes: DeclaredAttributes


class Recorder:
    """Record one run over `source`.

    Pass the crops through `filter_unrecorded`, the classifier and `record_predictions`, then call `reconcile_samples`.
    `get_revision` returns the revision of a crop's files. Recorded objects with revisions up to `backlog_revision`
    belong to the backlog, and are not scored in this run.
    """

    def __init__(
        self,
        connection: sqlite3.Connection,
        model: ModelRecord,
        source: str,
        get_revision: Callable[[Crop], int],
        *,
        backlog_revision: int = 0,
    ) -> None:
        self.connection = connection
        self.source = source
        self.read_report = ReadReport()
        self.run_id = get_state(connection, _LAST_RUN_KEY, 0) + 1
        self._model_id = model.model_id
        self._get_revision = get_revision
        self._backlog_revision = backlog_revision
        self._latest_revision = get_latest_revision(connection)
        self._sample_ids_by_report_key: dict[tuple[str, str], int] = {}
        self._sample_ids_by_key: dict[SampleKey, int] = {}
        self._unfinished_sample_ids: set[int] = set()

    def filter_unrecorded(self, crops: Iterable[Crop]) -> Iterator[Crop]:
        """Yield the crops that need scoring. A crop without a sample gets the one that its location implies."""
        unchanged_objects: list[_UnchangedObject] = []
        for batch in batched(crops, LOOKUP_BATCH_SIZE, strict=False):
            occurrences = [self._make_occurrence(crop, self._assign_sample(crop)) for crop in batch]
            previous_objects = find_previous_objects(self.connection, self.source, occurrences, self._model_id)
            for index, crop in enumerate(batch):
                if index in previous_objects and (previous := self._find_unchanged(crop, previous_objects[index])):
                    attributes = get_declared_attributes(crop)
                    unchanged_objects.append(_UnchangedObject(previous.object_id, occurrences[index], attributes))
                else:
                    yield crop
            if len(unchanged_objects) >= WRITE_BATCH_SIZE:
                self._flush_unchanged(unchanged_objects)
        self._flush_unchanged(unchanged_objects)

    def record_predictions(self, scored_crops: Iterable[ScoredCrop]) -> Iterator[Prediction]:
        """Store `scored_crops`, and yield the predictions for objects that are new to the model, omitting copies."""
        for batch in batched(map(self._make_observation, scored_crops), WRITE_BATCH_SIZE, strict=False):
            with begin_transaction(self.connection):
                new_observations = self._write_batch(batch)
            yield from (observation.prediction for observation in new_observations)

    def iter_read_samples(self) -> Iterator[tuple[int, Sample]]:
        """Yield each sample that the run read, with its id. Insert empty samples that have a time or a volume."""
        sample_ids = self._sample_ids_by_report_key
        for report_key, sample in self.read_report.samples.items():
            if report_key not in sample_ids and not sample.objects and (sample.time or sample.volume_ml):
                rank = KeyRank.BIN if OBJECT_ID_REGEX.match(f"{sample.name}_00000") else KeyRank.DECLARED
                sample_ids[report_key] = self._get_or_create_sample_id(SampleKey(sample.name, rank))
            if report_key in sample_ids:
                yield sample_ids[report_key], sample

    def _assign_sample(self, crop: Crop) -> int:
        """Set `crop.sample` if it is empty, and return the sample's id."""
        report_key = (crop.source, crop.sample)
        if report_key not in self._sample_ids_by_report_key or not crop.sample:
            sample = self.read_report.samples.get(report_key)
            key = infer_sample_key(crop, self.source, is_declared=sample is not None and sample.has_table_volume)
            crop.sample = crop.sample or key.name
            report_key = (crop.source, crop.sample)
            self._sample_ids_by_report_key[report_key] = self._get_or_create_sample_id(key)
            self.read_report.get_or_create_sample(*report_key)
        return self._sample_ids_by_report_key[report_key]

    def _get_or_create_sample_id(self, key: SampleKey) -> int:
        if key not in self._sample_ids_by_key:
            self._sample_ids_by_key[key] = upsert_sample(self.connection, self.source, key)
            set_state(self.connection, _LAST_RUN_KEY, self.run_id)
        return self._sample_ids_by_key[key]

    def _make_occurrence(self, crop: Crop, sample_id: int) -> ObjectOccurrence:
        part = crop.source.removeprefix(self.source)
        return ObjectOccurrence(
            self.source, crop.container_path, part, crop.id, sample_id, self._latest_revision, self.run_id
        )

    def _make_observation(self, scored: ScoredCrop) -> Observation:
        assert scored.image_statistics and scored.sizes
        crop = scored.crop
        sample_id = self._sample_ids_by_report_key[crop.source, crop.sample]
        return Observation(
            occurrence=self._make_occurrence(crop, sample_id),
            name=get_object_name(crop, sample_id),
            is_listed=bool(crop.ecotaxa or not crop.original),
            attributes=get_declared_attributes(crop),
            image_statistics=scored.image_statistics,
            sizes=scored.sizes,
            prediction=scored.prediction,
            descriptor=scored.descriptor,
        )

    def _find_unchanged(self, crop: Crop, candidates: list[PreviousObject]) -> PreviousObject | None:
        """Return a candidate that was read after the crop's files last changed, and needs no scoring in this run."""
        revision = self._get_revision(crop)
        for candidate in candidates:
            if candidate.revision >= revision and (candidate.is_scored or revision <= self._backlog_revision):
                return candidate
        return None

    def _flush_unchanged(self, unchanged_objects: list[_UnchangedObject]) -> None:
        with begin_transaction(self.connection):
            self._write_unchanged(unchanged_objects)
        unchanged_objects.clear()

    def _write_unchanged(self, unchanged_objects: list[_UnchangedObject]) -> None:
        """Update the occurrences and attributes, which a table can change while the pixels stay the same."""
        refresh_occurrences(
            self.connection, ((occurrence, object_id) for object_id, occurrence, _ in unchanged_objects)
        )
        update_attributes(
            self.connection,
            (
                (attributes, object_id)
                for object_id, _, attributes in unchanged_objects
                if attributes.weight or attributes.pixel_um
            ),
        )

    def _write_batch(self, batch: Sequence[Observation]) -> list[Observation]:
        """Store `batch`, and return the observations of objects that are new to the model."""
        sample_ids = {observation.occurrence.sample_id for observation in batch} - self._unfinished_sample_ids
        mark_samples_unfinished(self.connection, sample_ids)
        self._unfinished_sample_ids |= sample_ids

        names = [observation.name for observation in batch if observation.name]
        recorded_keys = find_recorded_digests(self.connection, [observation.digest for observation in batch])
        recorded_keys |= find_recorded_names(self.connection, names)
        batch_keys: set[str | None] = set()
        new: list[Observation] = []
        recorded: list[Observation] = []
        duplicates: list[Observation] = []
        for observation in batch:
            digest = observation.digest
            name = observation.name
            if digest in batch_keys or (name and name in batch_keys):
                duplicates.append(observation)
            elif digest in recorded_keys or name in recorded_keys:
                recorded.append(observation)
            else:
                new.append(observation)
            batch_keys.update((digest, name))
        rescored, unresolved = self._write_rescored(recorded)
        self._write_new(new)
        return [*rescored, *new, *filter(self._match_and_write, unresolved + duplicates)]

    def _write_rescored(self, observations: list[Observation]) -> tuple[list[Observation], list[Observation]]:
        """Store the observations in which only the prediction is new, as in a backlog. Return those, and the rest."""
        occurrences = [observation.occurrence for observation in observations]
        previous_objects = find_previous_objects(self.connection, self.source, occurrences, self._model_id)
        rescored: list[tuple[Observation, int]] = []
        unresolved: list[Observation] = []
        for index, observation in enumerate(observations):
            previous = previous_objects[index][0] if index in previous_objects else None
            if previous and _lacks_only_prediction(previous, observation):
                rescored.append((observation, previous.object_id))
            else:
                unresolved.append(observation)
        self._write_unchanged(
            [
                _UnchangedObject(object_id, observation.occurrence, observation.attributes)
                for observation, object_id in rescored
            ]
        )
        save_predictions(self.connection, self._model_id, rescored)
        return [observation for observation, _ in rescored], unresolved

    def _write_new(self, observations: list[Observation]) -> None:
        object_ids = insert_objects(self.connection, observations)
        occurrences = (observation.occurrence for observation in observations)
        save_occurrences(self.connection, zip(occurrences, object_ids, strict=True))
        save_predictions(self.connection, self._model_id, zip(observations, object_ids, strict=True))

    def _match_and_write(self, observation: Observation) -> bool:
        """Store one observation, and return whether its object is new to the model."""
        record = match_object(self.connection, observation)
        if not record:
            self._write_new([observation])
            return True
        has_observed_image = update_object(self.connection, record, observation)
        save_occurrences(self.connection, [(observation.occurrence, record.object_id)])
        if not has_observed_image or has_prediction(self.connection, record.object_id, self._model_id):
            return False
        save_predictions(self.connection, self._model_id, [(observation, record.object_id)])
        return True


def _lacks_only_prediction(previous: PreviousObject, observation: Observation) -> bool:
    # Objects that were recorded in format 1 have no sizes.
    return (
        previous.length is not None
        and not (previous.is_withdrawn or previous.is_scored)
        and (previous.digest, previous.name) == (observation.digest, observation.name)
    )
