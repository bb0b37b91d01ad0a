"""The result types that all selection strategies share."""

from collections.abc import Callable
from typing import NamedTuple

from planktosift.io.predictions import Prediction

type OnEnqueued = Callable[[int], None]
"""Receives the number of enqueued images, inside the queue's transaction."""


class EnqueuedImage(NamedTuple):
    prediction: Prediction
    reason: str


class SelectionResult(NamedTuple):
    images: list[EnqueuedImage]
    candidate_count: int
    """The number of images from which they were selected."""
    messages: list[str]
    """Lines for the user. Empty ones are not printed."""
