"""The table `sightings`, which has a row for each location at which an object was read."""

import json
import sqlite3
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

# Its parameters are the fields of OccurrenceKey.
_HAS_KEY = "source = ? AND holder = ? AND part = ? AND id = ? AND object = ?"


class OccurrenceKey(NamedTuple):
    source: str
    container_path: str
    part: str
    crop_id: str
    object_id: int


class ObjectOccurrence(NamedTuple):
    """A location at which a run read a crop."""

    source: str
    container_path: str
    """The file in `source` that contains or lists the object."""
    part: str
    """The archive or table within that file, or ""."""
    crop_id: str
    sample_id: int
    """The sample that this location implies, which can differ from the object's sample."""
    revision: int
    """The latest file revision when the run started."""
    run_id: int

    def make_key(self, object_id: int) -> OccurrenceKey:
        return OccurrenceKey(self.source, self.container_path, self.part, self.crop_id, object_id)


class PreviousObject(NamedTuple):
    """An object that was last read at some location."""

    object_id: int
    revision: int
    digest: str
    name: str | None
    is_withdrawn: bool
    length: float | None
    is_scored: bool
    """Whether the model in question has stored a descriptor for it."""


class ImageLocation(NamedTuple):
    digest: str
    key: OccurrenceKey
    sample_name: str


def find_previous_objects(
    connection: sqlite3.Connection, source: str, occurrences: Sequence[ObjectOccurrence], model_id: int
) -> dict[int, list[PreviousObject]]:
    """Return the objects that are present at each location, by index into `occurrences`."""
    locations = [(occurrence.container_path, occurrence.part, occurrence.crop_id) for occurrence in occurrences]
    query = """SELECT key, object, turn, digest, name, withdrawn, length, EXISTS (SELECT 1 FROM predictions
            WHERE object = objects.object AND model = ?3 AND descriptor IS NOT NULL)
        FROM json_each(?1) AS crops CROSS JOIN sightings ON source = ?2 AND holder = json_extract(value, '$[0]')
            AND part = json_extract(value, '$[1]') AND sightings.id = json_extract(value, '$[2]') AND present
        CROSS JOIN objects USING (object)"""
    objects_by_index: dict[int, list[PreviousObject]] = {}
    for index, *values in connection.execute(query, (json.dumps(locations), source, model_id)):
        objects_by_index.setdefault(index, []).append(PreviousObject._make(values))
    return objects_by_index


def find_image_locations(connection: sqlite3.Connection, digests: Collection[str]) -> list[ImageLocation]:
    """Return one present location for each digest that has any, preferably in the object's own sample."""
    # In SQLite, the bare columns of a query with max() come from the row that has the maximum.
    query = """SELECT digest, sightings.*, samples.name, max(sightings.sample = objects.sample)
        FROM objects JOIN sightings USING (object) JOIN samples ON number = objects.sample
        WHERE present AND digest IN (SELECT value FROM json_each(?)) GROUP BY digest"""
    return [
        ImageLocation(
            digest=row["digest"],
            key=OccurrenceKey(row["source"], row["holder"], row["part"], row["id"], row["object"]),
            sample_name=row["name"],
        )
        for row in connection.execute(query, [json.dumps(list(digests))])
    ]


def save_occurrences(connection: sqlite3.Connection, pairs: Iterable[tuple[ObjectOccurrence, int]]) -> None:
    """Insert or replace pairs of occurrence and object id, as present."""
    connection.executemany(
        """REPLACE INTO sightings (source, holder, part, id, sample, turn, run, object, present)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, 1)""",
        ((*occurrence, object_id) for occurrence, object_id in pairs),
    )


def refresh_occurrences(connection: sqlite3.Connection, pairs: Iterable[tuple[ObjectOccurrence, int]]) -> None:
    """Update the sample, revision and run of stored pairs of occurrence and object id."""
    connection.executemany(
        f"UPDATE sightings SET sample = ?, turn = ?, run = ? WHERE {_HAS_KEY}",
        (
            (occurrence.sample_id, occurrence.revision, occurrence.run_id, *occurrence.make_key(object_id))
            for occurrence, object_id in pairs
        ),
    )


def mark_occurrences_absent(connection: sqlite3.Connection, keys: Iterable[OccurrenceKey]) -> None:
    connection.executemany(f"UPDATE sightings SET present = 0 WHERE {_HAS_KEY}", keys)


def delete_occurrence(connection: sqlite3.Connection, key: OccurrenceKey) -> None:
    connection.execute(f"DELETE FROM sightings WHERE {_HAS_KEY}", key)


def has_occurrence(connection: sqlite3.Connection, key: OccurrenceKey) -> bool:
    return connection.execute(f"SELECT 1 FROM sightings WHERE {_HAS_KEY}", key).fetchone() is not None


def is_object_present(connection: sqlite3.Connection, object_id: int) -> bool:
    query = "SELECT 1 FROM sightings WHERE object = ? AND present"
    return connection.execute(query, [object_id]).fetchone() is not None


def was_read_in_run(connection: sqlite3.Connection, object_id: int, run_id: int) -> bool:
    query = "SELECT 1 FROM sightings WHERE object = ? AND run = ? AND present"
    return connection.execute(query, (object_id, run_id)).fetchone() is not None


def is_partially_read(connection: sqlite3.Connection, sample_id: int, run_id: int) -> bool:
    """Return whether the sample has a present occurrence that run `run_id` did not read."""
    query = "SELECT 1 FROM sightings WHERE sample = ? AND present AND run != ?"
    return connection.execute(query, (sample_id, run_id)).fetchone() is not None


def has_remaining_objects(connection: sqlite3.Connection, sample_id: int, container_path: str = "") -> bool:
    """Return whether any object already assigned to the sample is still at the sample's location.

    A non-empty `container_path` restricts the test to that file.
    """
    query = """SELECT 1 FROM sightings JOIN objects USING (object, sample)
        WHERE sample = ?1 AND present AND NOT withdrawn AND ?2 IN ('', holder)"""
    return connection.execute(query, (sample_id, container_path)).fetchone() is not None


def has_reused_locations(connection: sqlite3.Connection, sample_id: int) -> bool:
    """Return whether a present occurrence of the sample has the location of one of its archived objects."""
    query = """SELECT 1 FROM sightings AS new JOIN sightings AS old USING (source, holder, part, id)
        JOIN objects ON objects.object = old.object AND objects.sample = new.sample
        WHERE new.sample = ? AND new.present AND NOT old.present AND NOT withdrawn"""
    return connection.execute(query, [sample_id]).fetchone() is not None
