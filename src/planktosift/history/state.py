"""JSON values stored by key in the table `memory`."""

import json
import sqlite3
from typing import Any


def get_state(connection: sqlite3.Connection, key: str, default: Any = None) -> Any:
    row = connection.execute("SELECT value FROM memory WHERE name = ?", [key]).fetchone()
    return json.loads(row["value"]) if row else default


def set_state(connection: sqlite3.Connection, key: str, value: Any) -> None:
    """Store `value` under `key`. An equal value leaves the file unmodified, so an idle run triggers no backup."""
    statement = "INSERT INTO memory VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2 WHERE value != ?2"
    connection.execute(statement, (key, json.dumps(value)))
