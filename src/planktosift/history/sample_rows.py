"""Insert and update single rows of the table `samples`."""

import json
import sqlite3
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from planktosift.history.state import get_state
from planktosift.io.records import Sample
from planktosift.io.samples.sample_keys import KeyRank, SampleKey

EXCLUDED_SOURCES_KEY = "excluded sources"
# The keys of the JSON column `samples.facts`, a stored format. Each is also a field of Sample.
METADATA_KEYS = (
    "volume_ml",
    "volume_from",
    "time",
    "latitude",
    "longitude",
    "depth_min_m",
    "depth_max_m",
    "station",
    "pixel_um",
    "splits",
    "unreadable",
    "warnings",
    "imaged_ml",
)

type SampleMetadata = dict[str, Any]


class SampleRecord(NamedTuple):
    sample_id: int
    source: str
    key_name: str
    """The name of the SampleKey under which runs find the sample."""
    name: str
    former_name: str | None
    rank: int
    metadata: SampleMetadata
    is_excluded: bool
    recorded_at: float


def encode_sample(sample: Sample) -> SampleMetadata:
    """Return the non-empty metadata of `sample`, by stored key."""
    return {key: value for key in METADATA_KEYS if (value := getattr(sample, key))}


def decode_sample(name: str, source: str, metadata: SampleMetadata) -> Sample:
    return Sample(name, source, **{key: metadata[key] for key in METADATA_KEYS if key in metadata})


def get_sample_record(connection: sqlite3.Connection, sample_id: int) -> SampleRecord:
    row = connection.execute("SELECT * FROM samples WHERE number = ?", [sample_id]).fetchone()
    return SampleRecord(
        sample_id=row["number"],
        source=row["source"],
        key_name=row["place"],
        name=row["name"],
        former_name=row["former_name"],
        rank=row["rank"],
        metadata=json.loads(row["facts"]),
        is_excluded=bool(row["excluded"]),
        recorded_at=row["recorded_at"],
    )


def has_sample_name(connection: sqlite3.Connection, source: str, name: str) -> bool:
    query = "SELECT 1 FROM samples WHERE source = ? AND name = ?"
    return connection.execute(query, (source, name)).fetchone() is not None


def upsert_sample(connection: sqlite3.Connection, source: str, key: SampleKey) -> int:
    """Return the id of the sample with `key`, inserted if necessary, and mark it as unreconciled.

    The sample's rank rises to `key.rank`. An IFCB bin matches in any source.
    """
    values = {"source": source, "name": key.name, "rank": key.rank}
    update = f"""UPDATE samples SET rank = max(rank, :rank), settled = 0
        WHERE place = :name AND (source = :source OR rank = {KeyRank.BIN}) RETURNING number"""
    if not (rows := connection.execute(update, values).fetchall()):
        connection.execute(
            """INSERT INTO samples (source, place, name, rank, excluded)
            VALUES (:source, :name, :name, :rank, :excluded)""",
            values | {"excluded": source in get_state(connection, EXCLUDED_SOURCES_KEY, [])},
        )
        rows = connection.execute(update, values).fetchall()
    return rows[0]["number"]


def mark_samples_unfinished(connection: sqlite3.Connection, sample_ids: Iterable[int]) -> None:
    connection.executemany(
        "UPDATE samples SET finished = 0, recorded_at = ? WHERE number = ?",
        ((time.time(), sample_id) for sample_id in sample_ids),
    )


def mark_sample_unreconciled(connection: sqlite3.Connection, sample_id: int) -> None:
    connection.execute("UPDATE samples SET settled = 0 WHERE number = ?", [sample_id])


def update_sample_metadata(
    connection: sqlite3.Connection, sample_id: int, metadata: SampleMetadata, *, counts_when_empty: bool
) -> None:
    """Overwrite the metadata. With `counts_when_empty`, a sample without objects is reported as a count of zero."""
    statement = "UPDATE samples SET facts = ?, is_blank = ? WHERE number = ?"
    connection.execute(statement, (json.dumps(metadata), counts_when_empty, sample_id))


def transfer_sample(connection: sqlite3.Connection, origin: SampleRecord, destination_id: int) -> None:
    """Move all objects and the exclusion flag of `origin` to another sample, and clear the metadata of `origin`."""
    connection.execute("UPDATE objects SET sample = ? WHERE sample = ?", (destination_id, origin.sample_id))
    connection.execute("UPDATE samples SET excluded = ? WHERE number = ?", (origin.is_excluded, destination_id))
    connection.execute(
        "UPDATE samples SET excluded = 0, facts = '{}', former_name = NULL WHERE number = ?", [origin.sample_id]
    )


def update_renamed_sample(
    connection: sqlite3.Connection, sample_id: int, metadata: SampleMetadata, former_name: str
) -> None:
    statement = "UPDATE samples SET facts = ?, former_name = ? WHERE number = ?"
    connection.execute(statement, (json.dumps(metadata), former_name, sample_id))


def insert_successor(
    connection: sqlite3.Connection, sample: SampleRecord, name: str, restored_metadata: SampleMetadata | None
) -> int:
    """Insert a sample called `name` that takes over the key, metadata and present occurrences of `sample`.

    `sample` keeps its objects, and gets `restored_metadata` unless that is None. Return the new sample's id.
    """
    connection.execute(
        "UPDATE samples SET place = NULL, facts = coalesce(?, facts) WHERE number = ?",
        (None if restored_metadata is None else json.dumps(restored_metadata), sample.sample_id),
    )
    connection.execute(
        "INSERT INTO samples (source, place, name, rank, facts, recorded_at) VALUES (?, ?, ?, ?, ?, ?)",
        (sample.source, sample.key_name, name, sample.rank, json.dumps(sample.metadata), sample.recorded_at),
    )
    successor_id = connection.execute("SELECT last_insert_rowid()").fetchone()[0]
    connection.execute("UPDATE sightings SET sample = ? WHERE sample = ? AND present", (successor_id, sample.sample_id))
    return successor_id
