"""The gate: a challenger against the champion and the anchor, on held-out images and answers that neither has seen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from planktosift.config.params import Params
from planktosift.model.bundle import Bundle
from planktosift.registry.gate_dataset import ANSWER_ROLE, OUTLIER_ROLE, GateDataset
from planktosift.registry.stream_check import compute_stream_agreement
from planktosift.statistics.comparison import Comparison, compare_paired
from planktosift.training_data.artifacts import compute_data_hashes
from planktosift.workspace.layout import Workspace


class Tolerance(NamedTuple):
    """Bounds on a loss, in percentage points."""

    margin: float
    """A loss up to this is tolerated even if it is significant."""
    limit: float
    """A loss above this is refused even if it is not significant."""


# The values of `Comparison.measure`, apart from each class's recall.
ACCURACY = "accuracy"
STREAM_ACCURACY = "accuracy by the champion's clearest verdicts on the stream"
KEPT_FRACTION = "share kept"
PARTICLE_REJECTION = "particles rejected"
NOVEL_REJECTION = "unseen taxa rejected"
OUTLIER_REJECTION = "generated outliers rejected"
ANSWER_ACCURACY = "answers counted right"

TOLERANCES = {
    ACCURACY: Tolerance(1, 3),
    STREAM_ACCURACY: Tolerance(1, 3),
    KEPT_FRACTION: Tolerance(2, 10),
    PARTICLE_REJECTION: Tolerance(3, 20),
    NOVEL_REJECTION: Tolerance(3, 20),
    OUTLIER_REJECTION: Tolerance(10, 20),
    ANSWER_ACCURACY: Tolerance(1, 5),
}
RECALL_TOLERANCE = Tolerance(10, 50)
# A smaller class has no limit on its recall: two errors among three images must not decide.
MIN_IMAGES_FOR_RECALL_LIMIT = 5
# Without real anomalies these are no gain: any model keeps more by rejecting less, and rejecting generated outliers
# says little about real ones.
NO_GAIN_WITHOUT_ANOMALIES = (KEPT_FRACTION, OUTLIER_REJECTION)


@dataclass(frozen=True)
class GateResult:
    passed: bool
    reason: str
    """For the user only."""
    comparisons: Sequence[Comparison] = ()
    """Against the champion. A class's recall is included only if it changed significantly."""
    anchor_comparisons: Sequence[Comparison] = ()
    """Empty if the anchor is the champion."""

    @property
    def beats_anchor(self) -> bool:
        """Whether the challenger is significantly more accurate than the anchor, which may be the champion itself."""
        comparisons = self.anchor_comparisons or self.comparisons
        return any(item.measure in (ACCURACY, STREAM_ACCURACY) and item.outcome == "better" for item in comparisons)

    def format_table(self) -> str:
        return "\n".join(
            f"  {title}: {item.champion:.1f}% to {item.challenger:.1f}% of {item.images:,}, {item.outcome}"
            for title, item in _add_titles(self.comparisons, self.anchor_comparisons)
        )


