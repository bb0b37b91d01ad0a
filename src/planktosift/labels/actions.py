"""List the actions in the answer log. An action is a group of answers that were saved together."""

import json
import sqlite3
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from planktosift.labels.log import AnswerLog

# Stored origin -> displayed name. Actions of format 1 have an empty origin.
ORIGIN_NAMES = {"page": "review", "file": "import", "sign-off": "sign-off", "": "review or import"}
IMPORT_ORIGINS = ("file", "")

_ACTIONS = """
    SELECT *, (SELECT who FROM actions AS later WHERE later.undoes = actions.action) AS undone_by FROM actions
    WHERE undoes IS NULL
        AND (:origins IS NULL OR origin IN (SELECT value FROM json_each(:origins)))
        AND (:number IS NULL OR CAST(number AS TEXT) = :number)
        AND (NOT :before OR number < :before)
        AND :action IN ('', action) AND :day IN ('', date(time, 'localtime')) AND :who IN ('', who)
        AND (:labels IS NULL OR action IN (SELECT action FROM answers, json_each(:labels) WHERE label = value))
    ORDER BY number DESC LIMIT :limit"""


class Action(NamedTuple):
    number: int
    action: str
    """The action's unique id."""
    time: str
    """In the local time zone, to the minute."""
    who: str
    origin: str
    note: str
    undone_by: str | None
    images: int
    model_agreement_count: int
    """Labels equal to the model's prediction. A count near `images` suggests that a predictions file was imported."""


def list_actions(
    log: AnswerLog,
    *,
    limit: int | None = None,
    origins: Sequence[str] | None = None,
    number: int | None = None,
    before: int = 0,
    action: str = "",
    day: str = "",
    who: str = "",
    labels: Sequence[str] | None = None,
) -> list[Action]:
    """Return up to `limit` actions that match every filter, the latest first. Undo actions are omitted.

    `origins` are keys of ORIGIN_NAMES. `before` is an exclusive upper bound on the action number. `day` is a local
    date in ISO 8601. `labels` selects actions with an answer that has one of these stored labels.
    """
    values = {
        "limit": -1 if limit is None else limit,
        "origins": None if origins is None else json.dumps(origins),
        # Compared as text, because a number that a user typed can exceed SQLite's 64-bit integers.
        "number": None if number is None else str(number),
        "before": before,
        "action": action,
        "day": day,
        "who": who,
        "labels": None if labels is None else json.dumps(labels),
    }
    return [_build_action(log, row) for row in log.database.execute(_ACTIONS, values).fetchall()]


def format_local_time(timestamp: str) -> str:
    """Convert an ISO 8601 `timestamp` to the local time zone, to the minute."""
    return datetime.fromisoformat(timestamp).astimezone().strftime("%Y-%m-%d %H:%M")


def _build_action(log: AnswerLog, row: sqlite3.Row) -> Action:
    query = """SELECT count(*), count(*) FILTER (WHERE label = predicted)
        FROM answers JOIN objects USING (digest) WHERE action = ?"""
    image_count, agreement_count = log.database.execute(query, [row["action"]]).fetchone()
    return Action(
        number=row["number"],
        action=row["action"],
        time=format_local_time(row["time"]),
        who=row["who"],
        origin=ORIGIN_NAMES[row["origin"]],
        note=row["note"],
        undone_by=row["undone_by"],
        images=image_count,
        model_agreement_count=agreement_count,
    )
