"""List, exclude and delete the samples of the history."""

import hashlib
import json
import sqlite3
from collections.abc import Sequence
from itertools import batched
from typing import Any

import pandas as pd

from planktosift.errors import UsageError, suggest_name
from planktosift.history.sample_rows import EXCLUDED_SOURCES_KEY, decode_sample
from planktosift.history.sample_tables import encode_sample_table, find_name_in_table
from planktosift.history.state import get_state, set_state
from planktosift.io.database import begin_transaction
from planktosift.io.samples.sample_keys import parse_time_from_name
from planktosift.io.samples.table import SampleTable

KEY_COLUMNS = ["source", "sample"]
METADATA_COLUMNS = [
    "time",
    "station",
    "latitude",
    "longitude",
    "depth_min_m",
    "depth_max_m",
    "volume_ml",
    "volume_from",
    "pixel_um",
]
SAMPLE_BATCH_SIZE = 10_000
_FLOAT_COLUMNS = ["latitude", "longitude", "depth_min_m", "depth_max_m", "volume_ml", "pixel_um", "stated_pixel_um"]
_COLUMN_TYPES = (
    {"number": int}
    | dict.fromkeys([*KEY_COLUMNS, *METADATA_COLUMNS, "remarks", "contents", "scored_by"], "str")
    | dict.fromkeys(_FLOAT_COLUMNS, float)
    | {"finished": bool, "excluded": bool, "recorded_at": float, "objects": int}
)
_COPIED_COLUMNS = ("number", "source", "finished", "excluded", "recorded_at", "contents", "scored_by")
# A sample counts if it has objects, or is an IFCB bin that was read without errors.
_IS_COUNTABLE = """(is_blank OR
    iif(contents IS NULL, EXISTS (SELECT 1 FROM objects WHERE sample = number AND NOT withdrawn), held))"""
# Triggers assign a new random value to this key whenever a row of `samples` changes.
_SAMPLES_STAMP_KEY = "samples stamp"

_cached_samples: dict[str, pd.DataFrame] = {}


def load_samples(connection: sqlite3.Connection, table: SampleTable | None) -> pd.DataFrame:
    """Return the samples with the metadata of `table` applied, indexed by sample id and sorted by time.

    Samples without a time sort first, so that they are never taken for the latest. The app calls this on every
    request, so the last result is cached until the samples or `table` change.
    """
    stamp = repr([get_state(connection, _SAMPLES_STAMP_KEY), table and encode_sample_table(table)])
    cache_key = hashlib.sha256(stamp.encode()).hexdigest()
    if (samples := _cached_samples.get(cache_key)) is None:
        _cached_samples.clear()
        rows = connection.execute(f"SELECT * FROM samples WHERE {_IS_COUNTABLE} OR NOT finished")
        frames = [
            _build_frame([_build_record(row, table) for row in batch])
            for batch in batched(rows, SAMPLE_BATCH_SIZE, strict=False)
        ]
        samples = pd.concat(frames or [_build_frame([])]).set_index("number")
        samples = _add_site_and_depth(samples).sort_values(["moment", *KEY_COLUMNS], na_position="first")
        _cached_samples[cache_key] = samples
    return samples.copy(deep=False)


def find_sample_id(connection: sqlite3.Connection, digest: str) -> int | None:
    """Return the sample of the object whose image has `digest`."""
    row = connection.execute("SELECT sample FROM objects WHERE digest = ? AND NOT withdrawn", [digest]).fetchone()
    return row and row["sample"]


def count_sample_objects(connection: sqlite3.Connection) -> pd.DataFrame:
    """Return, by sample id, the counts of all `objects` and of those that are still `present` in a file."""
    query = """SELECT sample, count(*) AS objects,
        sum(EXISTS (SELECT 1 FROM sightings WHERE object = objects.object AND present)) AS present
        FROM objects WHERE NOT withdrawn GROUP BY sample"""
    records = map(dict, connection.execute(query))
    return pd.DataFrame(records, columns=["sample", "objects", "present"]).set_index("sample")


def resolve_sample_ids(connection: sqlite3.Connection, names: Sequence[str], source: str | None) -> list[int]:
    """Return the ids of the samples called `names`, or of every sample of `source` if `names` is empty."""
    if not (names or source):
        raise UsageError("Name one or more samples, or a source with --source.")
    query = f"""SELECT number, source, name, {_IS_COUNTABLE} AS is_countable FROM samples
        WHERE ?1 IS NULL OR source = ?1 ORDER BY is_countable DESC"""
    rows = connection.execute(query, [source]).fetchall()
    if source and not rows:
        sources = [row["source"] for row in connection.execute("SELECT DISTINCT source FROM samples")]
        raise UsageError(f"No sample is from {source}. {suggest_name(source, sources)}")
    if not names:
        return [row["number"] for row in rows]
    rows = [row for row in rows if row["is_countable"]]
    sample_ids = []
    for name in names:
        matches = [row for row in rows if row["name"] == name.rstrip("/")]
        if not matches:
            raise UsageError(f"There is no sample '{name}'. {suggest_name(name, [row['name'] for row in rows])}")
        if len(matches) > 1:
            listed_sources = " and ".join(row["source"] for row in matches)
            raise UsageError(f"'{name}' is in {listed_sources}. Choose one with --source.")
        sample_ids.append(matches[0]["number"])
    return sample_ids


