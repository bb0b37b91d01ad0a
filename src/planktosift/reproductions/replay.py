"""Active learning simulated on labelled images, whose labels are hidden until a rule selects them."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from planktosift.acquisition import RULES, THRESHOLD_RULES, AcquisitionState, Batch, Selection
from planktosift.acquisition.u3dal import compute_training_statistics
from planktosift.detectors import Outputs, fit_detector

type Rows = NDArray[np.intp]

BATCH_SIZE = 512


class Learner(Protocol):
    labels: NDArray[np.int64]
    """The oracle: the class of every image."""
    classes: NDArray[np.int64]
    """The classes of the last `fit`, in the order of the logits."""

    def fit(self, rows: Rows) -> None: ...

    def compute_outputs(self, rows: Rows) -> Outputs: ...


class ReplayConfig(NamedTuple):
    rule: str
    budget: int
    """The total number of labels to acquire."""
    buffer_size: int
    """The number of labels to acquire in each round."""
    uncertainty_threshold: float = 0.7
    diversity_threshold: float = 0.5
    target_accuracy: float | None = None
    """The accuracy on the calibration images, in percent, at which to stop."""
    detector: str = "pattern"

    def to_run_params(self) -> dict[str, object]:
        """Return the fields by their stored keys in MLflow."""
        return {
            "rule": self.rule,
            "budget": self.budget,
            "buffer": self.buffer_size,
            "uncertainty": self.uncertainty_threshold,
            "diversity": self.diversity_threshold,
            "good_enough": self.target_accuracy,
            "detector": self.detector,
        }


class Snapshot:
    """A learner after a round, with its fitted detector and acquisition state."""

    def __init__(self, learner: Learner, labelled_rows: Rows, calibration_rows: Rows, config: ReplayConfig) -> None:
        self.learner = learner
        self.labelled_rows = labelled_rows
        self.training_outputs = learner.compute_outputs(labelled_rows)
        class_indices = np.searchsorted(learner.classes, learner.labels[labelled_rows])
        calibration_outputs = learner.compute_outputs(calibration_rows)
        self.detector = fit_detector(config.detector, self.training_outputs, class_indices, calibration_outputs)
        is_correct = self.predict_labels(calibration_outputs) == learner.labels[calibration_rows]
        self.calibration_accuracy = 100 * is_correct.mean()
        feature_mean, feature_std, ranges = compute_training_statistics(
            self.training_outputs.compute_probabilities(), self.training_outputs.features
        )
        self.state = AcquisitionState(
            is_junk=np.zeros(len(learner.classes), bool),
            class_sizes=np.bincount(class_indices),
            calibration_scores=self.detector.score(calibration_outputs),
            feature_mean=feature_mean,
            feature_std=feature_std,
            ranges=ranges,
            uncertainty_threshold=config.uncertainty_threshold,
            diversity_threshold=config.diversity_threshold,
        )

    def predict_labels(self, outputs: Outputs) -> NDArray[np.int64]:
        return self.learner.classes[outputs.logits.argmax(1)]

    def build_batch(self, outputs: Outputs, rng: np.random.Generator) -> Batch:
        scores = self.detector.score(outputs)
        return Batch(outputs.compute_probabilities(), outputs.features, scores, rng.random(len(scores)))


def replay_rounds(
    learner: Learner, *, initial_rows: Rows, stream_rows: Rows, calibration_rows: Rows, config: ReplayConfig, seed: int
) -> Iterator[Snapshot]:
    """Yield a snapshot after the initial training and after each round.

    The replay ends with the budget or the stream, or at `config.target_accuracy`. Each stream image is presented once.
    U3DAL's threshold rules read until the buffer is full. The other rules rank images, and get an equal part of the
    stream in each round.
    """
    rng = np.random.default_rng(seed)
    is_threshold_rule = config.rule in THRESHOLD_RULES
    labelled_rows = initial_rows
    while True:
        learner.fit(labelled_rows)
        snapshot = Snapshot(learner, labelled_rows, calibration_rows, config)
        yield snapshot
        remaining_budget = config.budget - (len(labelled_rows) - len(initial_rows))
        has_reached_target = snapshot.calibration_accuracy >= (config.target_accuracy or np.inf)
        if has_reached_target or not (remaining_budget and len(stream_rows)):
            return
        round_budget = min(config.buffer_size, remaining_budget)
        window = stream_rows
        if not is_threshold_rule:
            window = stream_rows[: max(round_budget, len(stream_rows) * round_budget // remaining_budget)]
        selection = Selection(RULES[config.rule], snapshot.state, round_budget)
        for start in range(0, len(window), BATCH_SIZE):
            selection.add_batch(snapshot.build_batch(learner.compute_outputs(window[start : start + BATCH_SIZE]), rng))
            if is_threshold_rule and len(selection.candidates) == round_budget:
                window = window[: selection.candidates[-1] + 1]
                break
        if not (selected_indices := list(selection.get_selected())):
            return
        labelled_rows = np.concatenate([labelled_rows, stream_rows[selected_indices]])
        stream_rows = stream_rows[len(window) :]
