"""Insert, look up and update rows of the tables `objects` and `predictions`."""

import json
import sqlite3
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from planktosift.history.occurrences import ObjectOccurrence
from planktosift.imaging.image_statistics import ImageStatistics
from planktosift.imaging.sizes import Sizes
from planktosift.io.predictions import Prediction

# In `objects.name`, this separates the sample id from an id that is unique only within that sample.
_SCOPE_SEPARATOR = "\n"
_OBJECT_RECORD = "SELECT object, digest, name, sample, withdrawn FROM objects"
# In the order of `_get_measured_values`.
_MEASURED_COLUMNS = "name, digest, brightness, contrast, sharpness, diameter, length, biovolume"


class DeclaredAttributes(NamedTuple):
    """What an instrument's table declares of an object. None means that the source declares nothing."""

    validated_label: str | None
    pixel_um: float | None
    weight: float | None


class Observation(NamedTuple):
    """What is stored of a scored crop. Unlike the crop, it holds no open file and no pixels."""

    occurrence: ObjectOccurrence
    name: str | None
    is_listed: bool
    """Whether an instrument's file lists the object, as opposed to a loose image file."""
    attributes: DeclaredAttributes
    image_statistics: ImageStatistics
    sizes: Sizes
    prediction: Prediction
    descriptor: bytes | None

    @property
    def digest(self) -> str:
        return self.image_statistics.digest


class ObjectRecord(NamedTuple):
    object_id: int
    digest: str
    name: str | None
    sample_id: int | None
    """None until the run that inserted the object is reconciled."""
    is_withdrawn: bool


def make_scoped_name(sample_id: int, crop_id: str) -> str:
    """Return the object name for a `crop_id` that is unique only within its sample."""
    return f"{sample_id}{_SCOPE_SEPARATOR}{crop_id}"


def is_global_name(name: str | None) -> bool:
    """Return whether `name` identifies an object in every sample and source."""
    return bool(name and _SCOPE_SEPARATOR not in name)


def find_recorded_digests(connection: sqlite3.Connection, digests: list[str]) -> set[str]:
    query = "SELECT value FROM json_each(?) WHERE EXISTS (SELECT 1 FROM objects WHERE digest = value)"
    return {digest for (digest,) in connection.execute(query, [json.dumps(digests)])}


def find_recorded_names(connection: sqlite3.Connection, names: list[str]) -> set[str]:
    query = "SELECT value FROM json_each(?) WHERE EXISTS (SELECT 1 FROM objects WHERE name = value)"
    return {name for (name,) in connection.execute(query, [json.dumps(names)])}


def find_object_by_name(connection: sqlite3.Connection, name: str) -> ObjectRecord | None:
    row = connection.execute(f"{_OBJECT_RECORD} WHERE name = ?", [name]).fetchone()
    return row and ObjectRecord(*row)


def find_object_by_digest(
    connection: sqlite3.Connection,
    digest: str,
    *,
    exclude_siblings_of: ObjectOccurrence | None,
    exclude_global_names: bool,
) -> ObjectRecord | None:
    """Return an object whose image has `digest`.

    `exclude_siblings_of` omits objects that the same run read from the same file under another crop id.
    `exclude_global_names` omits objects for which `is_global_name` is true.
    """
    query = f"{_OBJECT_RECORD} WHERE digest = ?"
    values: list[Any] = [digest]
    if occurrence := exclude_siblings_of:
        query += """ AND NOT EXISTS (SELECT 1 FROM sightings INDEXED BY sightings_by_object
            WHERE object = objects.object AND run = ? AND holder = ? AND part = ? AND id != ?)"""
        values += [occurrence.run_id, occurrence.container_path, occurrence.part, occurrence.crop_id]
    if exclude_global_names:
        query += " AND (name IS NULL OR instr(name, ?))"
        values.append(_SCOPE_SEPARATOR)
    row = connection.execute(query, values).fetchone()
    return row and ObjectRecord(*row)


def get_object_length(connection: sqlite3.Connection, object_id: int) -> float | None:
    """Return the length in pixels, which is None for an object of format 1."""
    return connection.execute("SELECT length FROM objects WHERE object = ?", [object_id]).fetchone()["length"]


