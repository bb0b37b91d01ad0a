"""The migrations of history.db, each from the previous format. docs/databases.md describes the current schema."""

import json
import posixpath
import re
import sqlite3

import numpy as np

from planktosift.io.database import execute_script, insert_rows

SCHEMA_V1 = """
    CREATE TABLE IF NOT EXISTS scans (watched TEXT PRIMARY KEY, whole_at, keys, last_key TEXT);
    CREATE TABLE IF NOT EXISTS folders (watched TEXT, address, parent, stamp, PRIMARY KEY (watched, address));
    -- `turn` is the file's revision, which increases whenever it changes. `live` marks files that may grow in place.
    CREATE TABLE IF NOT EXISTS files (
        turn INTEGER PRIMARY KEY AUTOINCREMENT, watched TEXT, path TEXT, size, stamp TEXT, address, folder,
        is_table, live, gone DEFAULT 0, UNIQUE (watched, path));
    CREATE INDEX IF NOT EXISTS files_by_folder ON files (watched, folder);
    CREATE INDEX IF NOT EXISTS live_files ON files (watched, live) WHERE live;
    CREATE INDEX IF NOT EXISTS gone_files ON files (watched, size, stamp) WHERE gone;
    CREATE INDEX IF NOT EXISTS tables ON files (watched) WHERE is_table;

    CREATE TABLE IF NOT EXISTS models (model INTEGER PRIMARY KEY, digest TEXT UNIQUE);
    CREATE TABLE IF NOT EXISTS progress (
        model, watched TEXT, first_turn, last_turn, PRIMARY KEY (model, watched));
    CREATE TABLE IF NOT EXISTS skipped (
        model, watched TEXT, path TEXT, PRIMARY KEY (model, watched, path));
    CREATE TABLE IF NOT EXISTS objects (
        model, source TEXT, key TEXT, stamp TEXT, id TEXT, sample TEXT, verdict TEXT, label TEXT, confidence,
        anomaly_score, validated TEXT, digest TEXT, brightness, contrast, sharpness,
        PRIMARY KEY (model, source, key)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS samples (
        model, source TEXT, sample TEXT, watched TEXT, facts TEXT DEFAULT '{}', finished,
        PRIMARY KEY (model, source, sample));
    CREATE TABLE IF NOT EXISTS strangest (
        model, digest TEXT, id TEXT, anomaly_score, embedding, png, PRIMARY KEY (model, digest))
"""
UPGRADE_TO_V2 = """
    ALTER TABLE objects RENAME TO old_objects;
    ALTER TABLE samples RENAME TO old_samples;
    ALTER TABLE files ADD COLUMN changed;
    ALTER TABLE models ADD COLUMN facts TEXT;
    ALTER TABLE models ADD COLUMN library;
    ALTER TABLE models ADD COLUMN fit;
    DROP INDEX gone_files;

    CREATE TABLE samples (
        number INTEGER PRIMARY KEY, source TEXT, place TEXT, name TEXT, former_name TEXT, rank,
        facts TEXT DEFAULT '{}', is_blank DEFAULT 0, excluded DEFAULT 0, finished DEFAULT 1, settled DEFAULT 1,
        recorded_at DEFAULT 0, UNIQUE (place, source));
    CREATE INDEX unsettled_samples ON samples (source) WHERE NOT settled;
    CREATE TABLE objects (
        object INTEGER PRIMARY KEY, digest TEXT, name TEXT, sample INTEGER, withdrawn DEFAULT 0, id TEXT,
        validated TEXT, brightness, contrast, sharpness, diameter, length, biovolume, pixel_um, weight DEFAULT 1);
    CREATE INDEX objects_by_digest ON objects (digest);
    CREATE INDEX objects_by_name ON objects (name) WHERE name IS NOT NULL;
    CREATE INDEX objects_by_sample ON objects (sample);
    CREATE INDEX validated_objects ON objects (validated) WHERE validated IS NOT NULL;
    CREATE TABLE sightings (
        source TEXT, holder TEXT, part TEXT, id TEXT, object INTEGER, sample INTEGER, turn, run, present,
        PRIMARY KEY (source, holder, part, id, object)) WITHOUT ROWID;
    CREATE INDEX sightings_by_object ON sightings (object, present, sample);
    CREATE INDEX sightings_by_sample ON sightings (sample, present, object);
    CREATE TABLE predictions (
        object INTEGER, model INTEGER, verdict TEXT, label TEXT, confidence, anomaly_score, descriptor,
        PRIMARY KEY (object, model)) WITHOUT ROWID;
    CREATE TRIGGER file_went_or_came_back AFTER UPDATE OF gone ON files WHEN (old.gone = 1) != (new.gone = 1) BEGIN
        UPDATE sightings SET present = new.gone != 1 AND turn >= new.turn
            WHERE source = new.watched AND holder = new.path;
        UPDATE samples SET settled = 0 WHERE settled AND number IN (
            SELECT sample FROM sightings WHERE source = new.watched AND holder = new.path);
    END;

    CREATE TABLE estimates (sample INTEGER PRIMARY KEY, first_look, expected, strength, pixel_um, sums, details TEXT);
    CREATE TABLE draws (digest TEXT PRIMARY KEY, probability) WITHOUT ROWID;
    CREATE TABLE pictures (digest TEXT PRIMARY KEY, png);
    CREATE TABLE memory (name TEXT PRIMARY KEY, value TEXT);

    INSERT OR IGNORE INTO pictures SELECT digest, png FROM strangest;
    DROP TABLE strangest;
    -- The next run reads every remaining file again, for the sizes and descriptors that format 1 lacks.
    DELETE FROM progress
"""
# A released migration must not change, so this is independent of the readers' pattern.
_BIN_NAME_REGEX = re.compile(r"D\d{8}T\d{6}_IFCB\d+|IFCB\d+_\d{4}_\d{3}_\d{6}")
_V1_OBJECT_COLUMNS = ("digest", "id", "validated", "brightness", "contrast", "sharpness")
_V1_PREDICTION_COLUMNS = ("model", "verdict", "label", "confidence", "anomaly_score")


