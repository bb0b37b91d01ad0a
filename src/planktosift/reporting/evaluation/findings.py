"""The sentences that open the evaluation report."""

import pandas as pd

from planktosift.reporting.evaluation.metrics import Evaluation
from planktosift.reporting.evaluation.summary import NO_ANOMALIES_MESSAGE, NO_TEST_IMAGES_MESSAGE

# A taxon with at least MIN_TEST_IMAGES is weak if its recall or precision is below this percentage.
WEAK_PERCENT = 70
MIN_TEST_IMAGES = 10
MIN_CONFUSION_COUNT = 3
MAX_LISTED = 5
# A typical ratio in field samples, used to show the effect of a small false acceptance rate on a count.
DEBRIS_PER_ORGANISM = 9
ANOMALY_DESCRIPTIONS = {"particle": "debris and other particles", "novel": "taxa that it has never seen"}


def build_findings(evaluation: Evaluation) -> dict[str, list[str]]:
    """Return sentences by heading, omitting the headings that have none."""
    sections = {
        "How good is this model?": _describe_accuracy(evaluation.known),
        "What will it get wrong?": _describe_false_acceptances(evaluation),
        "Which taxa are weak?": _describe_weak_taxa(evaluation.class_table),
        "Which taxa does it confuse?": _describe_confusions(evaluation.known),
    }
    return {heading: sentences for heading, sentences in sections.items() if sentences}


def _describe_accuracy(known: pd.DataFrame) -> list[str]:
    if not len(known):
        return [NO_TEST_IMAGES_MESSAGE]
    is_counted = known.verdict == "taxon"
    correct_percent = round(100 * (is_counted & (known.label == known.truth)).mean())
    wrong_percent = round(100 * (is_counted & (known.label != known.truth)).mean())
    return [
        f"It was tested on {len(known):,} images of {known.truth.nunique()} known taxa. It never trained on these.",
        f"It counted {correct_percent}% of them as the right taxon and {wrong_percent}% as another taxon. "
        f"It set {max(100 - correct_percent - wrong_percent, 0)}% aside as unknown or junk.",
        "These images come from your library. New samples are usually harder, so check some of them in review.",
    ]


def _describe_false_acceptances(evaluation: Evaluation) -> list[str]:
    sentences = []
    for role, rows in evaluation.anomalies.items():
        accepted_labels = rows.label[rows.verdict == "taxon"]
        rate = len(accepted_labels) / len(rows)
        top_labels = " and ".join(accepted_labels.value_counts().index[:2])
        sentence = (
            f"Of {len(rows):,} images of {ANOMALY_DESCRIPTIONS[role]}, it took {100 * rate:.0f}% for a known taxon"
        )
        sentences.append(f"{sentence}, most often for {top_labels}." if top_labels else f"{sentence}.")
        if role == "particle" and len(accepted_labels):
            sentences.append(
                f"At that rate, a sample of 100 organisms and {100 * DEBRIS_PER_ORGANISM} particles would have "
                f"{100 * DEBRIS_PER_ORGANISM * rate:.0f} particles in its raw counts."
            )
    return sentences or [NO_ANOMALIES_MESSAGE]


def _describe_weak_taxa(class_table: pd.DataFrame) -> list[str]:
    taxa = class_table[(class_table.kind == "taxon") & (class_table.evaluated >= MIN_TEST_IMAGES)]
    if not len(taxa):
        return []
    min_percent = taxa[["found", "counted_rightly"]].min(axis="columns")
    weak_taxa = taxa.loc[min_percent[min_percent < WEAK_PERCENT].sort_values().index]
    if not len(weak_taxa):
        return [f"None with {MIN_TEST_IMAGES} or more test images is found or counted rightly under {WEAK_PERCENT}%."]
    sentences = [
        f"{row['class']}: it found {row['found']:.0f}% of {row['evaluated']:,} test images"
        + (f", and {row['counted_rightly']:.0f}% of what it counted was right." if row["found"] else ".")
        for row in weak_taxa.head(MAX_LISTED).to_dict("records")
    ]
    if len(weak_taxa) > MAX_LISTED:
        sentences.append(f"Also below {WEAK_PERCENT}% in one of these: {', '.join(weak_taxa['class'][MAX_LISTED:])}.")
    return sentences


def _describe_confusions(known: pd.DataFrame) -> list[str]:
    misclassified = known[(known.verdict == "taxon") & (known.label != known.truth)]
    pair_counts = misclassified.value_counts(["truth", "label"])
    class_sizes = known.truth.value_counts()
    return [
        f"It took {count:,} of {class_sizes[truth]:,} images of {truth} for {label}."
        for (truth, label), count in pair_counts[pair_counts >= MIN_CONFUSION_COUNT].head(MAX_LISTED).items()
    ]
