"""Read-only queries of the answer log for the review queue and the app."""

import json
import sqlite3
from collections.abc import Sequence
from datetime import datetime

from planktosift.labels.log import AnswerLog


def find_answered_digests(log: AnswerLog, digests: Sequence[str]) -> set[str]:
    """Return those of `digests` that have a label or a skip that was not undone."""
    query = "SELECT digest FROM standing WHERE digest IN (SELECT value FROM json_each(?))"
    return {row["digest"] for row in log.database.execute(query, [json.dumps(digests)])}


def get_action_number(log: AnswerLog, action_id: str) -> int:
    return log.database.execute("SELECT number FROM actions WHERE action = ?", [action_id]).fetchone()["number"]


def get_last_action_timestamp(log: AnswerLog) -> float:
    """Return the POSIX time of the latest action, or 0 if the log is empty."""
    (iso_time,) = log.database.execute("SELECT max(time) FROM actions").fetchone()
    return datetime.fromisoformat(iso_time).timestamp() if iso_time else 0


def list_action_days(log: AnswerLog) -> list[str]:
    """Return the local dates (YYYY-MM-DD) of the actions other than undos, newest first."""
    query = "SELECT DISTINCT date(time, 'localtime') AS day FROM actions WHERE undoes IS NULL ORDER BY day DESC"
    return [row["day"] for row in log.database.execute(query)]


def list_action_authors(log: AnswerLog) -> list[str]:
    """Return the sorted authors of the actions other than undos."""
    return sorted(row["who"] for row in log.database.execute("SELECT DISTINCT who FROM actions WHERE undoes IS NULL"))


def count_action_labels(log: AnswerLog, action_id: str, labels: Sequence[str] | None) -> dict[str | None, int]:
    """Return the number of answers of an action by stored label, largest first. The key None counts skips.

    Unless `labels` is None, only those labels are counted.
    """
    query = """SELECT label, count(*) AS image_count FROM answers
        WHERE action = :action AND (:labels IS NULL OR label IN (SELECT value FROM json_each(:labels)))
        GROUP BY label ORDER BY image_count DESC"""
    parameters = {"action": action_id, "labels": None if labels is None else json.dumps(labels)}
    return {row["label"]: row["image_count"] for row in log.database.execute(query, parameters)}


def list_action_images(log: AnswerLog, action_id: str, labels: Sequence[str] | None, limit: int) -> list[sqlite3.Row]:
    """Return the metadata of at most `limit` images of an action. Unless `labels` is None, they have those labels."""
    query = """SELECT digest, width, height, id, source, sample, reason FROM answers CROSS JOIN objects USING (digest)
        WHERE action = :action AND (:labels IS NULL OR label IN (SELECT value FROM json_each(:labels))) LIMIT :limit"""
    parameters = {"action": action_id, "labels": None if labels is None else json.dumps(labels), "limit": limit}
    return log.database.execute(query, parameters).fetchall()


def list_images_with_labels(log: AnswerLog, labels: Sequence[str], limit: int) -> list[sqlite3.Row]:
    """Return the metadata of at most `limit` images whose current label is one of `labels`."""
    query = """SELECT digest, width, height, id, source, sample, reason FROM current JOIN objects USING (digest)
        WHERE label IN (SELECT value FROM json_each(?)) LIMIT ?"""
    return log.database.execute(query, (json.dumps(labels), limit)).fetchall()
