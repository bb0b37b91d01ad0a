"""The table `pictures`, which caches PNGs by image digest."""

import json
import sqlite3
from collections.abc import Collection


def find_cached_pngs(connection: sqlite3.Connection, digests: Collection[str]) -> dict[str, bytes]:
    query = "SELECT digest, png FROM pictures WHERE digest IN (SELECT value FROM json_each(?))"
    return dict(connection.execute(query, [json.dumps(list(digests))]))


def cache_png(connection: sqlite3.Connection, digest: str, png: bytes) -> None:
    connection.execute("REPLACE INTO pictures (digest, png) VALUES (?, ?)", (digest, png))
