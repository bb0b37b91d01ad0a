"""The images that a person saw and could not name."""

from planktosift.labels.log import AnswerLog


def list_skipped_digests(log: AnswerLog) -> list[str]:
    """Return the digests that have an answer that was not undone, but no label."""
    query = """SELECT digest FROM standing WHERE label IS NULL
        EXCEPT SELECT digest FROM standing WHERE label IS NOT NULL"""
    return [digest for (digest,) in log.database.execute(query)]
