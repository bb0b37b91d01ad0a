"""The context that every object exporter receives with the predictions."""

import io
import posixpath
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from PIL import Image

from planktosift.io.predictions import Prediction, ScoredCrop
from planktosift.io.records import Crop, ReadReport


class ExportedAnswer(NamedTuple):
    label: str
    author: str
    time: datetime


@dataclass(frozen=True)
class ExportJob:
    model_classes: list[str]
    """In the order of `ScoredCrop.probabilities`."""
    is_junk_by_class: Mapping[str, bool]
    """Every class of the model and of the answers, by its current name."""
    model_version: str
    read_report: ReadReport
    get_answer: Callable[[ScoredCrop], ExportedAnswer | None] = lambda scored: None
    """Returns the answer for an object, which overrides the model's label."""
    resolve_name: Callable[[str], str] = str
    """Returns the current name of one of `model_classes`."""
    default_pixel_um: float | None = None
    """The pixel size for objects whose source declares none."""

    def resolve_prediction(self, scored: ScoredCrop) -> tuple[Prediction, ExportedAnswer | None]:
        """Return the prediction under its current class name, and any answer, which overrides its verdict and label."""
        prediction = scored.prediction
        answer = self.get_answer(scored)
        label = answer.label if answer else self.resolve_name(prediction.label)
        if prediction.verdict == "unknown" and not answer:
            verdict = "unknown"
        else:
            verdict = "junk" if self.is_junk_by_class[label] else "taxon"
        return prediction._replace(label=label, verdict=verdict), answer


def encode_crop(crop: Crop, allowed_suffixes: Container[str]) -> tuple[bytes, str]:
    """Return the content and suffix of the crop's file if that is in `allowed_suffixes`, otherwise of a new PNG."""
    if crop.original and (suffix := posixpath.splitext(crop.original.path)[1].lower()) in allowed_suffixes:
        return crop.original.read(), suffix
    buffer = io.BytesIO()
    Image.fromarray(crop.load()).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue(), ".png"
