"""Queries over all rows of the answer log, including those that were later replaced or undone."""

from planktosift.labels.log import AnswerLog


def list_recorded_labels(log: AnswerLog) -> list[str]:
    """Return every distinct label that any answer has had."""
    return [row["label"] for row in log.database.execute("SELECT DISTINCT label FROM answers") if row["label"]]
