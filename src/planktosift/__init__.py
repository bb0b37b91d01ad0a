"""Open-set plankton classification: name the known taxa, reject the rest."""

import os
from typing import TYPE_CHECKING

from planktosift.errors import PlanktosiftError

if TYPE_CHECKING:
    from planktosift.inference.classifier import Classifier

__all__ = ["PlanktosiftError", "load"]

# These libraries send telemetry unless it is disabled before their import. Child processes inherit the variables.
os.environ.update(
    DO_NOT_TRACK="1",
    DVC_NO_ANALYTICS="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    NO_ALBUMENTATIONS_UPDATE="1",
    OPENVINO_TELEMETRY_OPTOUT="1",
    ORT_DISABLE_TELEMETRY="1",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
)


# The return annotation is quoted so that `inspect.signature` works without importing the classifier.
def load(ref: str | int | os.PathLike[str] = "champion", workspace: str | os.PathLike[str] = ".") -> "Classifier":  # noqa: UP037
    """Load a model for scoring.

    Args:
        ref: An alias or a version number in the registry, or the directory of a bundle.
        workspace: The workspace whose registry resolves an alias or a version number.
    """
    from planktosift.registry.lookup import load_classifier

    return load_classifier(ref, workspace)
