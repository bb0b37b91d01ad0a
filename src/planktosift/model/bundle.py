"""A model as one directory: network, preprocessing, classes, detector, threshold and lineage. It holds no pickle."""

import copy
import hashlib
import json
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save

from planktosift.detectors import Detector
from planktosift.detectors.outputs import Outputs, Scores
from planktosift.detectors.thresholds import assign_verdicts
from planktosift.errors import ModelError
from planktosift.imaging.preprocessing import Preprocessing
from planktosift.io.image_store import compute_file_digest
from planktosift.model.added_classes import AddedClasses
from planktosift.model.engines import ExportedNetwork
from planktosift.model.engines.cpu import InferenceFunction
from planktosift.model.filenames import (
    DETECTOR_FILE,
    GRAPH_FILE,
    LIBRARY_FILE,
    MANIFEST_FILE,
    QUANTIZED_GRAPH_FILE,
    REFERENCE_FILE,
)
from planktosift.model.reference import Reference

BUNDLE_FORMAT = 4


class Classification(NamedTuple):
    """Each field has one entry for each image."""

    verdict: NDArray[np.str_]
    label: NDArray[np.object_]
    confidence: NDArray[np.float64]
    anomaly_score: Scores


@dataclass(frozen=True)
class Bundle:
    directory: Path
    digest: str
    """The hash of the manifest without its lineage. Bundles with equal digests give equal predictions."""
    preprocessing: Preprocessing
    classes: list[str]
    junk: list[str]
    detector: Detector
    threshold: float
    precision: str
    """The number format for CPUs that support it: int8, bfloat16 or float32."""
    lineage: dict[str, Any]

    @cached_property
    def reference(self) -> Reference:
        return Reference.from_arrays(load_file(self.directory / REFERENCE_FILE))

    @property
    def network_digest(self) -> str:
        """The hash of the ONNX graph, equal for bundles that differ only in what was fitted after training."""
        return compute_file_digest(self.directory / GRAPH_FILE)

    @property
    def is_junk_by_class(self) -> dict[str, bool]:
        return {name: name in self.junk for name in self.classes}

    @cached_property
    def is_junk(self) -> NDArray[np.bool_]:
        """One entry for each of `classes`."""
        return np.array(list(self.is_junk_by_class.values()))

    @property
    def network_config(self) -> dict[str, Any]:
        """The `network` section of params.yaml at the time of training."""
        return self.lineage["params"]["network"]

    @property
    def network(self) -> ExportedNetwork:
        """The network, which has no outputs for added classes."""
        if self._added_classes:
            return self._base_bundle.network
        return ExportedNetwork(
            directory=self.directory,
            quantized_graph=self.directory / QUANTIZED_GRAPH_FILE,
            network_config=self.network_config,
            class_count=len(self.classes),
            preprocessing=self.preprocessing,
        )

    def create_engine(self, thread_count: int | None = None) -> InferenceFunction:
        """Compile the network. The result returns a logit for each of `classes`, including added classes."""
        engine = self.network.create_engine(self.precision, thread_count)
        return (lambda images: self.append_added_logits(engine(images))) if self._added_classes else engine

    def classify(self, outputs: Outputs) -> Classification:
        outputs = self.append_added_logits(outputs)
        predicted = outputs.logits.argmax(1)
        scores = self.score(outputs)
        return Classification(
            verdict=assign_verdicts(scores, self.is_junk[predicted], self.threshold),
            label=np.array(self.classes, object)[predicted],
            confidence=outputs.compute_probabilities().max(1),
            anomaly_score=scores,
        )

    def score(self, outputs: Outputs) -> Scores:
        """Return the anomaly score for each row of `outputs`."""
        if not self._added_classes:
            return self.detector.score(outputs)
        base_outputs = outputs._replace(logits=outputs.logits[:, : len(self._base_bundle.classes)])
        base_scores = self._base_bundle.score(base_outputs)
        return self._added_classes.compute_scores(self.append_added_logits(outputs), base_scores)

    def compute_taxon_scores(self, outputs: Outputs) -> Scores:
        """Return the anomaly scores, with infinity where the predicted class is junk."""
        predicted = self.append_added_logits(outputs).logits.argmax(1)
        return np.where(self.is_junk[predicted], np.inf, self.score(outputs))

    def append_added_logits(self, outputs: Outputs) -> Outputs:
        """Return `outputs` with a logit for each of `classes`. Outputs that have them already are unchanged."""
        if not self._added_classes or outputs.logits.shape[1] == len(self.classes):
            return outputs
        base_outputs = self._base_bundle.append_added_logits(outputs)
        taxon_scores = self._base_bundle.compute_taxon_scores(base_outputs)
        return base_outputs._replace(logits=self._added_classes.compute_logits(base_outputs, taxon_scores))

    @cached_property
    def _added_classes(self) -> AddedClasses | None:
        """The classes that the most recent adoption added."""
        return AddedClasses.from_arrays(self.detector.arrays, len(self.classes))

    @cached_property
    def _base_bundle(self) -> Bundle:
        """The bundle without `_added_classes`. It may have added classes from an earlier adoption."""
        if not self._added_classes:
            return self
        return copy.replace(self, classes=self.classes[: -len(self._added_classes.bias)])


