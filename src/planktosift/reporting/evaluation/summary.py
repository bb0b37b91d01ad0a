"""The headline metrics as a few lines of text."""

from typing import Any

ANOMALY_NAMES = {"particle": "Particles", "novel": "Unseen taxa"}
NO_TEST_IMAGES_MESSAGE = "No image could be held out for testing, so accuracy was not measured."
NO_ANOMALIES_MESSAGE = (
    "There are no particles or unseen taxa to test on, so rejection was not measured. "
    "Name such classes under split.particles or split.novel in params.yaml."
)


def format_summary(metrics: dict[str, Any]) -> str:
    """Format `metrics`, the content of metrics.json."""
    accuracy_line = NO_TEST_IMAGES_MESSAGE
    if "accuracy" in metrics:
        accuracy_line = (
            f"Known taxa: accuracy {metrics['accuracy']:.1f}%, macro F1 {metrics['macro_f1']:.1f}, "
            f"{metrics['known_kept']:.1f}% kept ({metrics['test_images']:,} test images)"
        )
    anomaly_lines = []
    for role, name in ANOMALY_NAMES.items():
        if values := metrics.get(role):
            auroc = f"AUROC {values['auroc']:.1f}, " if "auroc" in values else ""
            anomaly_lines.append(
                f"{name}: {auroc}{values['as_taxon']:.1f}% taken for a taxon ({values['images']:,} images)"
            )
    return "\n".join([accuracy_line, *(anomaly_lines or [NO_ANOMALIES_MESSAGE])])
