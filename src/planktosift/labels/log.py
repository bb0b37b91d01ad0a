"""The append-only log of human answers, the only data in a workspace that cannot be recomputed.

The `head` of the log is the number of its latest action. docs/databases.md describes the tables and views.
"""

import json
import sqlite3
import uuid
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple, Self

from planktosift.errors import UsageError, WorkspaceError
from planktosift.imaging.stored_image import StoredImage
from planktosift.io.atomic import write_atomically
from planktosift.io.database import begin_transaction, insert_rows, open_database
from planktosift.labels.migrations import MIGRATIONS
from planktosift.workspace.layout import Workspace

type Origin = Literal["page", "file", "sign-off", "undo"]


class ImageRecord(NamedTuple):
    """The image that an answer refers to."""

    digest: str
    source: str
    id: str
    sample: str
    reason: str
    """Why the image was selected for review, or ""."""
    predicted: str | None
    """The model's label, or None if the model rejected the image or did not score it."""
    stored_image: StoredImage

    def to_row(self) -> dict[str, object]:
        """Return the row of the table `objects`, by column name."""
        return {
            "digest": self.digest,
            "source": self.source,
            "id": self.id,
            "sample": self.sample,
            "reason": self.reason,
            "predicted": self.predicted,
            "png": self.stored_image.png,
            "width": self.stored_image.width,
            "height": self.stored_image.height,
        }

    @classmethod
    def from_row(cls, row: sqlite3.Row) -> Self:
        return cls(
            digest=row["digest"],
            source=row["source"],
            id=row["id"],
            sample=row["sample"],
            reason=row["reason"],
            predicted=row["predicted"],
            stored_image=StoredImage(row["png"], row["width"], row["height"]),
        )


class Answer(NamedTuple):
    record: ImageRecord
    label: str | None
    """None skips the image."""
    is_junk: bool = False


class SignOff(NamedTuple):
    source: str
    sample: str
    label: str | None
    """None for the whole sample."""
    who: str = ""
    time: str = ""
    action: str = ""


class ConflictError(UsageError):
    """An answer would replace one that its author cannot have seen."""


