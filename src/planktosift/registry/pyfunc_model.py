"""The model as MLflow loads and serves it.

A copy of this file is stored in every registered model, and runs against whichever release of Planktosift the loading
program has imported. It may therefore use only the public API.
"""

import base64
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.models import ModelSignature, set_model
from mlflow.pyfunc.model import PythonModel, PythonModelContext
from mlflow.types import ColSpec, Schema
from PIL.Image import Image

import planktosift

SIGNATURE = ModelSignature(
    outputs=Schema(
        [
            *(ColSpec("string", name) for name in ("id", "verdict", "label")),
            *(ColSpec("double", name) for name in ("confidence", "anomaly_score")),
            *(ColSpec("string", name) for name in ("model_version", "error")),
        ]
    )
)


class ServedClassifier(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        self.classifier = planktosift.load(Path(context.artifacts["bundle"]))

    # MLflow converts most type hints of `model_input` to a schema, and would then refuse a request for one bad image.
    def predict(self, context: PythonModelContext, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """Return one row for each image. An image that cannot be read has only `id` and `error`.

        `model_input` is a list, or a table with an `image` column, of image files as bytes or base64, or of arrays.
        """
        if isinstance(model_input, pd.DataFrame | dict):
            if "image" not in model_input:
                raise planktosift.PlanktosiftError("The input needs a column 'image', of base64-encoded image files.")
            model_input = model_input["image"]
        is_single_image = isinstance(model_input, str | bytes)
        images = [_convert_input(image) for image in ([model_input] if is_single_image else model_input)]
        predictions = self.classifier.classify(images, strict=False)
        errors = {entry["path"]: entry["reason"] for entry in predictions.attrs["skipped"]}
        table = pd.DataFrame({"id": list(map(str, range(len(images))))}, dtype=str).merge(predictions, "left", "id")
        table = table.drop(columns=["source", "sample"]).assign(error=table.id.map(errors)).astype(object)
        return table.where(table.notna(), None)


def _convert_input(image: Any) -> Any:
    """Decode a string as base64, never as a path: a request must not be able to read the server's files."""
    if isinstance(image, str):
        try:
            return base64.b64decode(image.rpartition("base64,")[2])
        except ValueError:
            return image.encode(errors="replace")
    return image if isinstance(image, bytes | np.ndarray | Image) else b""


set_model(ServedClassifier())
