"""Compare the sample that each object is assigned to with the samples at whose locations it occurs."""

import json
import sqlite3
from collections.abc import Collection
from typing import NamedTuple

from planktosift.history.sample_rows import SampleRecord, get_sample_record

# Of two locations that appear in one run, the original is usually the shallower one, with the shorter name.
_PREFERENCE_ORDER = "rank DESC, length(place) - length(replace(place, '/', '')), length(place), place, source"
_UNRECONCILED = (
    "SELECT number FROM samples INDEXED BY unsettled_samples WHERE NOT settled AND (finished OR source = :source)"
)
# The files of a source that is no longer watched may have been deleted without a scan recording it.
_IS_PRESENT = "present AND sightings.source IN (SELECT value FROM json_each(:active_sources))"
_OCCURRENCES = f"SELECT 1 FROM sightings INDEXED BY sightings_by_object WHERE object = objects.object AND {_IS_PRESENT}"
_OCCURS_ANYWHERE = f"EXISTS ({_OCCURRENCES})"
_OCCURS_AT_ORIGIN = f"EXISTS ({_OCCURRENCES} AND sample = :origin)"
_OCCURS_AT_DESTINATION = f"EXISTS ({_OCCURRENCES} AND sample = :destination)"
_DISPLACED_OBJECTS = f"""SELECT object, objects.sample AS origin, sightings.sample AS destination
    FROM sightings JOIN objects USING (object) WHERE {_IS_PRESENT} AND NOT withdrawn AND origin != destination"""


class SampleOverlap(NamedTuple):
    """`object_count` objects of the sample `origin_id` occur at the location of the sample `destination_id`."""

    origin_id: int
    destination_id: int
    object_count: int


class AssignmentStore:
    """The sample assignments of objects, after a run has read `source`.

    Only occurrences in `active_sources` count as present. Unfinished samples of other sources are left unchanged.
    """

    def __init__(self, connection: sqlite3.Connection, source: str, active_sources: Collection[str]) -> None:
        self._connection = connection
        self._values = {"source": source, "active_sources": json.dumps(list(active_sources))}

    def has_unreconciled_samples(self) -> bool:
        return self._connection.execute(_UNRECONCILED, self._values).fetchone() is not None

    def list_unreconciled_samples(self) -> list[SampleRecord]:
        """Return the unreconciled samples, the most probable original location first."""
        query = f"SELECT number FROM samples WHERE number IN ({_UNRECONCILED}) ORDER BY {_PREFERENCE_ORDER}"
        rows = self._connection.execute(query, self._values).fetchall()
        return [get_sample_record(self._connection, sample_id) for (sample_id,) in rows]

    def mark_all_reconciled(self) -> None:
        statement = f"UPDATE samples SET settled = 1, finished = 1, contents = NULL WHERE number IN ({_UNRECONCILED})"
        self._connection.execute(statement, self._values)

    def list_overlaps(self) -> list[SampleOverlap]:
        """Return the overlaps that involve an unreconciled sample, the most probable original destination first."""
        query = f"""SELECT origin, destination, count(*) FROM (
                {_DISPLACED_OBJECTS} AND sightings.sample IN ({_UNRECONCILED})
                UNION {_DISPLACED_OBJECTS} AND objects.sample IN ({_UNRECONCILED}))
            JOIN samples ON number = destination WHERE finished OR source = :source
            GROUP BY origin, destination ORDER BY {_PREFERENCE_ORDER}"""
        return list(map(SampleOverlap._make, self._connection.execute(query, self._values)))

    def has_unmoved_objects(self, overlap: SampleOverlap) -> bool:
        """Return whether an object of the origin occurs at the origin, or occurs but not at the destination."""
        query = f"""SELECT 1 FROM objects WHERE sample = :origin AND NOT withdrawn
            AND ({_OCCURS_AT_ORIGIN} OR {_OCCURS_ANYWHERE} AND NOT {_OCCURS_AT_DESTINATION})"""
        return self._connection.execute(query, self._bind_overlap(overlap)).fetchone() is not None

    def reassign_objects(self, overlap: SampleOverlap, *, include_copies: bool) -> None:
        """Assign the overlapping objects to the destination. Copies are those that also occur at the origin."""
        statement = f"UPDATE objects SET sample = :destination WHERE sample = :origin AND {_OCCURS_AT_DESTINATION}"
        if not include_copies:
            statement += f" AND NOT {_OCCURS_AT_ORIGIN}"
        self._connection.execute(statement, self._bind_overlap(overlap))

    def count_objects_by_assignment(self, location_sample_id: int) -> dict[int | None, int]:
        """Count the objects at a sample's location by assigned sample id (None if new), the largest count first."""
        query = """SELECT objects.sample AS assigned, count(DISTINCT object) AS object_count
            FROM sightings JOIN objects USING (object)
            WHERE sightings.sample = ? AND present GROUP BY assigned ORDER BY object_count DESC"""
        return dict(self._connection.execute(query, [location_sample_id]))

    def assign_new_objects(self, location_sample_id: int, sample_id: int) -> None:
        """Assign the objects without a sample at the location of `location_sample_id` to `sample_id`."""
        self._connection.execute(
            """UPDATE objects SET sample = ?
            WHERE +sample IS NULL AND object IN (SELECT object FROM sightings WHERE sample = ? AND present)""",
            (sample_id, location_sample_id),
        )

    def _bind_overlap(self, overlap: SampleOverlap) -> dict[str, str | int]:
        return {**self._values, "origin": overlap.origin_id, "destination": overlap.destination_id}