def apply_gate(
    workspace: Workspace, params: Params, champion: Bundle, challenger: Bundle, anchor: Bundle | None = None
) -> GateResult:
    """Pass `challenger` if it is worse in no measure, and is better in one or has learned from new labels.

    `anchor` is an earlier champion. Without it, losses that are each too small to refuse would accumulate.
    """
    dataset = GateDataset(workspace, params)
    all_comparisons = _compare_bundles(workspace, dataset, champion, challenger)
    remedy = "" if params.data.source else ". Answer more images of the champion's taxa, then learn again"
    if not all_comparisons:
        return GateResult(False, f"there is no test image of a taxon that both know and neither has seen{remedy}")
    comparisons = [
        item for item in all_comparisons if item.measure in TOLERANCES or item.outcome in ("worse", "better")
    ]
    anchor_comparisons = []
    if anchor and anchor.digest != champion.digest:
        against_anchor = _compare_bundles(workspace, dataset, anchor, challenger)
        anchor_comparisons = _discount_inherited_losses(against_anchor, all_comparisons)

    def build_result(passed: bool, reason: str) -> GateResult:
        return GateResult(passed, reason, comparisons, anchor_comparisons)

    def list_titles(outcome: str) -> list[str]:
        return [title for title, item in _add_titles(comparisons, anchor_comparisons) if item.outcome == outcome]

    champion_taxa = _select_taxa(dataset.get_class_kinds(champion))
    lost_taxa = champion_taxa - dataset.get_class_kinds(challenger).keys() - dataset.find_withdrawn_classes()
    if lost_taxa:
        return build_result(False, f"it no longer knows {', '.join(sorted(lost_taxa))}")
    if losses := list_titles("worse"):
        is_worse_on_stream = any(item.measure == STREAM_ACCURACY and item.outcome == "worse" for item in comparisons)
        return build_result(False, f"it is worse in {', '.join(losses)}{remedy if is_worse_on_stream else ''}")
    if not (gains := _describe_gains(dataset, champion, challenger, comparisons)):
        return build_result(False, "it is no better, beyond what chance could give")
    unclear_titles = list_titles("unclear")
    caveat = f" (too few images to tell in {', '.join(unclear_titles)})" if unclear_titles else ""
    return build_result(True, f"it is worse in nothing{caveat}, and {' and '.join(gains)}")


def compare_models(
    table: pd.DataFrame,
    baseline: pd.DataFrame,
    challenger: pd.DataFrame,
    baseline_classes: Mapping[str, bool],
    challenger_classes: Mapping[str, bool],
) -> list[Comparison]:
    """Compare two models' predictions in every measure for which `table` has rows.

    A class that only one model knows is not compared on the source's images, but errors towards it count.

    Args:
        table: The images, with the columns `label`, `role` and `junk`.
        baseline: The predictions of the champion or the anchor for those rows, with the columns `label` and `kept`.
        challenger: The challenger's predictions.
        baseline_classes: Whether each class of the baseline is junk.
        challenger_classes: Whether each class of the challenger is junk.
    """
    baseline_taxa = _select_taxa(baseline_classes)
    challenger_taxa = _select_taxa(challenger_classes)
    is_known_to_both = table.label.isin(baseline_taxa & challenger_taxa)
    is_known_to_either = table.label.isin(baseline_taxa | challenger_taxa)
    is_test = (table.role == "test") & is_known_to_both
    is_answer = table.role == ANSWER_ROLE
    is_outlier = table.role == OUTLIER_ROLE
    is_anomaly = ~(is_known_to_either | is_answer | is_outlier)
    # These have one row for the baseline and one for the challenger.
    is_correct = np.stack([predictions.label == table.label for predictions in (baseline, challenger)])
    is_kept = np.stack([predictions.kept for predictions in (baseline, challenger)])
    successes_and_masks = {
        ACCURACY: (is_correct, is_test),
        KEPT_FRACTION: (is_kept, is_test),
        PARTICLE_REJECTION: (~is_kept, is_anomaly & table.junk),
        NOVEL_REJECTION: (~is_kept, is_anomaly & ~table.junk & (table.role == "novel")),
        # A model that lacks a taxon rejects its real images as readily as the outliers generated from them.
        OUTLIER_REJECTION: (~is_kept, is_outlier & (is_known_to_both == is_known_to_either)),
        ANSWER_ACCURACY: (np.where(is_known_to_either & ~table.junk, is_correct & is_kept, ~is_kept), is_answer),
    }
    comparisons = [
        compare_paired(measure, successes[0, mask], successes[1, mask], *TOLERANCES[measure])
        for measure, (successes, mask) in successes_and_masks.items()
        if mask.any()
    ]
    labels = table.label.where(is_test | (is_answer & is_known_to_both))
    names = sorted(set(labels.dropna()))
    for name in names:
        is_member = (labels == name).to_numpy()
        limit = RECALL_TOLERANCE.limit if is_member.sum() >= MIN_IMAGES_FOR_RECALL_LIMIT else 100
        baseline_hits, challenger_hits = is_correct[:, is_member]
        comparisons.append(
            compare_paired(
                f"recall of {name}",
                baseline_hits,
                challenger_hits,
                margin=RECALL_TOLERANCE.margin,
                limit=limit,
                test_count=len(names),
            )
        )
    return comparisons


