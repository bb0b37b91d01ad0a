"""Track which file revisions of a source each model has read. Those that only other models read are its backlog."""

import json
import sqlite3
from typing import NamedTuple

# The backlog is scored in parts of about this size. The counts include a part as soon as it is complete.
MAX_PART_FILES = 50_000
MAX_PART_BYTES = 2**29

# The unary plus disables the index on `watched`, so that SQLite scans the range of revisions.
_FILES_IN_RANGE = "FROM files WHERE turn > ? AND turn <= ? AND +watched = ? AND NOT gone"


class RevisionRange(NamedTuple):
    """The revisions in (after, last]. A file gets a new, higher revision whenever it changes."""

    after: int
    last: int


def get_latest_revision(connection: sqlite3.Connection) -> int:
    """Return the highest revision of any file in any source, or 0."""
    return connection.execute("SELECT coalesce(max(turn), 0) FROM files").fetchone()[0]


class SourceProgress:
    """The progress of one model in one source. A new or restored champion starts after the last revision read."""

    def __init__(self, connection: sqlite3.Connection, model_id: int, source: str) -> None:
        self._connection = connection
        self._model_id = model_id
        self.source = source
        rows = connection.execute("SELECT * FROM progress WHERE watched = ?", [source]).fetchall()
        model_row = next((row for row in rows if row["model"] == model_id), None)
        self._last_revision = max((row["last_turn"] for row in rows), default=0)
        self.unread_ranges = [RevisionRange(*pair) for pair in json.loads(model_row["unread"])] if model_row else []
        model_revision = model_row["last_turn"] if model_row else 0
        if model_revision < self._last_revision:
            self.unread_ranges.append(RevisionRange(model_revision, self._last_revision))

    def get_new_range(self) -> RevisionRange:
        """Return the revisions that no model has read."""
        return RevisionRange(self._last_revision, get_latest_revision(self._connection))

    def get_backlog(self, *, rescore: bool) -> list[RevisionRange]:
        """Return the unread ranges. Without `rescore`, omit the one from before the model first became champion."""
        return [revisions for revisions in self.unread_ranges if rescore or revisions.after]

    def count_backlog_files(self, *, rescore: bool) -> int:
        return sum(
            self._connection.execute(f"SELECT count(*) {_FILES_IN_RANGE}", (*revisions, self.source)).fetchone()[0]
            for revisions in self.get_backlog(rescore=rescore)
        )

    def get_next_part(self) -> RevisionRange:
        """Return the latest revisions of the backlog, up to about MAX_PART_FILES or MAX_PART_BYTES."""
        revisions = self.unread_ranges[-1]
        query = f"SELECT turn, size {_FILES_IN_RANGE} ORDER BY turn DESC"
        byte_count = 0
        for file_count, row in enumerate(self._connection.execute(query, (*revisions, self.source))):
            if file_count >= MAX_PART_FILES or byte_count >= MAX_PART_BYTES:
                return RevisionRange(row["turn"], revisions.last)
            byte_count += row["size"]
        return revisions

    def mark_read(self, read_range: RevisionRange) -> None:
        """Store `read_range`, a result of `get_new_range` or `get_next_part`. An unchanged row is not rewritten."""
        remaining_ranges = (
            RevisionRange(revisions.after, read_range.after)
            if revisions.last == read_range.last > read_range.after
            else revisions
            for revisions in self.unread_ranges
        )
        self.unread_ranges = [revisions for revisions in remaining_ranges if revisions.last > revisions.after]
        self._last_revision = max(self._last_revision, read_range.last)
        unread_json = json.dumps([[revisions.after, revisions.last] for revisions in self.unread_ranges])
        values = (self._model_id, self.source, self._last_revision, unread_json)
        query = "SELECT 1 FROM progress WHERE (model, watched, last_turn, unread) = (?, ?, ?, ?)"
        if not self._connection.execute(query, values).fetchone():
            statement = "REPLACE INTO progress (model, watched, last_turn, unread) VALUES (?, ?, ?, ?)"
            self._connection.execute(statement, values)
