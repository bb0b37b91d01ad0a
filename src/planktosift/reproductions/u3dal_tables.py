"""The five tables of the U3DAL paper and its learning curves, from the rounds of a replay."""

from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from planktosift.reporting.plot_style import render_svg, use_plot_style
from planktosift.reproductions.markdown import format_table

THRESHOLDS = (0.5, 0.6, 0.7)
DETECTOR_TITLES = {"isolation_forest": "Isolation Forest", "lof": "LOF", "u3dal": "U3DAL", "detector": "Planktosift"}
ACCURACY_TITLES = {"accuracy": "Test", "class_accuracy": "Mean of classes", "degraded_accuracy": "Degraded"}


def write_tables(rounds: pd.DataFrame, anomaly_count: int, test_count: int, output_directory: Path) -> str:
    """Write tables.md, rounds.csv and curves.svg, and return the tables' text. `rounds` has a row for each round."""
    rows = rounds.to_dict("records")
    sections = [
        f"Detections are of {anomaly_count:,} anomalies. "
        f"In brackets are the false alarms among {test_count:,} known images.",
        format_table(
            "Table 1. Accuracy in percent, on test images and on copies of them degraded by RFNB",
            ["Rule", "Labels", *ACCURACY_TITLES.values()],
            ([row["rule"], f"{row['labels']:,}", *(f"{row[name]:.1f}" for name in ACCURACY_TITLES)] for row in rows),
        ),
    ]
    last_rounds = {row["rule"]: row for row in rows}
    for table_number, rule in enumerate(("random", "uncertainty", "diversity"), 2):
        sections.append(
            format_table(
                f"Table {table_number}. U3DAL's detections after the last round of {rule} acquisition",
                ["", *(f"D = {d}" for d in THRESHOLDS)],
                (
                    [f"U = {u}", *(_format_detections(last_rounds[rule], f"u{u}_d{d}") for d in THRESHOLDS)]
                    for u in THRESHOLDS
                ),
            )
        )
    sections.append(
        format_table(
            "Table 5. Detections by each method",
            ["Rule", "Labels", *DETECTOR_TITLES.values()],
            (
                [row["rule"], f"{row['labels']:,}", *(_format_detections(row, method) for method in DETECTOR_TITLES)]
                for row in rows
            ),
        )
    )
    text = "\n\n".join(sections) + "\n"
    output_directory.mkdir(parents=True, exist_ok=True)
    (output_directory / "tables.md").write_text(text, encoding="utf-8")
    rounds.round(2).to_csv(output_directory / "rounds.csv", index=False)
    with use_plot_style():
        (output_directory / "curves.svg").write_bytes(render_svg(_plot_learning_curves(rounds)))
    return f"{text}\nThese, the learning curves and every round's figures are in {output_directory}."


def _format_detections(row: dict[Any, Any], method: str) -> str:
    return f"{row[f'{method}.found']:,} ({row[f'{method}.false_alarms']:,})"


def _plot_learning_curves(rounds: pd.DataFrame) -> Figure:
    figure = Figure((9, 3.6), layout="constrained")
    titles = {"accuracy": "Accuracy (%)", "class_accuracy": "Mean accuracy of classes (%)"}
    for axes, (column, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        for rule, rule_rounds in rounds.groupby("rule", sort=False):
            axes.plot(rule_rounds["labels"], rule_rounds[column], "o-", label=rule)
        axes.set(xlabel="Labels", ylabel=title)
    axes.legend()
    return figure
