"""Large networks that are fine-tuned on the library, only to produce soft targets for the student."""

import logging
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax
from torch import nn

from planktosift.config.training import LARGE_NETWORK_OVERRIDES, NetworkConfig, TeacherConfig, TrainingConfig
from planktosift.io.image_store import ImageArray
from planktosift.terminal import track_progress
from planktosift.training.inference import compute_outputs
from planktosift.training.networks.factory import build_network
from planktosift.training.trainer import MIN_EPOCH_STEPS, Examples, Trainer

logger = logging.getLogger(__name__)

# A softmax temperature above 1 exposes which classes are similar.
TEMPERATURE = 1.5
# The number of images between updates of the progress bar.
CHUNK_SIZE = 1024


def predict_with_tuned_teacher(
    teacher_config: TeacherConfig,
    training_config: TrainingConfig,
    *,
    examples: Examples,
    outliers: NDArray[np.uint8],
    images: ImageArray,
    rows: NDArray[np.intp],
    seed: int,
    checkpoint_path: Path,
) -> NDArray[np.float32]:
    """Fine-tune the teacher on `examples` and `outliers`, and return its probabilities (N x K) for `images[rows]`.

    `checkpoint_path` is the student's. The teacher's checkpoint has the same stem and the suffix `.teacher.pt`.
    """
    torch.manual_seed(seed)
    network_config = NetworkConfig(backbone=teacher_config.tuned[0], partners=teacher_config.tuned[1:])
    network = build_network(network_config, int(examples.labels.max()) + 1, teacher_config.size, images.shape[3])
    for member in network.members.values():
        member.backbone = nn.Sequential(nn.Upsample(teacher_config.size, mode="bilinear"), member.backbone)
    overrides = LARGE_NETWORK_OVERRIDES | {"epochs": teacher_config.epochs, "min_steps": MIN_EPOCH_STEPS}
    trainer = Trainer(
        network,
        examples,
        outliers,
        validation_examples=None,
        config=training_config.model_copy(update=overrides),
        seed=seed,
        checkpoint_path=checkpoint_path.with_suffix(".teacher.pt"),
    )
    logger.info(f"Training the teacher, {' and '.join(teacher_config.tuned)}, for {trainer.total_steps:,} steps.")
    trainer.run_to_completion("The teacher's steps")
    logits = []
    with track_progress("The teacher labels images", len(rows)) as advance:
        for start in range(0, len(rows), CHUNK_SIZE):
            logits.append(compute_outputs(network, images, rows[start : start + CHUNK_SIZE], trainer.hardware).logits)
            advance(len(logits[-1]))
    return softmax(np.concatenate(logits) / TEMPERATURE, 1)
