"""Write tables of millions of rows in blocks of samples, and format only the blocks that changed.

An unchanged block of a CSV file is copied from the previous file, at the offset that an index file records. In Parquet,
each block is one file of a directory. benchmarks/long_series.py times a report with and without the index.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from planktosift.io.atomic import remove_temporary_files, write_atomically
from planktosift.io.numbers import format_number
from planktosift.io.tables.writer import format_csv_cell

# A block starts at each sample whose id is a multiple of this, so inserting a sample changes no other block.
SAMPLES_PER_BLOCK = 1024
LINE_TERMINATOR = "\r\n"
COPY_BUFFER_BYTES = 2**20
# `repr` gives smaller numbers an exponent.
MIN_REPR_VALUE = 1e-4


class Block(NamedTuple):
    sample_ids: pd.Index
    name: str
    """The stem of its Parquet file. Names sort in the order of the blocks."""
    key: str
    """Digest of everything that its rows depend on."""


def split_into_blocks(inputs: pd.DataFrame, times: pd.Series, *shared_inputs: object) -> list[Block]:
    """Split the samples into blocks. `inputs` has a row for each sample, with the values that its rows depend on."""
    row_hashes = pd.util.hash_pandas_object(inputs).to_numpy()
    prefix = json.dumps([version("planktosift"), *shared_inputs]).encode()
    boundaries = [0, *np.flatnonzero(inputs.index[1:] % SAMPLES_PER_BLOCK == 0) + 1, len(inputs)]
    blocks = []
    for start, end in pairwise(boundaries):
        timestamp = f"{times.iloc[start]:%Y%m%dT%H%M%S}" if start and pd.notna(times.iloc[start]) else "0" * 8
        key = hashlib.sha256(prefix + row_hashes[start:end].tobytes()).hexdigest()
        blocks.append(Block(inputs.index[start:end], f"{timestamp}-{inputs.index[start] if start else 0}", key))
    return blocks


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Write a small `table` as CSV, in one piece."""
    with_bom = needs_byte_order_mark(*(table[name] for name in table.select_dtypes(exclude="number")))
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(_format_header(table, with_bom) + _format_rows(table))


def needs_byte_order_mark(*columns: Iterable[object]) -> bool:
    """Return whether any value is not ASCII. Excel decodes UTF-8 only after a byte order mark."""
    distinct_values = (column.unique().tolist() if isinstance(column, pd.Series) else column for column in columns)
    return not all(str(value).isascii() for values in distinct_values for value in values)


def write_blocks(
    path: Path,
    blocks: Sequence[Block],
    build_rows: Callable[[pd.Index], pd.DataFrame],
    *,
    index_path: Path,
    with_bom: bool,
    parquet_directory: Path | None = None,
) -> None:
    """Write the CSV file `path`, calling `build_rows(sample_ids)` for each block that cannot be copied.

    `index_path` stores each block's offset and size. Nothing is copied from a file that was modified since.
    """
    remove_temporary_files(path.parent, path.name)
    previous_index = _read_index(index_path, path)
    extents = {}
    parts = {}
    with write_atomically(path) as temporary_path, ExitStack() as stack:
        output = stack.enter_context(temporary_path.open("wb"))
        previous_file = stack.enter_context(path.open("rb")) if previous_index else None
        output.write(_format_header(build_rows(blocks[0].sample_ids[:0]), with_bom))
        for block in blocks:
            offset = output.tell()
            part_path = parquet_directory and parquet_directory / f"{block.name}.parquet"
            if (
                previous_file
                and block.key in previous_index["extents"]
                and previous_index["parts"][block.key] == _describe_file(part_path)
            ):
                _copy_range(previous_file, output, *previous_index["extents"][block.key])
            else:
                rows = build_rows(block.sample_ids)
                output.write(_format_rows(rows))
                if part_path:
                    _write_parquet(part_path, rows)
            extents[block.key] = offset, output.tell() - offset
            parts[block.key] = _describe_file(part_path)
    if parquet_directory:
        remove_temporary_files(parquet_directory, "*.parquet")
        block_names = {block.name for block in blocks}
        for obsolete_path in [part for part in parquet_directory.glob("*.parquet") if part.stem not in block_names]:
            obsolete_path.unlink()
    with write_atomically(index_path) as temporary_path:
        index = {"file": _describe_file(path), "extents": extents, "parts": parts}
        temporary_path.write_text(json.dumps(index), encoding="utf-8")


def _read_index(index_path: Path, table_path: Path) -> dict[str, Any]:
    """Return the index, or {} if it is missing, was truncated by a power cut, or describes another file."""
    with suppress(FileNotFoundError, ValueError, KeyError):
        index = json.loads(index_path.read_bytes())
        if index["file"] == _describe_file(table_path):
            return index
    return {}


def _describe_file(path: Path | None) -> str | None:
    if not (path and path.exists()):
        return None
    status = path.stat()
    return f"{path.name} {status.st_size} {status.st_mtime_ns}"


def _copy_range(source: IO[bytes], destination: IO[bytes], offset: int, size: int) -> None:
    source.seek(offset)
    for copied_size in range(0, size, COPY_BUFFER_BYTES):
        destination.write(source.read(min(COPY_BUFFER_BYTES, size - copied_size)))


def _write_parquet(path: Path, rows: pd.DataFrame) -> None:
    # A text column must have the same type in every file, even where all its values are missing.
    numeric_columns = set(rows.select_dtypes("number"))
    columns = {
        name: pa.array(rows[name], None if name in numeric_columns else pa.string(), from_pandas=True) for name in rows
    }
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as stream:
        pq.write_table(pa.table(columns), stream)


def _format_header(rows: pd.DataFrame, with_bom: bool) -> bytes:
    header = ",".join(map(format_csv_cell, rows.columns)) + LINE_TERMINATOR
    return header.encode("utf-8-sig" if with_bom else "utf-8")


def _format_rows(rows: pd.DataFrame) -> bytes:
    """Return `rows` as CSV lines. Each distinct value of a column is formatted once."""
    columns = []
    for name in rows:
        codes, values = pd.factorize(rows[name])
        cells = [_format_cell(value) for value in values.tolist()]
        columns.append(np.array([*cells, ""], object)[codes].tolist())
    return LINE_TERMINATOR.join([*map(",".join, zip(*columns, strict=True)), ""]).encode()


def _format_cell(value: str | float) -> str:
    if not isinstance(value, float | int):
        return format_csv_cell(value)
    return format_number(value) if 0 < value < MIN_REPR_VALUE else repr(value)
