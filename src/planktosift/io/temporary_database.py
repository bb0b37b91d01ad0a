"""Temporary SQLite databases, for sorting and indexing millions of objects in constant memory."""

import sqlite3


class _SelfClosingConnection(sqlite3.Connection):
    def __del__(self) -> None:
        self.close()


def create_temporary_database(schema: str) -> sqlite3.Connection:
    """Create an on-disk database with the SQL script `schema`. It is deleted when the connection is closed or freed."""
    connection = sqlite3.connect("", check_same_thread=False, factory=_SelfClosingConnection)
    connection.row_factory = sqlite3.Row
    connection.executescript(schema)
    return connection
