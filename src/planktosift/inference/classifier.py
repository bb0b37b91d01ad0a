"""The model that `planktosift.load` returns, which scores crops in the calling process."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from threadpoolctl import ThreadpoolController

from planktosift.detectors import Outputs
from planktosift.errors import UsageError
from planktosift.imaging.bit_depth import PER_IMAGE_DEPTH
from planktosift.imaging.decoding import Pixels, convert_array, convert_pil_image, decode_image
from planktosift.inference.inputs import PreparedInput, prepare_input, read_crop_content
from planktosift.io.image_store import ImageArray
from planktosift.io.inspection import check_readable
from planktosift.io.loader import map_crops, set_bit_depth
from planktosift.io.predictions import PREDICTION_COLUMNS, Prediction, ScoredCrop
from planktosift.io.readers import read_sources
from planktosift.io.records import Crop, ReadReport
from planktosift.model.bundle import Bundle
from planktosift.model.engines.cpu import InferenceFunction, infer_rows

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)

type Input = str | os.PathLike[str] | bytes | NDArray[Any] | Image.Image
type Scorer = Callable[[Iterable[Crop], ReadReport], Iterator[ScoredCrop]]
type PredictionValues = tuple[str, str, float, float, str]
"""The fields of a Prediction from `verdict` onwards."""


class Classifier:
    def __init__(self, bundle: Bundle, version: str | None = None, thread_count: int | None = None) -> None:
        """Wrap `bundle`, whose registry version is `version`. A `thread_count` selects the CPU and limits its cores."""
        self.bundle = bundle
        self.version = format_model_version(bundle, version)
        self._thread_count = thread_count
        self._threadpool_controller = ThreadpoolController()

    @cached_property
    def _engine(self) -> InferenceFunction:
        """Compiled lazily: that takes tenths of a second, and a process that only feeds workers does not need it."""
        return self.bundle.create_engine(self._thread_count)

    def classify(self, inputs: Input | Iterable[Input], strict: bool = True) -> pd.DataFrame:
        """Return a table with one prediction for each readable object in `inputs`.

        `inputs` is a source's path, an array, a PIL image, an image file's bytes, or an iterable of these. The id of an
        image in memory is its index in `inputs`. The table's `attrs["skipped"]` lists the unreadable objects. If
        `strict`, they are also logged, and PlanktosiftError is raised if no object is readable.
        """
        import pandas as pd

        items = _list_inputs(inputs)
        read_report = ReadReport()
        crops = _iter_crops(items, read_report, self.bundle.preprocessing.bits or PER_IMAGE_DEPTH)
        predictions = [scored.prediction for scored in self.score_crops(crops, read_report)]
        if strict and items:
            names = [os.fspath(item) if _is_path(item) else "image in memory" for item in items[:3]]
            check_readable(len(predictions), names, read_report)
            if summary := read_report.format_summary():
                logger.warning(summary)
        table = pd.DataFrame(predictions, columns=list(PREDICTION_COLUMNS))
        table.attrs["skipped"] = [diagnostic.to_dict() for diagnostic in read_report.skipped]
        return table

    def score_sources(
        self, sources: Sequence[str], read_report: ReadReport, samples: str | None = None, scorer: Scorer | None = None
    ) -> Iterator[ScoredCrop]:
        """Yield a result for each object in `sources`, and raise at the end if none was readable.

        `samples` is the location of a sample table. `scorer` defaults to `score_crops`.
        """
        crops = set_bit_depth(read_sources(sources, read_report, samples), self.bundle.preprocessing.decode_bits)
        scored_count = 0
        for scored in (scorer or self.score_crops)(crops, read_report):
            scored_count += 1
            yield scored
        check_readable(scored_count, sources, read_report)

    def score_crops(
        self, crops: Iterable[Crop], read_report: ReadReport, *, with_statistics: bool = False, with_sizes: bool = False
    ) -> Iterator[ScoredCrop]:
        """Yield results in the order of `crops`, in bounded memory. Unreadable crops go to `read_report`."""
        preprocessing = self.bundle.preprocessing
        crops = set_bit_depth(crops, preprocessing.decode_bits)
        self._engine  # noqa: B018 - compile before the threads start, or each could compile its own

        def prepare_crop(crop: Crop) -> PreparedInput:
            content = read_crop_content(crop)
            return prepare_input(content, preprocessing, with_statistics=with_statistics, with_sizes=with_sizes)

        with self._threadpool_controller.limit(limits=1, user_api="blas"):
            for crop, (values, *details) in map_crops(
                crops,
                read_report,
                transform=prepare_crop,
                process_batch=self._score_batch,
                task="Classifying",
                threads=self._thread_count,
            ):
                yield ScoredCrop(crop, Prediction(crop.id, crop.source, crop.sample, *values), *details)

    def compute_outputs(self, images: ImageArray, rows: NDArray[np.intp]) -> Outputs:
        """Return the network's outputs for `images[rows]`, which are already preprocessed."""
        return infer_rows(self._engine, images, rows)

    def predict_batch(self, input_images: Sequence[Pixels]) -> tuple[Iterator[PredictionValues], Outputs]:
        """Return the prediction for each of the preprocessed `input_images`, and the network's outputs."""
        outputs = self._engine(np.stack(input_images))
        verdicts, labels, confidences, scores = (column.tolist() for column in self.bundle.classify(outputs))
        return zip(verdicts, labels, confidences, scores, [self.version] * len(input_images), strict=True), outputs

    def _score_batch(self, batch: Sequence[PreparedInput]) -> Iterator[tuple[Any, ...]]:
        """Return each input's PredictionValues, then the fields of ScoredCrop from `probabilities` to `sizes`."""
        input_images, statistics, sizes = zip(*batch, strict=True)
        predictions, outputs = self.predict_batch(input_images)
        return zip(predictions, outputs.compute_probabilities(), outputs.features, statistics, sizes, strict=True)