class AnswerLog:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database

    def add_answers(
        self,
        answers: Iterable[Answer],
        who: str,
        origin: Origin = "page",
        note: str = "",
        *,
        action: str | None = None,
        expected_head: int | None = None,
        sign_off: SignOff | None = None,
    ) -> str:
        """Append `answers` atomically as one action, and return the action's id.

        A call with an explicit `action` id is idempotent. With `expected_head`, the head that the author last saw,
        raise ConflictError if an answer would change a label from a later action.
        """
        action = action or uuid.uuid4().hex
        with begin_transaction(self.database):
            if self.has_action(action):
                return action
            for record, label, is_junk in answers:
                insert_rows(self.database, "objects", [record.to_row()], "INSERT OR IGNORE")
                self.database.execute(
                    "INSERT OR IGNORE INTO answers (action, digest, label, junk) VALUES (?, ?, ?, ?)",
                    (action, record.digest, label, is_junk),
                )
            if expected_head is not None:
                self._check_conflicts(action, expected_head)
            if sign_off:
                self.database.execute(
                    "INSERT INTO sign_offs (action, source, sample, label) VALUES (?, ?, ?, ?)",
                    (action, sign_off.source, sign_off.sample, sign_off.label),
                )
            self._insert_action(action, who, origin, note=note)
        return action

    def undo_action(self, action: str, who: str) -> bool:
        """Revert the answers and the sign-off of `action`. Return False if it is already undone."""
        with begin_transaction(self.database):
            query = "SELECT 1 FROM actions WHERE action = ? AND undoes IS NULL"
            if not self.database.execute(query, [action]).fetchone():
                raise UsageError("The log holds no such answer, so there is nothing to undo.")
            if self.database.execute("SELECT 1 FROM actions WHERE undoes = ?", [action]).fetchone():
                return False
            self._insert_action(uuid.uuid4().hex, who, "undo", undoes=action)
        return True

    def count_superseded_labels(self, action: str) -> int:
        """Count the images of `action` whose current label is from a later action."""
        query = """SELECT count(*) FROM answers CROSS JOIN current USING (digest)
            WHERE answers.action = ?1 AND number > (SELECT number FROM actions WHERE action = ?1)"""
        return self.database.execute(query, [action]).fetchone()[0]

    def has_action(self, action: str) -> bool:
        return bool(self.database.execute("SELECT 1 FROM actions WHERE action = ?", [action]).fetchone())

    def get_head(self) -> int:
        """Return the number of the latest action, or 0 for an empty log."""
        return self.database.execute("SELECT coalesce(max(number), 0) FROM actions").fetchone()[0]

    def get_fingerprint(self) -> str:
        """Return a string that changes with every action, and differs between diverged copies of the log."""
        latest = self.database.execute("SELECT number, action FROM actions ORDER BY number DESC").fetchone()
        return f"{latest['number']} {latest['action']}" if latest else "empty"

    def get_labels(self) -> dict[str, str]:
        """Return the current label, the latest that was not undone, by digest."""
        # For the whole log, overwriting dict entries in time order is faster than the view `current`.
        query = "SELECT digest, label FROM standing WHERE label IS NOT NULL ORDER BY time, number"
        return dict(self.database.execute(query))

    def get_current_answers(self, digests: Sequence[str]) -> dict[str, sqlite3.Row]:
        """Return rows with `label`, `who` and `time` by digest, for those of `digests` that have a label."""
        query = "SELECT current.* FROM json_each(?) CROSS JOIN current ON digest = value"
        return {row["digest"]: row for row in self.database.execute(query, [json.dumps(digests)])}

    def get_answer_state(self, digest: str) -> tuple[bool, str | None]:
        """Return whether the image has an answer, and its current label, which is None if it was only skipped."""
        query = "SELECT label FROM standing WHERE digest = ? ORDER BY label IS NULL, time DESC, number DESC"
        row = self.database.execute(query, [digest]).fetchone()
        return row is not None, row and row["label"]

    def get_image_record(self, digest: str) -> ImageRecord | None:
        row = self.database.execute("SELECT * FROM objects WHERE digest = ?", [digest]).fetchone()
        return row and ImageRecord.from_row(row)

    def get_classes(self, since: int = 0) -> dict[str, bool]:
        """Map each current label from after the head `since` to the is_junk of its latest answer."""
        # In SQLite, the bare columns of a query with max() come from the row that has the maximum.
        query = "SELECT label, junk, max(time || printf('%012d', number)) FROM current WHERE number > ? GROUP BY label"
        return {row["label"]: bool(row["junk"]) for row in self.database.execute(query, [since])}

    def is_label_used(self, label: str) -> bool:
        return bool(self.database.execute("SELECT 1 FROM current WHERE label = ?", [label]).fetchone())

    def list_sign_offs(self) -> list[SignOff]:
        """Return the sign-offs that were not undone, the oldest first."""
        query = """SELECT source, sample, label, who, time, action FROM sign_offs JOIN actions USING (action)
            WHERE NOT EXISTS (SELECT 1 FROM actions WHERE undoes = sign_offs.action) ORDER BY time, number"""
        return list(map(SignOff._make, self.database.execute(query)))

    def has_undo_since(self, head: int) -> bool:
        return bool(self.database.execute("SELECT count(undoes) FROM actions WHERE number > ?", [head]).fetchone()[0])

    def list_changed_digests(self, head: int) -> list[str]:
        """Return the digests for which an action after `head` added or undid an answer."""
        query = """SELECT DISTINCT digest FROM actions JOIN answers ON answers.action = coalesce(undoes, actions.action)
            WHERE number > ?"""
        return [row["digest"] for row in self.database.execute(query, [head])]

    def count_labels_since(self, head: int) -> int:
        """Count the images for which the actions after `head` added a standing label or undid an earlier one."""
        query = """SELECT count(DISTINCT digest) FROM actions AS later
            JOIN answers ON answers.action = coalesce(later.undoes, later.action)
            JOIN actions AS original ON original.action = answers.action
            WHERE later.number > ?1 AND label IS NOT NULL
            AND (original.number <= ?1 OR NOT EXISTS (SELECT 1 FROM actions WHERE undoes = original.action))"""
        return self.database.execute(query, [head]).fetchone()[0]

    def count_audit_agreement(self, head: int) -> tuple[int, int]:
        """Count the labels after `head` on randomly selected images with a prediction, and those that equal it."""
        query = """SELECT count(*), count(*) FILTER (WHERE label = predicted) FROM current
            JOIN objects USING (digest) WHERE number > ? AND reason IN ('audit', 'random') AND predicted IS NOT NULL"""
        return tuple(self.database.execute(query, [head]).fetchone())

    def iter_labelled_images(self) -> Iterator[sqlite3.Row]:
        """Yield the rows of `objects` that have a current label, with `label` and its action's `number`."""
        query = "SELECT objects.*, label, number FROM objects CROSS JOIN current USING (digest) ORDER BY objects.rowid"
        return self.database.execute(query)

    def copy_to(self, path: Path) -> None:
        with write_atomically(path) as temporary_path:
            self.database.execute("VACUUM INTO ?", [str(temporary_path)])

    def merge_from(self, path: Path) -> None:
        """Append the actions that only the log at `path` has. That file, which DVC tracks, is not migrated."""
        self.database.execute("ATTACH ? AS copy", [str(path)])
        schema_version = self.database.execute("PRAGMA copy.user_version").fetchone()["user_version"]
        if schema_version > len(MIGRATIONS):
            raise WorkspaceError(f"{path}: this file is in format {schema_version}. Upgrade Planktosift.")
        is_missing = "action NOT IN (SELECT action FROM main.actions)"
        if self.database.execute(f"SELECT 1 FROM copy.actions WHERE {is_missing}").fetchone():
            with self.database:
                # `begin_transaction` would also lock the attached file, which may be read-only.
                self.database.execute("BEGIN")
                for table in ("objects", "answers", "sign_offs", "actions"):
                    table_info = self.database.execute(f"PRAGMA copy.table_info({table})").fetchall()
                    if columns := ", ".join(column["name"] for column in table_info if column["name"] != "number"):
                        clauses = f"WHERE {is_missing} ORDER BY number" if table == "actions" else ""
                        query = f"SELECT {columns} FROM copy.{table} {clauses}"
                        self.database.execute(f"INSERT OR IGNORE INTO main.{table} ({columns}) {query}")
        self.database.execute("DETACH copy")

    def _check_conflicts(self, action: str, expected_head: int) -> None:
        query = """SELECT who, current.label, count(*) AS images FROM answers AS new CROSS JOIN current USING (digest)
            WHERE new.action = ? AND number > ? AND new.label != current.label GROUP BY who, current.label"""
        if rows := self.database.execute(query, (action, expected_head)).fetchall():
            conflicts = "; ".join(f"{row['who']} labelled {row['images']:,} of these as {row['label']}" for row in rows)
            raise ConflictError(f"In the meantime, {conflicts}. Nothing was saved.")

    def _insert_action(
        self, action: str, who: str, origin: Origin, *, note: str = "", undoes: str | None = None
    ) -> None:
        timestamp = datetime.now(UTC).isoformat(timespec="microseconds")
        self.database.execute(
            "INSERT INTO actions (action, time, who, origin, note, undoes) VALUES (?, ?, ?, ?, ?, ?)",
            (action, timestamp, who, origin, note, undoes),
        )


@contextmanager
def open_log_file(path: Path) -> Generator[AnswerLog]:
    with open_database(path, MIGRATIONS) as connection:
        yield AnswerLog(connection)


@contextmanager
def open_log(workspace: Workspace) -> Generator[AnswerLog]:
    """Open the workspace's log, and merge in any answers that `dvc pull` fetched from another clone."""
    with open_log_file(workspace.log) as log:
        if workspace.log_copy.exists():
            log.merge_from(workspace.log_copy)
        yield log
