import numpy as np
import pytest

from planktosift.reproductions.learners import FrozenLearner
from planktosift.reproductions.replay import ReplayConfig, replay_rounds


@pytest.mark.parametrize(
    ("config", "expected_label_counts"),
    [
        (ReplayConfig("mixed", budget=50, buffer_size=20), [30, 50, 70, 80]),
        (ReplayConfig("uncertainty", budget=40, buffer_size=20, uncertainty_threshold=0), [30, 50, 70]),
        (ReplayConfig("random", budget=1000, buffer_size=200), [30, 230, 300]),
        (ReplayConfig("random", budget=100, buffer_size=20, target_accuracy=50), [30]),
    ],
    ids=["budget", "threshold_rule", "end_of_stream", "target_accuracy"],
)
def test_replay_stop_conditions(config, expected_label_counts):
    labels = np.arange(400) % 3
    features = (3 * np.eye(6)[labels] + np.random.default_rng(0).normal(size=(400, 6))).astype(np.float32)
    snapshots = replay_rounds(
        FrozenLearner(features, labels),
        initial_rows=np.arange(30),
        stream_rows=np.arange(30, 300),
        calibration_rows=np.arange(300, 400),
        config=config,
        seed=0,
    )
    assert [len(set(snapshot.labelled_rows)) for snapshot in snapshots] == expected_label_counts
