"""Per-sample summaries, from which a report detects changed samples without reading their objects.

The columns of `samples` are:
- `held`: the object count.
- `scored_by`: the distinct sets of model ids that have scored its objects, such as `1 1,2`.
- `contents`: a digest of every input of its estimate. Code that modifies its objects must set this to NULL.
"""

import hashlib
import json
import sqlite3

from planktosift.io.database import begin_transaction

SAMPLE_BATCH_SIZE = 256
_STALE_SAMPLES = f"SELECT number FROM samples WHERE contents IS NULL AND finished = 1 LIMIT {SAMPLE_BATCH_SIZE}"
_SAMPLE_SUMMARY = """
    SELECT count(*) AS object_count, json_group_array(DISTINCT models) AS model_sets, group_concat(inputs) AS inputs
    FROM (
        SELECT (SELECT group_concat(model) FROM predictions WHERE object = objects.object) AS models,
            json_array(object, digest, validated, pixel_um, weight,
                (SELECT total(model * length(descriptor)) FROM predictions WHERE object = objects.object)) AS inputs
        FROM objects WHERE sample = ? AND NOT withdrawn)"""


def update_sample_digests(connection: sqlite3.Connection) -> None:
    """Recompute the summary of every finished sample whose `contents` is NULL."""
    while connection.execute(_STALE_SAMPLES).fetchone():
        with begin_transaction(connection):
            for (sample_id,) in connection.execute(_STALE_SAMPLES).fetchall():
                summary = connection.execute(_SAMPLE_SUMMARY, [sample_id]).fetchone()
                scored_by = " ".join(sorted(filter(None, json.loads(summary["model_sets"]))))
                digest = hashlib.sha256(f"{scored_by} {summary['inputs']}".encode()).hexdigest()[:16]
                connection.execute(
                    "UPDATE samples SET held = ?, scored_by = ?, contents = ? WHERE number = ?",
                    (summary["object_count"], scored_by, digest, sample_id),
                )


def parse_model_sets(scored_by: str) -> list[set[int]]:
    return [set(map(int, model_ids.split(","))) for model_ids in scored_by.split()]