def list_scoring_files(precision: str) -> list[str]:
    """Return the names of the files, other than the manifest, that scoring on a CPU needs."""
    return [GRAPH_FILE, DETECTOR_FILE, REFERENCE_FILE, *([QUANTIZED_GRAPH_FILE] if precision == "int8" else [])]


def write_bundle(
    directory: Path,
    network_files: list[Path],
    *,
    preprocessing: Preprocessing,
    classes: list[str],
    junk: list[str],
    detector: Detector,
    threshold: float,
    precision: str,
    reference: Reference,
    lineage: dict[str, Any],
) -> None:
    """Write a bundle to `directory`, with copies of `network_files`: the graphs, weights and library outputs."""
    directory.mkdir(parents=True, exist_ok=True)
    for path in network_files:
        shutil.copyfile(path, directory / path.name)
    for name, arrays in {DETECTOR_FILE: detector.arrays, REFERENCE_FILE: reference.to_arrays()}.items():
        (directory / name).write_bytes(save({key: np.ascontiguousarray(array) for key, array in arrays.items()}))
    filenames = [*(path.name for path in network_files), DETECTOR_FILE, REFERENCE_FILE]
    manifest = {
        "format": BUNDLE_FORMAT,
        "preprocessing": preprocessing.to_dict(),
        "classes": classes,
        "junk": sorted(junk),
        "detector": detector.name,
        "threshold": threshold,
        "precision": precision,
        "files": {name: compute_file_digest(directory / name) for name in filenames},
        "lineage": lineage,
    }
    (directory / MANIFEST_FILE).write_text(json.dumps(manifest, indent=1, ensure_ascii=False), encoding="utf-8")


def read_bundle(directory: Path) -> Bundle:
    """Read the bundle in `directory`. Raise ModelError if it is incomplete, damaged or in a later format."""
    manifest_path = directory / MANIFEST_FILE
    try:
        manifest = json.loads(manifest_path.read_bytes())
        if manifest["format"] > BUNDLE_FORMAT:
            raise ModelError(f"{directory}: this bundle is in format {manifest['format']}. Upgrade Planktosift.")
        _verify_checksums(directory, manifest)
        lineage = manifest.pop("lineage")
        return Bundle(
            directory=directory,
            digest=hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest(),
            # A manifest without a revision predates revision 2.
            preprocessing=Preprocessing.from_dict({"revision": 1} | manifest["preprocessing"]),
            classes=manifest["classes"],
            junk=manifest["junk"],
            detector=Detector(manifest["detector"], load_file(directory / DETECTOR_FILE)),
            threshold=manifest["threshold"],
            precision=manifest["precision"],
            lineage=lineage,
        )
    except FileNotFoundError as error:
        raise ModelError(
            f"{directory}: not a whole bundle, as it has no {Path(error.filename).name}. `dvc repro` writes one to "
            "models/bundle."
        ) from error
    except KeyError as error:
        raise ModelError(f"{manifest_path}: damaged (missing key {error}). Copy the bundle again.") from error
    except (ValueError, TypeError) as error:
        raise ModelError(f"{manifest_path}: damaged ({error}). Copy the bundle again.") from error


def _verify_checksums(directory: Path, manifest: dict[str, Any]) -> None:
    filenames = list_scoring_files(manifest["precision"])
    # A worker's copy of the bundle has no library outputs.
    if (directory / LIBRARY_FILE).exists():
        filenames.append(LIBRARY_FILE)
    for name in filenames:
        actual = compute_file_digest(directory / name)
        expected = manifest["files"][name]
        if actual != expected:
            raise ModelError(
                f"{directory / name}: not the file that this bundle was made with (expected checksum {expected}, got "
                f"{actual}). Copy the bundle again."
            )
