"""The experiments of Pu et al. 2021, with the workspace's own network and schedule."""

import logging
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.metrics import precision_recall_fscore_support

from planktosift.config.params import Params
from planktosift.detectors import MAX_IMAGES_PER_CLASS, fit_detector
from planktosift.detectors.thresholds import compute_threshold
from planktosift.errors import ConfigurationError
from planktosift.io.json_files import read_json
from planktosift.reproductions.cells import CellRunner, Predictor
from planktosift.reproductions.markdown import format_table
from planktosift.reproductions.pu_tables import TABLES, Table, TableRow
from planktosift.statistics.metrics import compute_detection_metrics
from planktosift.workspace.layout import Workspace

logger = logging.getLogger(__name__)

# The composition of the paper's case study.
CASE_PARTICLE_COUNT = 1015
CASE_PLANKTON_COUNT = 99
VGG_OVERRIDES = {
    "network.backbone": "vgg_11",
    "network.weights": "none",
    "network.dense": [],
    "network.partners": [],
    "network.flips": False,
    "train.loss": "ce",
    "train.optimizer": "adamw",
    "train.learning_rate": 0.001,
}


class Experiment:
    """As in the paper, the model learns only taxa, and particles are the anomalies. Junk classes count as particles."""

    def __init__(self, workspace: Workspace, params: Params) -> None:
        self._runner = CellRunner(workspace, params, "pu")
        self._params = params
        table = self._runner.packed.table
        is_junk = table.label.isin(read_json(workspace.junk))
        roles = table.role.where(~is_junk, table.role.replace({"train": "spare_particle", "test": "particle"}))
        roles[is_junk & (roles == "calibration")] = "unused"
        self._rows = {role: np.flatnonzero(roles == role) for role in (*roles.unique(), "auxiliary", "spare_particle")}
        if not {"test", "particle"} <= self._rows.keys():
            raise ConfigurationError("These tables need test images and particles. Name some under split.particles.")
        self._labels = pd.Index(sorted(set(table.label[roles == "train"]))).get_indexer(table.label).astype(np.int64)
        self._detector_rows = table[roles == "train"].groupby("label").head(MAX_IMAGES_PER_CLASS).index.to_numpy()
        rng = np.random.default_rng(0)
        particle_rows = rng.permutation(self._rows["particle"])[:CASE_PARTICLE_COUNT]
        plankton_rows = rng.permutation(self._rows["test"])[:CASE_PLANKTON_COUNT]
        self._case_rows = np.concatenate([particle_rows, plankton_rows])

    def get_metrics(self, row: TableRow, seed: int) -> dict[str, float]:
        """Return the metrics by `DETECTOR.MEASURE`, or none if the workspace lacks the images that `row` needs."""
        run_name = f"{row.name}, seed {seed}"
        training_rows = self._rows["train"]
        if row.is_binary_baseline:
            particle_rows = self._rows["spare_particle"]
            if not len(particle_rows):
                return {}
            return self._runner.get_metrics(
                run_name,
                VGG_OVERRIDES | {"seed": seed},
                rows=np.concatenate([training_rows, particle_rows]),
                labels=np.repeat([1, 0], [len(training_rows), len(particle_rows)]),
                evaluate=self._evaluate_binary_baseline,
            )
        if row.outliers == "real" and not len(self._rows["auxiliary"]):
            return {}
        return self._runner.get_metrics(
            run_name,
            {"seed": seed, "train.loss": row.loss, "outliers.kind": row.outliers, "outliers.chimeras": 0},
            rows=training_rows,
            labels=self._labels[training_rows],
            evaluate=self._evaluate_detectors,
        )

    def _evaluate_detectors(self, predict: Predictor) -> dict[str, float]:
        training_outputs = predict(self._detector_rows)
        case_outputs = predict(self._case_rows)
        calibration_outputs = predict(self._rows["calibration"])
        test_outputs = predict(self._rows["test"])
        particle_outputs = predict(self._rows["particle"])
        accuracy = 100 * float((test_outputs.logits.argmax(1) == self._labels[self._rows["test"]]).mean())
        metrics: dict[str, float] = {}
        for name in {"mahalanobis", "msp", self._params.detector.name}:
            score = fit_detector(name, training_outputs, self._labels[self._detector_rows], calibration_outputs).score
            threshold = compute_threshold(score(calibration_outputs), self._params.detector.keep)
            values = compute_detection_metrics(score(test_outputs), score(particle_outputs)) | {"accuracy": accuracy}
            values |= self._evaluate_case_study(score(case_outputs) <= threshold)
            metrics |= {f"{name}.{measure}": value for measure, value in values.items()}
        return metrics

    def _evaluate_binary_baseline(self, predict: Predictor) -> dict[str, float]:
        values = self._evaluate_case_study(predict(self._case_rows).logits.argmax(1) == 1)
        # The baseline has no detector. Its metrics use the default `TableRow.detector`, under which they are looked up.
        return {f"mahalanobis.{measure}": value for measure, value in values.items()}

    def _evaluate_case_study(self, is_kept: NDArray[np.bool_]) -> dict[str, float]:
        is_plankton = np.isin(self._case_rows, self._rows["test"])
        precision, recall, f1, _ = precision_recall_fscore_support(
            is_plankton, is_kept, average="binary", zero_division=0
        )
        accuracy = (is_plankton == is_kept).mean()
        fractions = {"case_accuracy": accuracy, "case_precision": precision, "case_recall": recall, "case_f1": f1}
        return {measure: 100 * float(fraction) for measure, fraction in fractions.items()}


def run_experiments(workspace: Workspace, params: Params, table_names: Sequence[str], seed_count: int) -> str:
    """Write the TABLES named in `table_names`, with `seed_count` trainings for each cell, and return their text."""
    experiment = Experiment(workspace, params)
    output_directory = workspace.reproductions / "pu"
    texts = []
    for name in table_names:
        texts.append(_build_table(experiment, TABLES[name], params, seed_count))
        output_directory.mkdir(parents=True, exist_ok=True)
        (output_directory / f"{name}.md").write_text(f"{texts[-1]}\n", encoding="utf-8")
    footer = (
        "In percent. The paper's figures, on DYB-PlanktonNet, are in brackets. A dash needs images that this workspace "
        "lacks: split.auxiliary for real outliers, or a junk class for VGG-11.\n"
        f"The tables are in {output_directory}."
    )
    return "\n\n".join([*texts, footer])


def _build_table(experiment: Experiment, table: Table, params: Params, seed_count: int) -> str:
    lines = []
    for row in table.rows:
        logger.info(f"{table.title}: {row.name}")
        runs = pd.DataFrame(experiment.get_metrics(row, params.seed + offset) for offset in range(seed_count))
        measured_cells = [_format_mean(runs, f"{row.detector}.{measure}") for measure in table.columns]
        cells = [
            f"{measured} ({published:.1f})" if published else measured
            for measured, published in zip_longest(measured_cells, row.published)
        ]
        lines.append([row.name, *cells, _format_mean(runs, f"{params.detector.name}.{table.summary_measure}")])
    header = ["", *table.columns.values(), f"{table.columns[table.summary_measure]} with {params.detector.name}"]
    return format_table(table.title, header, lines)


def _format_mean(runs: pd.DataFrame, column: str) -> str:
    """Format the mean over the seeds and, if there are several, the standard deviation."""
    if column not in runs:
        return "-"
    return f"{runs[column].mean():.1f}" + (f" ± {runs[column].std():.1f}" if len(runs) > 1 else "")