def count_objects(connection: sqlite3.Connection, sample_id: int) -> int:
    query = "SELECT count(*) FROM objects WHERE sample = ? AND NOT withdrawn"
    return connection.execute(query, [sample_id]).fetchone()[0]


def insert_objects(connection: sqlite3.Connection, observations: Sequence[Observation]) -> range:
    """Insert an object without a sample for each observation, and return the object ids."""
    first_id = connection.execute("SELECT coalesce(max(object), 0) + 1 FROM objects").fetchone()[0]
    object_ids = range(first_id, first_id + len(observations))
    connection.executemany(
        f"""INSERT INTO objects (object, id, validated, pixel_um, weight, {_MEASURED_COLUMNS})
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
        (
            (object_id, observation.occurrence.crop_id, *observation.attributes, *_get_measured_values(observation))
            for observation, object_id in zip(observations, object_ids, strict=True)
        ),
    )
    return object_ids


def update_measurements(connection: sqlite3.Connection, object_id: int, observation: Observation) -> None:
    """Overwrite the object's name, digest, image statistics and sizes."""
    connection.execute(
        f"UPDATE objects SET ({_MEASURED_COLUMNS}) = (?, ?, ?, ?, ?, ?, ?, ?) WHERE object = ?",
        (*_get_measured_values(observation), object_id),
    )


def update_attributes(connection: sqlite3.Connection, pairs: Iterable[tuple[DeclaredAttributes, int]]) -> None:
    """Apply pairs of attributes and object id. A plain copy of an image declares none, and so erases none."""
    connection.executemany(
        """UPDATE objects SET pixel_um = coalesce(?2, pixel_um), weight = coalesce(?3, weight),
        validated = iif(?3 IS NULL, validated, ?1) WHERE object = ?4""",
        (
            (attributes.validated_label, attributes.pixel_um, attributes.weight, object_id)
            for attributes, object_id in pairs
        ),
    )


def withdraw_object(connection: sqlite3.Connection, object_id: int, sample_id: int) -> None:
    """Remove the object from the counts, if it belongs to `sample_id`."""
    connection.execute("UPDATE objects SET withdrawn = 1 WHERE object = ? AND sample = ?", (object_id, sample_id))


def restore_object(connection: sqlite3.Connection, object_id: int) -> None:
    connection.execute("UPDATE objects SET withdrawn = 0 WHERE object = ?", [object_id])


def delete_object_if_orphaned(connection: sqlite3.Connection, object_id: int) -> None:
    """Delete the object and its predictions if it has no occurrence."""
    if not connection.execute("SELECT 1 FROM sightings WHERE object = ?", [object_id]).fetchone():
        delete_predictions(connection, object_id)
        connection.execute("DELETE FROM objects WHERE object = ?", [object_id])


def save_predictions(connection: sqlite3.Connection, model_id: int, pairs: Iterable[tuple[Observation, int]]) -> None:
    """Insert or replace the model's predictions, from pairs of observation and object id."""
    connection.executemany(
        """REPLACE INTO predictions (object, model, verdict, label, confidence, anomaly_score, descriptor)
        VALUES (?, ?, ?, ?, ?, ?, ?)""",
        (
            (
                object_id,
                model_id,
                observation.prediction.verdict,
                observation.prediction.label,
                observation.prediction.confidence,
                observation.prediction.anomaly_score,
                observation.descriptor,
            )
            for observation, object_id in pairs
        ),
    )


def has_prediction(connection: sqlite3.Connection, object_id: int, model_id: int) -> bool:
    """Return whether the model has stored a prediction with a descriptor for the object."""
    query = "SELECT 1 FROM predictions WHERE object = ? AND model = ? AND descriptor IS NOT NULL"
    return connection.execute(query, (object_id, model_id)).fetchone() is not None


def delete_predictions(connection: sqlite3.Connection, object_id: int) -> None:
    connection.execute("DELETE FROM predictions WHERE object = ?", [object_id])


def _get_measured_values(observation: Observation) -> tuple[Any, ...]:
    statistics = observation.image_statistics
    sizes = observation.sizes
    return (
        observation.name,
        statistics.digest,
        statistics.brightness,
        statistics.contrast,
        statistics.sharpness,
        sizes.diameter,
        sizes.length,
        sizes.biovolume,
    )
