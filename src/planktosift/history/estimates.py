"""Queries on the cached estimates: `estimates`, `sums`, and each model's library, fit and training digests."""

import json
import sqlite3
from collections.abc import Iterable, Mapping
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from planktosift.io.database import begin_transaction, insert_rows

READ_BATCH_SIZE = 20_000
KEY_COLUMNS = ("inputs", "fits")
_TABLE_BY_COLUMN = {
    **dict.fromkeys([*KEY_COLUMNS, "stamp", "images"], "estimates"),
    **dict.fromkeys(["sums", "spectrum"], "sums"),
}


def read_cache_keys(connection: sqlite3.Connection, sample_ids: pd.Index) -> pd.DataFrame:
    """Return the cache keys for each of `sample_ids`, with NaN for a sample that has no estimate."""
    columns = ["sample", *KEY_COLUMNS]
    rows = connection.execute(f"SELECT {', '.join(columns)} FROM estimates")
    frames = [
        pd.DataFrame(map(tuple, batch), columns=columns) for batch in batched(rows, READ_BATCH_SIZE, strict=False)
    ]
    return pd.concat(frames or [pd.DataFrame(columns=columns)]).set_index("sample").reindex(sample_ids)


def read_estimate_column(connection: sqlite3.Connection, column: str, sample_ids: ArrayLike) -> list[Any]:
    """Return `column` of `estimates` or `sums` for each of `sample_ids`, all of which must have an estimate."""
    query = f"SELECT {column} FROM json_each(?) CROSS JOIN {_TABLE_BY_COLUMN[column]} ON sample = value"
    return [value for (value,) in connection.execute(query, [_encode_ids(sample_ids)])]


def read_sums_range(connection: sqlite3.Connection, sample_ids: ArrayLike, offset: int, size: int) -> list[bytes]:
    """Return `size` bytes from `offset` of each sample's packed sums."""
    query = "SELECT substr(sums, ?, ?) FROM json_each(?) CROSS JOIN sums ON sample = value"
    return [value for (value,) in connection.execute(query, (offset + 1, size, _encode_ids(sample_ids)))]


def read_audit_records(connection: sqlite3.Connection) -> dict[int, bytes]:
    """Return the packed audit records by sample id, for the samples that have any."""
    return dict(connection.execute("SELECT sample, audit FROM estimates WHERE audit IS NOT NULL").fetchall())


def write_estimates(
    connection: sqlite3.Connection, estimate_rows: Iterable[Mapping[str, Any]], sum_rows: Iterable[Mapping[str, Any]]
) -> None:
    """Replace rows of `estimates` and `sums` in one transaction."""
    with begin_transaction(connection):
        insert_rows(connection, "estimates", estimate_rows, "REPLACE")
        insert_rows(connection, "sums", sum_rows, "REPLACE")


def read_model_library(connection: sqlite3.Connection, model_id: int) -> bytes | None:
    return connection.execute("SELECT library FROM models WHERE model = ?", [model_id]).fetchone()["library"]


def write_model_library(connection: sqlite3.Connection, model_id: int, library: bytes) -> None:
    connection.execute("UPDATE models SET library = ? WHERE model = ?", (library, model_id))


def read_model_fit(connection: sqlite3.Connection, model_id: int) -> bytes | None:
    return connection.execute("SELECT fit FROM models WHERE model = ?", [model_id]).fetchone()["fit"]


def write_model_fit(connection: sqlite3.Connection, model_id: int, fit: bytes) -> None:
    connection.execute("UPDATE models SET fit = ? WHERE model = ?", (fit, model_id))


def list_models_without_training_digests(connection: sqlite3.Connection) -> dict[int, str]:
    """Return the bundle digest by model id."""
    return dict(connection.execute("SELECT model, digest FROM models WHERE trained IS NULL").fetchall())


def read_training_digests(connection: sqlite3.Connection, model_id: int) -> NDArray[np.uint64]:
    content = connection.execute("SELECT trained FROM models WHERE model = ?", [model_id]).fetchone()["trained"]
    return np.frombuffer(content or b"", "<u8")


def write_training_digests(connection: sqlite3.Connection, model_id: int, digests: NDArray[np.uint64]) -> None:
    connection.execute("UPDATE models SET trained = ? WHERE model = ?", (digests.astype("<u8").tobytes(), model_id))


def _encode_ids(sample_ids: ArrayLike) -> str:
    return json.dumps(np.asarray(sample_ids).tolist())