def format_model_version(bundle: Bundle, registry_version: str | None) -> str:
    """Return the value of the `model_version` column."""
    return registry_version or f"bundle-{bundle.digest[:12]}"


def _is_path(item: object) -> bool:
    return isinstance(item, str | os.PathLike)


def _list_inputs(inputs: Input | Iterable[Input]) -> list[Any]:
    if isinstance(inputs, np.ndarray):
        if inputs.dtype.kind in "OU":
            return list(inputs.ravel().tolist())
        # A last axis of more than 4 channels is a width, so such an array is a stack of grayscale images.
        is_stack = inputs.ndim == 4 or (inputs.ndim == 3 and inputs.shape[2] > 4)
        return list(inputs) if is_stack else [inputs]
    if isinstance(inputs, Iterable) and not isinstance(inputs, str | bytes):
        return list(inputs)
    return [inputs]


@dataclass
class _InMemoryFile:
    """An image file's bytes as `Crop.original`, so that they get the same score as the file on disk."""

    content: bytes
    path: str = ""
    is_remote: bool = False
    bit_depth: int | None = None

    def read(self) -> bytes:
        return self.content

    def prefetch(self) -> None:
        pass


def _iter_crops(items: list[Any], read_report: ReadReport, bits: int) -> Iterator[Crop]:
    for index, item in enumerate(items):
        if _is_path(item):
            yield from read_sources([os.fspath(item)], read_report)
        elif isinstance(item, bytes):
            yield Crop(str(index), "", partial(decode_image, item, bits), original=_InMemoryFile(item))
        elif isinstance(item, np.ndarray):
            yield Crop(str(index), "", partial(convert_array, item, bits))
        elif isinstance(item, Image.Image):
            yield Crop(str(index), "", partial(convert_pil_image, item, bits))
        else:
            raise UsageError(
                f"Cannot classify inputs[{index}], of type {type(item).__name__}. Give paths, arrays, PIL images or "
                "the bytes of image files."
            )
