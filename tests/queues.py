"""A workspace with a review queue and no model, for tests that need no training."""

import uuid

import numpy as np
from helpers import draw_image, encode_image, write_files
from typer.testing import CliRunner

from planktosift.acquisition.clusters import EMBEDDING_SIZE
from planktosift.cli import labels as label_commands
from planktosift.imaging.decoding import decode_image
from planktosift.io.database import begin_transaction
from planktosift.io.predictions import Prediction
from planktosift.labels.log import Answer, open_log
from planktosift.review.matcher import digest_and_encode
from planktosift.review.queue import QueueItem, open_queue
from planktosift.workspace.layout import Workspace

IS_JUNK_BY_CLASS = {"Guinardia_flaccida": False, "Tripos_fusus": False, "007": False, "Detritus": True}


def create_bare_workspace(root):
    return Workspace(write_files(root, {"params.yaml": "", "dvc.yaml": ""}))


def enqueue_images(
    workspace, seeds, source="./may", label="Tripos_fusus", *, axis=0, sample="", reason="unsure", confidence=0.9
):
    """Enqueue one drawn image per seed, with the ids 0.png, 1.png and so on, and return their digests.

    Embeddings are noisy unit vectors along `axis`, so images with the same `axis` are similar.
    """
    items = []
    for index, seed in enumerate(seeds):
        digest, stored_image = digest_and_encode(decode_image(encode_image(draw_image(seed))))
        embedding = np.eye(EMBEDDING_SIZE)[axis] + np.random.default_rng(seed).normal(0, 0.01, EMBEDDING_SIZE)
        prediction = Prediction(f"{index}.png", source, sample, "taxon", label, confidence, 0.0, "1")
        items.append(QueueItem(digest, prediction, reason, embedding.astype(np.float16).tobytes(), stored_image))
    with open_queue(workspace) as queue, begin_transaction(queue.connection):
        queue.add_items(items, "model")
        queue.set_model_classes(IS_JUNK_BY_CLASS)
    return [item.digest for item in items]


def log_answers(workspace, digests, label, who="tester"):
    """Write answers for queued images to the log, without syncing the queue afterwards."""
    with open_queue(workspace) as queue:
        queue.log.add_answers([Answer(queue.get_image_record(digest), label) for digest in digests], who)


def build_answer_request(digest, **overrides):
    """Return a JSON body for POST /api/answers."""
    return {"digests": [digest], "label": "007", "who": "tester", "seen": 0, "action": uuid.uuid4().hex} | overrides


def read_labels(workspace):
    with open_log(workspace) as log:
        return log.get_labels()


def run_command(*arguments):
    """Run a command of cli/labels.py in this process and the working directory, and return its output."""
    return CliRunner().invoke(label_commands.app, list(map(str, arguments)), catch_exceptions=False).output