def _compare_bundles(
    workspace: Workspace, dataset: GateDataset, baseline: Bundle, challenger: Bundle
) -> list[Comparison]:
    """Return comparisons that include ACCURACY or STREAM_ACCURACY, or none if neither can be measured."""
    table = dataset.select_unseen_rows(baseline, challenger)
    comparisons = compare_models(
        table,
        dataset.get_predictions(baseline).loc[table.index],
        dataset.get_predictions(challenger).loc[table.index],
        dataset.get_class_kinds(baseline),
        dataset.get_class_kinds(challenger),
    )
    if any(item.measure == ACCURACY for item in comparisons):
        return comparisons
    # A workspace with an adopted model may have answers only for the classes that the model lacks.
    agreement = compute_stream_agreement(workspace, baseline, challenger)
    if not len(agreement):
        return []
    on_stream = compare_paired(STREAM_ACCURACY, np.ones_like(agreement), agreement, *TOLERANCES[STREAM_ACCURACY])
    return [on_stream, *comparisons]


def _discount_inherited_losses(
    against_anchor: Sequence[Comparison], against_champion: Sequence[Comparison]
) -> list[Comparison]:
    """Return the anchor comparisons to report. A loss counts only where the challenger is also below the champion."""
    declining_measures = {item.measure for item in against_champion if item.challenger < item.champion}
    comparisons = []
    for item in against_anchor:
        if item.outcome == "worse" and item.measure not in declining_measures:
            item = item._replace(outcome="no lower than the champion")
        if item.measure in TOLERANCES or item.outcome == "worse":
            comparisons.append(item)
    return comparisons


def _describe_gains(
    dataset: GateDataset, champion: Bundle, challenger: Bundle, comparisons: Sequence[Comparison]
) -> list[str]:
    gains = []
    lacks_anomalies = any(item.measure == OUTLIER_REJECTION for item in comparisons)
    ignored_measures = NO_GAIN_WITHOUT_ANOMALIES if lacks_anomalies else ()
    improved = [item.measure for item in comparisons if item.outcome == "better"]
    if improved := [measure for measure in improved if measure not in ignored_measures]:
        gains.append(f"is better in {', '.join(improved)}")
    if new_classes := dataset.get_class_kinds(challenger).keys() - dataset.get_class_kinds(champion).keys():
        gains.append(f"also knows {', '.join(sorted(new_classes))}")

    data_hashes = compute_data_hashes(dataset.packed.table)

    def has_current_labels(bundle: Bundle) -> bool:
        return any(bundle.lineage.get(key) == value for key, value in data_hashes.items())

    new_digests = np.setdiff1d(challenger.reference.trained_digests, champion.reference.trained_digests)
    if len(new_digests):
        gains.append(f"has learned from {len(new_digests):,} more images")
    elif has_current_labels(challenger) and not has_current_labels(champion):
        gains.append("has learned from corrected labels")
    return gains


def _select_taxa(is_junk_by_class: Mapping[str, bool]) -> set[str]:
    return {name for name, is_junk in is_junk_by_class.items() if not is_junk}


def _add_titles(
    comparisons: Sequence[Comparison], anchor_comparisons: Sequence[Comparison]
) -> list[tuple[str, Comparison]]:
    return [
        *((item.measure, item) for item in comparisons),
        *((f"{item.measure} against the anchor", item) for item in anchor_comparisons),
    ]
