"""The metrics of a bundle on held-out images."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from planktosift.model.bundle import Bundle
from planktosift.reporting.evaluation.summary import ANOMALY_NAMES
from planktosift.statistics.metrics import compute_class_metrics, compute_detection_metrics

VERDICTS = ("unknown", "junk", "taxon")
# The header of the class table's CSV file.
CLASS_TABLE_COLUMNS = (
    *("class", "kind", "train", "evaluated"),
    *("precision", "recall", "f1"),
    *("as_unknown", "as_junk", "as_taxon"),
    *("found", "counted_rightly", "particles_counted"),
)


class Evaluation:
    """All rates are in percent.

    Attributes:
        known: The rows of the test images of taxa.
        anomalies: The rows of particles (including the test images of junk classes) and of novel taxa, by role. A role
            without rows is omitted.
    """

    def __init__(self, table: pd.DataFrame, bundle: Bundle) -> None:
        """`table` has each packed image's `id`, `truth` and `role` and, if it is held out, its classification."""
        self.table = table
        self.bundle = bundle
        is_junk = table.truth.isin(bundle.junk)
        self.known = table[(table.role == "test") & ~is_junk]
        anomalies = {
            "particle": table[(table.role == "particle") | ((table.role == "test") & is_junk)],
            "novel": table[table.role == "novel"],
        }
        self.anomalies = {role: rows for role, rows in anomalies.items() if len(rows)}

    def compute_ranking_scores(self, rows: pd.DataFrame) -> NDArray[np.float64]:
        """Return anomaly scores that rank images with a junk label highest, since no threshold makes those a taxon."""
        junk_offset = self.table.anomaly_score.max() - self.table.anomaly_score.min() + 1
        return np.asarray(rows.anomaly_score + junk_offset * rows.label.isin(self.bundle.junk))

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """The content of metrics.json."""
        known = self.known
        metrics: dict[str, Any] = {"test_images": len(known)}
        if len(known):
            metrics |= _round_values(
                {
                    "accuracy": 100 * (known.label == known.truth).mean(),
                    "macro_f1": np.mean([values["f1"] for values in self._class_metrics.values()]),
                    "known_kept": 100 * (known.verdict == "taxon").mean(),
                }
            )
        for role, rows in self.anomalies.items():
            detection_metrics = {}
            if len(known):
                known_scores = self.compute_ranking_scores(known)
                detection_metrics = compute_detection_metrics(known_scores, self.compute_ranking_scores(rows))
            metrics[role] = {"images": len(rows), **_round_values(detection_metrics | _compute_verdict_rates(rows))}
        return metrics

    @cached_property
    def _class_metrics(self) -> dict[str, dict[str, float]]:
        return compute_class_metrics(self.known.truth.tolist(), self.known.label.tolist()) if len(self.known) else {}

    @cached_property
    def class_table(self) -> pd.DataFrame:
        """CLASS_TABLE_COLUMNS for each class of the bundle, and then for each other class that was evaluated."""
        training_counts = self.table.truth[self.table.role == "train"].value_counts()
        kind_by_class = {name: "junk" if name in self.bundle.junk else "taxon" for name in self.bundle.classes}
        evaluated_rows = {
            (kind_by_class.get(name, role), name): rows
            for role, role_rows in {"taxon": self.known, **self.anomalies}.items()
            for name, rows in role_rows.groupby("truth")
        }
        records = []
        for kind, name in dict.fromkeys([*((kind, name) for name, kind in kind_by_class.items()), *evaluated_rows]):
            rows = evaluated_rows.get((kind, name), self.known[:0])
            record = {"class": name, "kind": kind, "train": int(training_counts.get(name, 0)), "evaluated": len(rows)}
            record |= self._class_metrics.get(name, {}) | _compute_verdict_rates(rows)
            if kind == "taxon":
                record |= self._compute_count_metrics(name)
            records.append(record)
        return pd.DataFrame(records, columns=list(CLASS_TABLE_COLUMNS)).round(2)

    @cached_property
    def _counted_rows(self) -> pd.DataFrame:
        """The evaluated images with the verdict taxon. The column `group` is known, particle or novel."""
        groups = {"known": self.known, **self.anomalies}
        return pd.concat(rows[rows.verdict == "taxon"].assign(group=group) for group, rows in groups.items())

    def _compute_count_metrics(self, name: str) -> dict[str, float]:
        """Return recall (`found`) and precision (`counted_rightly`) by verdict, with the anomalies included."""
        counted = self._counted_rows[self._counted_rows.label == name]
        metrics: dict[str, float] = {}
        if "particle" in self.anomalies:
            metrics["particles_counted"] = (counted.group == "particle").sum()
        if test_count := (self.known.truth == name).sum():
            is_correct = counted.truth == name
            metrics |= {"found": 100 * is_correct.sum() / test_count, "counted_rightly": 100 * is_correct.mean()}
        return metrics

    def find_worst_errors(self, max_count: int) -> dict[str, pd.DataFrame]:
        """Return the worst `max_count` rows of each kind of error, keyed by a heading."""
        known = self.known
        misclassified = known[(known.label != known.truth) & (known.verdict != "unknown")]
        misclassified = misclassified.sort_values("confidence", ascending=False)
        rejected = known[known.verdict == "unknown"].sort_values("anomaly_score", ascending=False)
        errors = {
            "Known taxa given the wrong name, most confident first": misclassified,
            "Known taxa rejected, strangest first": rejected,
        }
        for role, rows in self.anomalies.items():
            accepted = rows[rows.verdict == "taxon"].sort_values("anomaly_score")
            errors[f"{ANOMALY_NAMES[role]} taken for a known taxon, least strange first"] = accepted
        return {
            f"{heading} ({len(rows):,} in all)": rows.head(max_count) for heading, rows in errors.items() if len(rows)
        }


def _compute_verdict_rates(rows: pd.DataFrame) -> dict[str, float]:
    return {f"as_{verdict}": 100 * (rows.verdict == verdict).mean() for verdict in VERDICTS}


def _round_values(metrics: dict[str, Any]) -> dict[str, float]:
    return {name: round(float(value), 2) for name, value in metrics.items()}
