"""One sample's objects in memory."""

import sqlite3
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class SampleObjects(NamedTuple):
    rows: list[sqlite3.Row]
    """Each object, joined with the prediction that gives its verdict."""
    predictions: list[sqlite3.Row]
    """For each object, the prediction from which its probabilities are computed."""
    answers: NDArray[np.intp]
    """The column of each object's answer, or -1."""
    verdicts: NDArray[np.intp]
    """The column of each object's verdict."""


def get_column(objects: SampleObjects, name: str, default: float = np.nan) -> NDArray[np.float64]:
    values = np.array([row[name] for row in objects.rows], float)
    return np.where(np.isnan(values), default, values)