def _migrate_to_v2(connection: sqlite3.Connection) -> None:
    """Convert format 1's row for each file to objects. Equal images become one object, in the earliest sample."""
    execute_script(connection, UPGRADE_TO_V2)
    samples = _move_samples(connection)
    # Objects whose files still exist come first, so that each sample gets its current name.
    for old_row in connection.execute(
        """SELECT old.*, turn FROM old_objects AS old
        LEFT JOIN files ON watched = old.source AND path = old.id AND NOT gone
        ORDER BY turn IS NULL, turn, model DESC"""
    ):
        sample_id, source = samples[old_row["source"], old_row["sample"]]
        object_id = _get_or_create_object(connection, old_row, sample_id)
        prediction = {column: old_row[column] for column in _V1_PREDICTION_COLUMNS} | {"object": object_id}
        insert_rows(connection, "predictions", [prediction], "INSERT OR IGNORE")
        occurrence = {
            "source": source,
            "holder": old_row["id"],
            "part": old_row["source"].removeprefix(source),
            "id": old_row["id"],
            "object": object_id,
            "sample": sample_id,
            "turn": old_row["turn"] or 0,
            "run": 0,
            "present": old_row["turn"] is not None,
        }
        insert_rows(connection, "sightings", [occurrence], "INSERT OR IGNORE")
    execute_script(connection, "DROP TABLE old_objects; DROP TABLE old_samples")


def _get_or_create_object(connection: sqlite3.Connection, old_row: sqlite3.Row, sample_id: int) -> int:
    """Return the id of the object for a row of `old_objects`."""
    name = None
    if _BIN_NAME_REGEX.fullmatch(old_row["sample"]):
        name = old_row["key"]
        match = connection.execute("SELECT object FROM objects WHERE name = ?", [name]).fetchone()
    else:
        # An instrument may list two objects with equal pixels in one sample.
        query = "SELECT object FROM objects WHERE digest = ? AND (? OR sample != ? OR id = ?)"
        is_loose_file = old_row["stamp"] != "" and "\n" not in old_row["key"]
        match = connection.execute(query, (old_row["digest"], is_loose_file, sample_id, old_row["id"])).fetchone()
    if match:
        return match["object"]
    row = {column: old_row[column] for column in _V1_OBJECT_COLUMNS} | {"name": name, "sample": sample_id}
    insert_rows(connection, "objects", [row])
    return connection.execute("SELECT last_insert_rowid()").fetchone()[0]