def set_samples_excluded(
    connection: sqlite3.Connection, names: Sequence[str], source: str | None, *, excluded: bool
) -> int:
    """Exclude or include samples, and return their count. Without `names`, this covers future samples of `source`."""
    with begin_transaction(connection):
        sample_ids = resolve_sample_ids(connection, names, source)
        connection.executemany(
            "UPDATE samples SET excluded = ? WHERE number = ?", ((excluded, sample_id) for sample_id in sample_ids)
        )
        if not names:
            other_sources = [name for name in get_state(connection, EXCLUDED_SOURCES_KEY, []) if name != source]
            set_state(connection, EXCLUDED_SOURCES_KEY, [*other_sources, source] if excluded else other_sources)
    return len(sample_ids)


def delete_samples(
    connection: sqlite3.Connection, names: Sequence[str], source: str | None, *, include_archived: bool
) -> int:
    """Delete the objects of samples, and return their count. The next scan reads their remaining files again.

    Unless `include_archived` is set, raise UsageError if the file of any object no longer exists.
    """
    with begin_transaction(connection):
        sample_ids = resolve_sample_ids(connection, names, source)
        totals = count_sample_objects(connection).reindex(sample_ids).sum()
        archived_count = int(totals.objects - totals.present)
        if archived_count and not include_archived:
            raise UsageError(
                f"The images of {archived_count:,} of these objects have gone, so they could never be counted again. "
                "`planktosift samples exclude` leaves them out and can be undone. To forget them anyway, add --yes."
            )
        id_list = f"({','.join(map(str, sample_ids))})"
        is_selected = f"object IN (SELECT object FROM objects WHERE sample IN {id_list})"
        for statement in (
            f"UPDATE folders SET stamp = NULL WHERE watched IN (SELECT source FROM sightings WHERE {is_selected})",
            f"UPDATE scans SET whole_at = 0 WHERE watched IN (SELECT source FROM sightings WHERE {is_selected})",
            f"DELETE FROM files WHERE (watched, path) IN (SELECT source, holder FROM sightings WHERE {is_selected})",
            *(f"DELETE FROM {table} WHERE {is_selected}" for table in ("sightings", "predictions", "objects")),
            *(f"DELETE FROM {table} WHERE sample IN {id_list}" for table in ("estimates", "sums")),
            f"UPDATE samples SET facts = '{{}}', is_blank = 0, excluded = 0, finished = 1, contents = NULL "
            f"WHERE number IN {id_list}",
        ):
            connection.execute(statement)
        if not names:
            for table in ("scans", "folders", "files", "progress", "skipped"):
                connection.execute(f"DELETE FROM {table} WHERE watched = ?", [source])
            connection.execute("UPDATE sightings SET present = 0 WHERE source = ?", [source])
    return int(totals.objects)


def _build_record(row: sqlite3.Row, table: SampleTable | None) -> dict[str, Any]:
    """Convert a row of `samples` to a row of the DataFrame that `load_samples` returns."""
    metadata = json.loads(row["facts"])
    record = metadata | {column: row[column] for column in _COPIED_COLUMNS}
    if table and (table_name := find_name_in_table(table, row)):
        sample = decode_sample(table_name, row["source"], metadata)
        table.apply_metadata(sample)
        record |= {field: getattr(sample, field) for field in (*METADATA_COLUMNS, "warnings")}
        record["stated_pixel_um"] = table.metadata[table_name].get("pixel_um")
        record["excluded"] = row["excluded"] or table_name in table.skipped
    warnings = list(dict.fromkeys(record.get("warnings", ())))
    if unreadable_count := record.get("unreadable"):
        warnings.append(f"{unreadable_count:,} object(s) could not be read")
        # An incomplete count divided by the full volume would underestimate the concentration.
        record |= {"volume_ml": None, "volume_from": None}
    time = record.get("time") or parse_time_from_name(row["name"]) or parse_time_from_name(row["former_name"] or "")
    record.update(sample=row["name"], objects=row["held"], time=time, remarks="; ".join(warnings))
    return record


def _build_frame(records: list[dict[str, Any]]) -> pd.DataFrame:
    samples = pd.DataFrame(
        {
            column: pd.Series([record.get(column) for record in records], dtype=dtype)
            for column, dtype in _COLUMN_TYPES.items()
        }
    )
    return samples.assign(moment=pd.to_datetime(samples.time, utc=True, format="ISO8601"))


def _add_site_and_depth(samples: pd.DataFrame) -> pd.DataFrame:
    """Add the text columns `site` (the station, else the position, else the source) and `depth`."""

    def format_column(column: str, format_spec: str) -> pd.Series:
        values = samples[column].dropna()
        text_by_value = {value: format(value, format_spec) for value in values.unique()}
        return values.map(text_by_value).astype("str").reindex(samples.index)

    min_depth = format_column("depth_min_m", "g")
    max_depth = format_column("depth_max_m", "g")
    depth = (min_depth + " to " + max_depth).where(min_depth != max_depth).fillna(min_depth).fillna(max_depth) + " m"
    position = format_column("latitude", ".1f") + ", " + format_column("longitude", ".1f").fillna("nan")
    return samples.assign(site=samples.station.fillna(position).fillna(samples.source), depth=depth.fillna(""))
