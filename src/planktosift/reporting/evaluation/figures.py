"""The plots of the evaluation report."""

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import confusion_matrix, precision_recall_curve, roc_curve

from planktosift.reporting.evaluation.metrics import VERDICTS, Evaluation
from planktosift.reporting.evaluation.summary import ANOMALY_NAMES
from planktosift.reporting.plot_style import COLOURS, render_svg, use_plot_style
from planktosift.statistics.metrics import concatenate_scores

# A confusion matrix with more non-zero cells than this shows no counts.
MAX_ANNOTATED_CELLS = 2000
MAX_LABEL_LENGTH = 30
LOSS_TITLES = {"cross_entropy": "Cross-entropy", "outlier": "Outliers", "anchor": "Anchor"}


def draw_figures(evaluation: Evaluation, history: list[dict[str, float]]) -> dict[str, bytes]:
    """Return the SVG of each figure for which there is data, by name. `history` has the metrics of each epoch."""
    with use_plot_style():
        # An adopted model has no epochs, and may have no test images.
        figures = {"training": _plot_training_curves(history)} if history else {}
        if len(evaluation.known) or (evaluation.table.role == "calibration").any():
            figures["scores"] = _plot_scores(evaluation)
        if len(evaluation.known):
            figures["confusion"] = _plot_confusion_matrix(evaluation)
            if evaluation.anomalies:
                figures["curves"] = _plot_detection_curves(evaluation)
        return {name: render_svg(figure) for name, figure in figures.items()}


def _plot_scores(evaluation: Evaluation) -> Figure:
    table = evaluation.table
    threshold = evaluation.bundle.threshold
    has_test_images = len(evaluation.known) > 0
    known = evaluation.known if has_test_images else table[table.role == "calibration"]
    groups = {"known": known, **evaluation.anomalies}
    titles = {"known": "Known taxa" if has_test_images else "Calibration images", **ANOMALY_NAMES}
    # A few extreme scores would compress the rest into one bin, so the tails are clipped into the outer bins.
    low, high = np.quantile(np.concatenate([rows.anomaly_score for rows in groups.values()]), [0.002, 0.995])
    edges = np.histogram_bin_edges([low, high, threshold], 60)
    figure = Figure((10, 3.6), layout="constrained")
    score_axes, verdict_axes = figure.subplots(1, 2, width_ratios=(3, 2))
    for index, (role, rows) in enumerate(groups.items()):
        rates = [100 * (rows.verdict == verdict).mean() for verdict in VERDICTS]
        bars = verdict_axes.barh(np.arange(len(VERDICTS)) + 0.27 * index, rates, 0.25, color=COLOURS[role], alpha=0.7)
        verdict_axes.bar_label(bars, fmt="%.0f%%", padding=2)
        # Junk is rejected by its label at any score, so in this histogram it would look like a false acceptance.
        scores = rows.anomaly_score[rows.verdict != "junk"]
        counts = np.histogram(scores.clip(edges[0], edges[-1]), edges)[0]
        label = f"{titles[role]} ({len(rows):,})"
        score_axes.stairs(100 * counts / len(rows), edges, fill=True, alpha=0.5, color=COLOURS[role], label=label)
    score_axes.axvline(threshold, color="black", linestyle="--", label=f"Threshold {threshold:.4g}")
    score_axes.set(title="Images that were not called junk", ylabel="% of the group")
    score_axes.set(xlabel="Anomaly score: a taxon left of the threshold, unknown right of it")
    score_axes.legend()
    verdict_axes.set_yticks(np.arange(len(VERDICTS)) + 0.135 * (len(groups) - 1), VERDICTS)
    verdict_axes.set(title="Verdicts of all images", xlabel="% of the group", xlim=(0, 112))
    verdict_axes.invert_yaxis()
    return figure


def _plot_detection_curves(evaluation: Evaluation) -> Figure:
    figure = Figure((10, 4.2), layout="constrained")
    roc_axes, precision_axes = figure.subplots(1, 2)
    known_scores = evaluation.compute_ranking_scores(evaluation.known)
    for role, rows in evaluation.anomalies.items():
        is_anomaly, scores = concatenate_scores(known_scores, evaluation.compute_ranking_scores(rows))
        metrics = evaluation.metrics[role]
        title = ANOMALY_NAMES[role]
        colour = COLOURS[role]
        false_positive_rate, true_positive_rate, _ = roc_curve(is_anomaly, scores)
        roc_label = f"{title}: AUROC {metrics['auroc']:.1f}"
        roc_axes.plot(100 * false_positive_rate, 100 * true_positive_rate, color=colour, label=roc_label)
        roc_axes.plot(100 - evaluation.metrics["known_kept"], 100 - metrics["as_taxon"], "o", color=colour)
        precision, recall, _ = precision_recall_curve(is_anomaly, scores)
        precision_axes.plot(100 * recall, 100 * precision, color=colour, label=f"{title}: AUPR {metrics['aupr']:.1f}")
    roc_axes.set(title="ROC (dots: the threshold)", xlabel="% of known taxa rejected", ylabel="% of anomalies caught")
    roc_axes.legend(loc="lower right")
    precision_axes.set(
        title="Precision and recall", xlabel="% of anomalies caught", ylabel="Precision, %", ylim=(0, 103)
    )
    precision_axes.legend(loc="lower left")
    return figure


def _plot_confusion_matrix(evaluation: Evaluation) -> Figure:
    known = evaluation.known
    classes = sorted({*known.truth, *known.label})
    counts = (
        confusion_matrix(known.truth, known.label, labels=classes) if len(classes) > 1 else np.array([[len(known)]])
    )
    row_fractions = counts / counts.sum(1, keepdims=True).clip(min=1)
    size_inches = 4.5 + 0.2 * len(classes)
    figure = Figure((size_inches, size_inches), layout="constrained")
    axes = figure.subplots()
    axes.imshow(np.sqrt(row_fractions), cmap="Blues", vmin=0, vmax=1, interpolation="none")
    labels = [name if len(name) <= MAX_LABEL_LENGTH else name[: MAX_LABEL_LENGTH - 1] + "…" for name in classes]
    axes.set_xticks(range(len(labels)), labels, rotation=90, fontsize=8)
    axes.set_yticks(range(len(labels)), labels, fontsize=8)
    axes.set(xlabel="Label given", ylabel="True class")
    if np.count_nonzero(counts) <= MAX_ANNOTATED_CELLS:
        for row, column in np.argwhere(counts):
            colour = "white" if row_fractions[row, column] > 0.35 else "black"
            text = str(counts[row, column])
            axes.text(column, row, text, ha="center", va="center", fontsize=7, color=colour, in_layout=False)
    return figure


def _plot_training_curves(history: list[dict[str, float]]) -> Figure:
    figure = Figure((10, 3.2), layout="constrained")
    loss_axes, accuracy_axes = figure.subplots(1, 2)
    epochs = [metrics["epoch"] for metrics in history]
    for key, title in LOSS_TITLES.items():
        loss_axes.plot(epochs, [metrics[key] for metrics in history], ".-", label=title)
    loss_axes.set(xlabel="Epoch", ylabel="Loss")
    loss_axes.legend()
    accuracy_axes.plot(epochs, [metrics["calibration_accuracy"] for metrics in history], ".-")
    accuracy_axes.set(xlabel="Epoch", ylabel="Calibration accuracy, %")
    return figure