def _move_samples(connection: sqlite3.Connection) -> dict[tuple[str, str], tuple[int, str]]:
    """Fill `samples` from `old_samples`. Return the new id and the watched source by old source and sample name."""
    samples = {}
    query = "SELECT number FROM samples WHERE place = ? AND (? OR source = ?)"
    for old_row in connection.execute("SELECT * FROM old_samples ORDER BY model DESC").fetchall():
        name = old_row["sample"]
        source = old_row["watched"]
        is_bin = bool(_BIN_NAME_REGEX.fullmatch(name))
        if name == "." and old_row["source"] != source:
            name = posixpath.splitext(old_row["source"].removeprefix(f"{source}/"))[0]
        if not connection.execute(query, (name, is_bin, source)).fetchone():
            metadata = json.loads(old_row["facts"])
            is_declared = bool(metadata.get("time") or metadata.get("volume_ml"))
            row = {
                "source": source,
                "place": name,
                "name": name,
                "rank": 3 if is_bin else 2 * is_declared,
                "facts": old_row["facts"],
                "is_blank": is_bin and not metadata.get("unreadable"),
                "finished": old_row["finished"],
            }
            insert_rows(connection, "samples", [row])
        sample_id = connection.execute(query, (name, is_bin, source)).fetchone()["number"]
        samples[old_row["source"], old_row["sample"]] = sample_id, source
    return samples


UPGRADE_TO_V3 = """
    -- Give `sightings` a rowid: without one, each of its indexes repeats the whole primary key.
    DROP TRIGGER file_went_or_came_back;
    ALTER TABLE sightings RENAME TO old_sightings;
    CREATE TABLE sightings (
        source TEXT, holder TEXT, part TEXT, id TEXT, object INTEGER, sample INTEGER, turn, run, present,
        UNIQUE (source, holder, part, id, object));
    INSERT INTO sightings SELECT * FROM old_sightings;
    DROP TABLE old_sightings;
    CREATE INDEX sightings_by_object ON sightings (object, present, sample);
    CREATE INDEX sightings_by_sample ON sightings (sample, present, object);
    CREATE TRIGGER file_went_or_came_back AFTER UPDATE OF gone ON files WHEN (old.gone = 1) != (new.gone = 1) BEGIN
        UPDATE sightings SET present = new.gone != 1 AND turn >= new.turn
            WHERE source = new.watched AND holder = new.path;
        UPDATE samples SET settled = 0 WHERE settled AND number IN (
            SELECT sample FROM sightings WHERE source = new.watched AND holder = new.path);
    END;
    UPDATE predictions SET descriptor = quantize_descriptor(descriptor) WHERE descriptor IS NOT NULL;

    ALTER TABLE progress ADD COLUMN unread TEXT;
    UPDATE progress SET unread = iif(first_turn, json_array(json_array(0, first_turn)), '[]');
    ALTER TABLE progress DROP COLUMN first_turn;

    ALTER TABLE samples ADD COLUMN contents TEXT;
    ALTER TABLE samples ADD COLUMN held DEFAULT 0;
    ALTER TABLE samples ADD COLUMN scored_by TEXT DEFAULT '';
    CREATE INDEX undescribed_samples ON samples (finished) WHERE contents IS NULL;
    CREATE TRIGGER sample_added AFTER INSERT ON samples BEGIN
        REPLACE INTO memory VALUES ('samples stamp', random());
    END;
    CREATE TRIGGER sample_changed AFTER UPDATE ON samples BEGIN
        REPLACE INTO memory VALUES ('samples stamp', random());
    END;

    REPLACE INTO memory VALUES ('samples stamp', random());

    DROP TABLE estimates;
    DELETE FROM memory WHERE name IN ('estimates', 'counting models');
    CREATE TABLE estimates (
        sample INTEGER PRIMARY KEY, layout TEXT, inputs TEXT, fits TEXT, stamp, strength, images, audit TEXT,
        first_look, expected);
    CREATE TABLE sums (sample INTEGER PRIMARY KEY, spectrum TEXT, sums)
"""


def _migrate_to_v3(connection: sqlite3.Connection) -> None:
    def quantize_descriptor(descriptor: bytes) -> bytes:
        """Convert the leading 128 float16 values, the embedding, to int8."""
        embedding = np.frombuffer(descriptor[:256], np.float16).astype(np.float32)
        return (254 * embedding).round().clip(-127, 127).astype(np.int8).tobytes() + descriptor[256:]

    connection.create_function("quantize_descriptor", 1, quantize_descriptor)
    execute_script(connection, UPGRADE_TO_V3)


# The estimator changed. The next report recomputes every fit and estimate from the descriptors, without any image.
UPGRADE_TO_V4 = """
    DROP TABLE estimates;
    CREATE TABLE estimates (sample INTEGER PRIMARY KEY, inputs TEXT, fits TEXT, stamp, images, audit);
    DELETE FROM sums;
    ALTER TABLE models ADD COLUMN trained;
    UPDATE models SET fit = NULL;
    DELETE FROM memory WHERE name IN ('newcomers', 'field errors')
"""

MIGRATIONS = (SCHEMA_V1, _migrate_to_v2, _migrate_to_v3, UPGRADE_TO_V4)
