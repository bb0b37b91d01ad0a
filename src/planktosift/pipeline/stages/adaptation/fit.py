"""Extend the adopted detector and reference with the new classes, keep the threshold, and write the bundle."""

import json
import shutil

import numpy as np
import pandas as pd
from safetensors.numpy import load_file

from planktosift.config.params import Params
from planktosift.detectors import MAX_IMAGES_PER_CLASS, Detector
from planktosift.imaging.digests import truncate_digests
from planktosift.imaging.image_statistics import IMAGE_STATISTICS
from planktosift.io.json_files import read_json
from planktosift.model.added_classes import AddedClasses, calibrate_added_class
from planktosift.model.bundle import Bundle, write_bundle
from planktosift.model.filenames import DETECTOR_FILE, MANIFEST_FILE, REFERENCE_FILE
from planktosift.pipeline.adopted_bundle import list_bundle_files, read_adopted_bundle
from planktosift.statistics.drift import compute_reference_ranges
from planktosift.training_data.artifacts import open_outputs
from planktosift.workspace.layout import Workspace


def run(workspace: Workspace, params: Params) -> None:
    bundle = read_adopted_bundle(workspace, params)
    training_record = read_json(workspace.training)
    classes = training_record["classes"]
    if not (new_classes := classes[len(bundle.classes) :]):
        # `write_bundle` would use the current format, which could change the digest and so register another model.
        shutil.copytree(bundle.directory, workspace.bundle, dirs_exist_ok=True)
        manifest = read_json(bundle.directory / MANIFEST_FILE) | {"lineage": training_record["lineage"]}
        manifest_text = json.dumps(manifest, indent=1, ensure_ascii=False)
        (workspace.bundle / MANIFEST_FILE).write_text(manifest_text, encoding="utf-8")
        return

    table = pd.read_parquet(workspace.roles)
    table = table[table.label.isin(new_classes)]
    train_table = table[table.role == "train"]
    calibration_table = table[table.role == "calibration"]
    added_classes = _calibrate_new_classes(
        workspace, bundle, new_classes, pd.concat([calibration_table, train_table]), params.detector.keep
    )

    labels = pd.Index(new_classes).get_indexer(train_table.label).astype(np.int64)
    statistic_ranges = compute_reference_ranges(train_table[list(IMAGE_STATISTICS)].to_numpy(), labels)
    reference = bundle.reference
    extended_reference = reference._replace(
        trained_digests=np.load(workspace.trained),
        calibration_digests=np.union1d(reference.calibration_digests, truncate_digests(calibration_table.digest)),
        class_sizes=np.concatenate([reference.class_sizes, np.bincount(labels)]),
        statistic_ranges=np.concatenate([reference.statistic_ranges, statistic_ranges]),
    )
    write_bundle(
        workspace.bundle,
        [file for file in list_bundle_files(bundle) if file.name not in (DETECTOR_FILE, REFERENCE_FILE)],
        preprocessing=bundle.preprocessing,
        classes=classes,
        junk=bundle.junk + [name for name in read_json(workspace.junk) if name in new_classes],
        detector=Detector(bundle.detector.name, bundle.detector.arrays | added_classes.to_arrays(len(classes))),
        threshold=bundle.threshold,
        precision=bundle.precision,
        reference=extended_reference,
        lineage=training_record["lineage"],
    )


def _calibrate_new_classes(
    workspace: Workspace, bundle: Bundle, new_classes: list[str], table: pd.DataFrame, keep: float
) -> AddedClasses:
    """Calibrate each of `new_classes` on its leading rows in `table`, so that the threshold keeps a fraction `keep`."""
    outputs = open_outputs(workspace)
    reference = bundle.reference
    median_score = float(np.median(reference.calibration_score[~bundle.is_junk[reference.calibration_truth]]))
    calibrations = []
    for name in new_classes:
        class_outputs = outputs.select_rows(table.index[table.label == name].to_numpy()[:MAX_IMAGES_PER_CLASS])
        calibrations.append(
            calibrate_added_class(
                class_outputs.features,
                bundle.compute_taxon_scores(class_outputs),
                reference.feature_mean,
                keep=keep,
                median_score=median_score,
                threshold=bundle.threshold,
            )
        )
    head = load_file(workspace.added_outputs)
    return AddedClasses._make([head["weight"], head["bias"], *map(np.array, zip(*calibrations, strict=True))])
