"""Prediction records, and the writer of the predictions table in CSV or Parquet."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from planktosift.imaging.image_statistics import ImageStatistics
from planktosift.imaging.sizes import Sizes
from planktosift.io.outputs import create_output_file
from planktosift.io.records import Crop
from planktosift.io.tables.writer import write_csv

ROW_GROUP_SIZE = 20_000
PREDICTION_COLUMNS: dict[str, type] = {
    "id": str,
    "source": str,
    "sample": str,
    "verdict": str,
    "label": str,
    "confidence": float,
    "anomaly_score": float,
    "model_version": str,
}
"""The header and column types of the predictions table, in the order of the fields of `Prediction`."""


class Prediction(NamedTuple):
    id: str
    source: str
    sample: str
    verdict: str
    label: str
    confidence: float
    anomaly_score: float
    model_version: str


class ScoredCrop(NamedTuple):
    crop: Crop
    prediction: Prediction
    probabilities: NDArray[np.float64]
    """One probability for each class of the model."""
    features: NDArray[np.float32]
    image_statistics: ImageStatistics | None
    """None unless requested."""
    sizes: Sizes | None = None
    """Measured in pixels. None unless requested."""
    descriptor: bytes | None = None
    """The encoding of `features` and `probabilities` that `watch` stores in the history."""


@contextmanager
def open_predictions_writer(
    output: str, *text_columns: str, numeric_columns: Sequence[str] = ()
) -> Generator[Callable[[Iterable[Sequence[Any]]], None]]:
    """Yield a function that streams rows to `output`, a .csv or .parquet file. An error leaves `output` unchanged.

    Each row has the fields of `Prediction`, then `text_columns`, then `numeric_columns`.
    """
    columns = PREDICTION_COLUMNS | dict.fromkeys(text_columns, str) | dict.fromkeys(numeric_columns, float)
    with create_output_file(output, ".csv", ".parquet") as path:
        yield partial(write_csv if output.lower().endswith(".csv") else _write_parquet, path, columns)


def _write_parquet(path: Path, columns: dict[str, type], rows: Iterable[Sequence[Any]]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    arrow_types: dict[type, Any] = {str: pa.string(), float: pa.float64()}
    schema = pa.schema({name: arrow_types[column_type] for name, column_type in columns.items()})
    with path.open("wb") as stream, pq.ParquetWriter(stream, schema) as writer:
        for batch in batched(rows, ROW_GROUP_SIZE, strict=False):
            writer.write_table(pa.table(list(map(list, zip(*batch, strict=True))), schema=schema))
