"""Fit the detector on the training images, set the threshold on the calibration images, and write the bundle."""

import logging
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from planktosift.acquisition.u3dal import compute_training_statistics
from planktosift.config.params import Params
from planktosift.detectors import MAX_IMAGES_PER_CLASS, Detector, Outputs, fit_detector, stream
from planktosift.detectors.calibration import calibrate_detector
from planktosift.imaging.digests import truncate_digests
from planktosift.imaging.image_statistics import IMAGE_STATISTICS
from planktosift.imaging.preprocessing import Preprocessing
from planktosift.io.image_store import open_memory_map
from planktosift.io.json_files import read_json
from planktosift.model.bundle import write_bundle
from planktosift.model.filenames import GRAPH_FILE, LIBRARY_FILE, WEIGHTS_FILE
from planktosift.model.library_outputs import select_library_rows, write_library_outputs
from planktosift.model.reference import Reference
from planktosift.statistics.drift import compute_reference_ranges
from planktosift.training_data.artifacts import open_outputs
from planktosift.workspace.layout import Workspace

logger = logging.getLogger(__name__)

# The number of training images that serve as known examples against the stream's unknown images.
MAX_STREAM_TERM_TRAIN_IMAGES = 6000


def run(workspace: Workspace, params: Params) -> None:
    table = pd.read_parquet(workspace.roles)
    outputs = open_outputs(workspace)
    training_record = read_json(workspace.training)
    classes = pd.Index(training_record["classes"])
    is_junk = classes.isin(read_json(workspace.junk))

    def encode_labels(rows: pd.DataFrame) -> NDArray[np.int64]:
        return classes.get_indexer(rows.label).astype(np.int64)

    train_table = table[table.role == "train"]
    train_labels = encode_labels(train_table)
    calibration_table = table[table.role == "calibration"]
    calibration_labels = encode_labels(calibration_table)
    is_taxon = ~is_junk[calibration_labels]
    train_subset = _cap_class_sizes(train_table)
    train_outputs = outputs.select_rows(train_subset.index.to_numpy())
    taxon_outputs = outputs.select_rows(_cap_class_sizes(calibration_table[is_taxon]).index.to_numpy())
    detector = fit_detector(params.detector.name, train_outputs, encode_labels(train_subset), taxon_outputs)
    if workspace.stream_targets.exists():
        detector = _add_stream_term(workspace, detector, train_outputs, taxon_outputs)

    calibration_rows = calibration_table.index.to_numpy()
    logits = outputs.logits[calibration_rows]
    scores = np.concatenate(list(map(detector.score, outputs.iter_chunks(calibration_rows))))
    detector, threshold, scores, kept_fraction = calibrate_detector(
        detector,
        scores,
        logits,
        calibration_labels,
        is_junk,
        keep=params.detector.keep,
        by_class=params.detector.by_class,
        junk_weight=params.detector.junk_weight,
    )

    reference = Reference(
        np.load(workspace.trained),
        np.unique(truncate_digests(calibration_table.digest)),
        np.bincount(train_labels),
        *compute_training_statistics(train_outputs.compute_probabilities(), train_outputs.features),
        compute_reference_ranges(train_table[list(IMAGE_STATISTICS)].to_numpy(), train_labels),
        calibration_labels,
        logits.argmax(1),
        scores,
    )
    precision = read_json(workspace.precision)
    files = [workspace.network / GRAPH_FILE, workspace.network / WEIGHTS_FILE]
    if precision == "int8":
        files.append(workspace.quantised)
    library_table = select_library_rows(table[: len(table) - len(open_memory_map(workspace.answer_images))])
    with TemporaryDirectory() as temporary_directory:
        if len(library_table):
            files.append(library_path := Path(temporary_directory, LIBRARY_FILE))
            write_library_outputs(
                library_path,
                outputs.select_rows(library_table.index.to_numpy()),
                encode_labels(library_table),
                library_table.role.eq("train").to_numpy(),
            )
        write_bundle(
            workspace.bundle,
            files,
            preprocessing=Preprocessing.from_dict(training_record["preprocessing"]),
            classes=list(classes),
            junk=list(classes[is_junk]),
            detector=detector,
            threshold=threshold,
            precision=precision,
            reference=reference,
            lineage=training_record["lineage"] | {"planktosift": version("planktosift"), "keep": params.detector.keep},
        )
    logger.info(
        f"Fitted the {detector.name} detector. "
        f"Its threshold keeps {kept_fraction:.1%} of {is_taxon.sum():,} calibration images."
    )


def _cap_class_sizes(table: pd.DataFrame) -> pd.DataFrame:
    return table.sort_values("digest").groupby("label").head(MAX_IMAGES_PER_CLASS).sort_index()


def _add_stream_term(
    workspace: Workspace, detector: Detector, train_outputs: Outputs, calibration_outputs: Outputs
) -> Detector:
    """Return `detector` with a term that separates known images from those of the stream that trained as unknown."""
    stream_features = np.load(workspace.stream_features)
    is_unknown = pd.read_parquet(workspace.stream_targets).is_unknown
    step = 1 + len(train_outputs.features) // MAX_STREAM_TERM_TRAIN_IMAGES
    known_features = np.vstack([train_outputs.features[::step], stream_features[~is_unknown]])
    arrays = stream.fit_stream_term(
        known_features, stream_features[is_unknown], calibration_outputs.features, detector.score(calibration_outputs)
    )
    return Detector(detector.name, detector.arrays | arrays)
