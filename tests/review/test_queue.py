"""The queue's database."""

import pytest
from queues import create_bare_workspace, enqueue_images, log_answers

from planktosift.errors import StorageError
from planktosift.io.predictions import Prediction
from planktosift.review.queue import open_queue, open_queue_read_only


@pytest.fixture
def workspace(tmp_path):
    return create_bare_workspace(tmp_path)


def test_stored_columns_and_keys(workspace):
    (digest,) = enqueue_images(workspace, [0], sample="haul")
    log_answers(workspace, [digest], "007")
    expected_item = {
        "digest": digest,
        "source": "./may",
        "id": "0.png",
        "sample": "haul",
        "verdict": "taxon",
        "label": "Tripos_fusus",
        "confidence": 0.9,
        "anomaly_score": 0.0,
        "model_version": "1",
        "reason": "unsure",
        "model": "model",
        "waiting": 0,
        "answer": "007",
        "answered_at": 1,
    }
    with open_queue(workspace) as queue:
        (item,) = queue.get_items([digest])
        assert {column: item[column] for column in expected_item} == expected_item
        state_keys = {name for (name,) in queue.connection.execute("SELECT name FROM memory")}
        assert state_keys == {"classes", "answered classes", "log"}


def test_iter_pending_omits_answered(workspace):
    digests = enqueue_images(workspace, range(2))
    log_answers(workspace, digests[:1], "007")
    with open_queue(workspace) as queue:
        expected_prediction = Prediction("1.png", "./may", "", "taxon", "Tripos_fusus", 0.9, 0.0, "1")
        assert list(queue.iter_pending()) == [(expected_prediction, "unsure")]


def test_read_only_queue_does_not_sync(workspace):
    log_answers(workspace, enqueue_images(workspace, range(2)), "007")
    with open_queue_read_only(workspace) as queue:
        assert queue.count_pending() == 2
    with pytest.raises(StorageError, match="readonly"), open_queue_read_only(workspace) as queue:
        queue.sync_with_log()
    with open_queue(workspace) as queue:
        assert queue.count_pending() == 0
