"""The training loop, which can resume at any step."""

import math
import time
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from planktosift.config.training import TrainingConfig
from planktosift.errors import JobError
from planktosift.io.atomic import write_atomically
from planktosift.io.image_store import ImageArray
from planktosift.terminal import track_progress
from planktosift.training.batches import augment_images, sample_epoch_indices
from planktosift.training.hardware import adapt_thread_count, select_hardware
from planktosift.training.inference import compute_outputs
from planktosift.training.losses import LOSSES, LOSSES_WITHOUT_OUTLIERS, BatchLogits, oecc
from planktosift.training.networks.cpu_convolutions import optimize_convolutions
from planktosift.training.networks.network import Network
from planktosift.training.optimizers import LR_SCALE_KEY, create_optimizers, freeze_layers
from planktosift.training.soft_targets import SoftTargets

WARMUP_FRACTION = 0.15
CHECKPOINT_INTERVAL_SECONDS = 30
# An epoch on a tiny data set makes several passes over it, so that the number of epochs stays readable.
MIN_EPOCH_STEPS = 20
# A round's peak learning rate, relative to `train.learning_rate`.
ROUND_LR_SCALE = 0.15
MIN_ROUND_STEPS = 50
# A round samples each new example this many times, in at most this fraction of every batch.
NEW_EXAMPLE_REPEATS = 20
MAX_NEW_EXAMPLE_FRACTION = 0.25
# A round's final weights are interpolated with its initial weights, which keeps what it learned and reverts most
# forgetting (Wortsman et al. 2022, "Robust fine-tuning of zero-shot models"). This is the final weights' coefficient.
ROUND_WEIGHT = 0.5
# A round freezes this fraction of a pretrained backbone's layers. The first layers change least and cost most.
ROUND_FROZEN_FRACTION = 0.5
# Distillation increases the number of epochs by up to this fraction. Its images get stronger jitter, so that the
# student does more than copy the teacher (Xie et al. 2020, "Self-training with Noisy Student").
DISTILLATION_EXTRA_EPOCHS = 0.4
DISTILLATION_JITTER = 2
# The stored keys of the loss terms in `Trainer.history`, in the order of `LossTerms`.
LOSS_HISTORY_KEYS = ("cross_entropy", "outlier", "anchor")


@dataclass(frozen=True)
class Examples:
    """Rows of a packed image store (N x S x S x C), and the class index of each row."""

    images: ImageArray
    rows: NDArray[np.intp]
    labels: NDArray[np.int64]
    is_aligned: bool


class _BatchIndices(NamedTuple):
    example_indices: NDArray[np.intp]
    soft_target_indices: NDArray[np.intp]
    outlier_count: int


class Trainer:
    def __init__(
        self,
        network: Network,
        examples: Examples,
        outliers: NDArray[np.uint8],
        *,
        validation_examples: Examples | None,
        config: TrainingConfig,
        seed: int,
        checkpoint_path: Path,
        new_indices: NDArray[np.intp] | None = None,
        soft_targets: SoftTargets | None = None,
    ) -> None:
        """Prepare to train `network` in place.

        Args:
            network: The network to train.
            examples: The labelled training images.
            outliers: Generated outliers, M x S x S x C.
            validation_examples: Used only for the accuracy curve.
            config: The `train` section of params.yaml.
            seed: Determines the batches, the augmentation and dropout.
            checkpoint_path: Training resumes from this file if it exists.
            new_indices: Makes this a round: `network` is already trained, except on these indices into `examples`.
            soft_targets: A teacher's targets. They replace some of a batch's examples, and those of unknown images
                replace up to half of its generated outliers.
        """
        self.examples = examples
        self.outliers = outliers
        self.validation_examples = validation_examples
        self.config = config
        self.seed = seed
        self.checkpoint_path = checkpoint_path
        self.new_indices = new_indices
        self.soft_targets = soft_targets
        is_round = new_indices is not None

        self.hardware = select_hardware(config.device, config.precision)
        torch.backends.cudnn.deterministic = True
        self.network = network.to(self.hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if self.hardware == ("cpu", "bfloat16"):
            optimize_convolutions(network)
        self._members = list(network.members.values())
        if is_round and config.first_layer_share < 1:
            for member in self._members:
                freeze_layers(member.backbone, ROUND_FROZEN_FRACTION)
        self.optimizers = create_optimizers(network, config, self.hardware)
        self.scaler = torch.GradScaler(self.hardware.device, enabled=self.hardware.precision == "float16")

        self.epoch_count, self.steps_per_epoch = self._compute_schedule()
        self.total_steps = self.epoch_count * self.steps_per_epoch
        self.peak_learning_rate = ROUND_LR_SCALE * config.learning_rate if is_round else config.learning_rate
        second_stage_steps = int(oecc.SECOND_STAGE_FRACTION * self.total_steps) if config.loss == "oecc" else 0
        self._first_stage_steps = self.total_steps - second_stage_steps

        self._initial_weights = deepcopy(network.state_dict()) if is_round else None
        self.step = 0
        self.history: list[dict[str, float]] = []
        self._first_stage_accuracy: float | None = None
        self._loss_sums = torch.zeros(len(LOSS_HISTORY_KEYS), device=self.hardware.device)
        if checkpoint_path.exists():
            self._restore_state(torch.load(checkpoint_path, map_location=self.hardware.device, weights_only=True))

    def _compute_schedule(self) -> tuple[int, int]:
        """Return the number of epochs, and of steps in each. A round is one short epoch."""
        config = self.config
        steps_per_pass = math.ceil(len(self.examples.rows) / config.batch_size)
        steps_per_epoch = max(steps_per_pass, min(MIN_EPOCH_STEPS, config.min_steps))
        epoch_count = max(config.epochs, math.ceil(config.min_steps / steps_per_epoch))
        if self.new_indices is not None:
            full_steps = epoch_count * steps_per_epoch
            new_steps = config.epochs * len(self.new_indices) / (MAX_NEW_EXAMPLE_FRACTION * config.batch_size)
            round_steps = max(math.ceil(config.round_share * full_steps), math.ceil(new_steps), MIN_ROUND_STEPS)
            return 1, min(full_steps, round_steps)
        if self.soft_targets:
            epoch_count = round(epoch_count * (1 + DISTILLATION_EXTRA_EPOCHS * self.soft_targets.teacher_weight))
        return epoch_count, steps_per_epoch

    def run_steps(self) -> Iterator[dict[str, float] | None]:
        """Train, yielding after every step: the epoch's metrics if the step ended an epoch, otherwise None."""
        with adapt_thread_count() as update_thread_count:
            last_checkpoint_time = time.monotonic()
            for epoch in range(self.step // self.steps_per_epoch, self.epoch_count):
                self.network.train()
                for batch in self._sample_batches(epoch)[self.step % self.steps_per_epoch :]:
                    self._train_step(batch)
                    is_last_step = self.step == self.total_steps
                    if is_last_step and self._initial_weights:
                        self._interpolate_weights(self._initial_weights)
                    metrics = None if self.step % self.steps_per_epoch else self._end_epoch()
                    if is_last_step or time.monotonic() - last_checkpoint_time > CHECKPOINT_INTERVAL_SECONDS:
                        self.save_checkpoint()
                        last_checkpoint_time = time.monotonic()
                    update_thread_count()
                    yield metrics

    def run_to_completion(self, description: str) -> None:
        """Run all remaining steps, with a progress bar labelled `description`."""
        with track_progress(description, self.total_steps, self.step) as advance:
            for _ in self.run_steps():
                advance(1)

    def _sample_batches(self, epoch: int) -> list[_BatchIndices]:
        rng = np.random.default_rng([self.seed, 0, epoch])
        config = self.config
        step_count = self.steps_per_epoch

        def sample_indices(labels: NDArray[np.int64], per_step: int) -> NDArray[np.intp]:
            indices = sample_epoch_indices(labels, step_count * per_step, config.balance, rng)
            return indices.reshape(step_count, per_step)

        named = unknown = np.empty((step_count, 0), np.intp)
        if self.soft_targets:
            named, unknown = self.soft_targets.sample_epoch(
                step_count, config.batch_size, config.outliers_per_batch, rng
            )
        example_indices = sample_indices(self.examples.labels, config.batch_size - named.shape[1])
        if self.new_indices is not None and len(self.new_indices):
            repeats_per_step = NEW_EXAMPLE_REPEATS * len(self.new_indices) / step_count
            new_count = math.ceil(min(MAX_NEW_EXAMPLE_FRACTION * config.batch_size, repeats_per_step))
            new_labels = self.examples.labels[self.new_indices]
            example_indices[:, :new_count] = self.new_indices[sample_indices(new_labels, new_count)]
        outlier_count = config.outliers_per_batch - unknown.shape[1] // 2
        target_indices = np.hstack([named, unknown])
        return [_BatchIndices(example_indices[step], target_indices[step], outlier_count) for step in range(step_count)]

    def _train_step(self, batch: _BatchIndices) -> None:
        rng = np.random.default_rng([self.seed, 1, self.step])
        torch.manual_seed(int(rng.integers(2**32)))
        if self.step == self._first_stage_steps:
            self._first_stage_accuracy = self._compute_accuracy(self.examples) / 100
            self.network.train()
        is_oecc_first_stage = self.config.loss == "oecc" and self._first_stage_accuracy is None
        if self.config.loss in LOSSES_WITHOUT_OUTLIERS or is_oecc_first_stage:
            batch = batch._replace(outlier_count=0)
        images = torch.from_numpy(self._load_images(batch, rng)).to(self.hardware.device)
        labels = torch.from_numpy(self.examples.labels[batch.example_indices]).to(self.hardware.device)

        self.network.zero_grad()
        for member in self._members:
            # With separate forward passes, batch normalisation alone would distinguish outliers from known images.
            with self.hardware.autocast():
                logits = member.forward_single(images)[1].float()
            known_logits, outlier_logits, student_logits = logits.split(
                [len(labels), batch.outlier_count, len(batch.soft_target_indices)]
            )
            batch_logits = BatchLogits(known_logits, labels, outlier_logits, self._first_stage_accuracy)
            terms = torch.stack(LOSSES[self.config.loss](batch_logits, self.config))
            distillation_loss: torch.Tensor | int = 0
            if self.soft_targets:
                loss_sum = self.soft_targets.compute_loss(student_logits, batch.soft_target_indices)
                distillation_loss = loss_sum / len(labels)
            self.scaler.scale(terms.sum() + distillation_loss).backward()
            self._loss_sums += terms.detach() / len(self._members)
        learning_rate = self._compute_learning_rate()
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group[LR_SCALE_KEY] * learning_rate
            self.scaler.step(optimizer)
        self.scaler.update()
        self.step += 1

    def _load_images(self, batch: _BatchIndices, rng: np.random.Generator) -> NDArray[np.uint8]:
        """Return the augmented examples, outliers and soft-target images of `batch`, in that order."""
        examples = self.examples
        outliers = self.outliers[rng.integers(len(self.outliers), size=batch.outlier_count)]
        images = np.concatenate([examples.images[examples.rows[batch.example_indices]], outliers])
        images = augment_images(images, examples.is_aligned, rng)
        if not self.soft_targets:
            return images
        student_images = self.soft_targets.images[self.soft_targets.rows[batch.soft_target_indices]]
        return np.concatenate([images, augment_images(student_images, examples.is_aligned, rng, DISTILLATION_JITTER)])

    def _compute_learning_rate(self) -> float:
        """Return the rate of a linear warm-up and a linear decay, which restart in the second stage of OECC."""
        if self.step < self._first_stage_steps:
            peak = self.peak_learning_rate
            stage = range(self._first_stage_steps)
        else:
            peak = oecc.SECOND_STAGE_LR_SCALE * self.peak_learning_rate
            stage = range(self._first_stage_steps, self.total_steps)
        fraction = (self.step + 0.5 - stage.start) / len(stage)
        return peak * min(fraction / WARMUP_FRACTION, (1 - fraction) / (1 - WARMUP_FRACTION))

    def _interpolate_weights(self, initial_weights: dict[str, torch.Tensor]) -> None:
        for name, weight in self.network.state_dict().items():
            if weight.is_floating_point():
                weight.lerp_(initial_weights[name], 1 - ROUND_WEIGHT)

    def _end_epoch(self) -> dict[str, float]:
        losses = (self._loss_sums / self.steps_per_epoch).tolist()
        self._loss_sums.zero_()
        if not all(map(math.isfinite, losses)):
            raise JobError(
                f"Training diverged at a learning rate of {self.config.learning_rate:g}. "
                "Lower train.learning_rate in params.yaml."
            )
        metrics = {"epoch": len(self.history) + 1, **dict(zip(LOSS_HISTORY_KEYS, losses, strict=True))}
        if self.validation_examples:
            metrics["calibration_accuracy"] = self._compute_accuracy(self.validation_examples)
        self.history.append(metrics)
        return metrics

    def _compute_accuracy(self, examples: Examples) -> float:
        """Return the accuracy in percent."""
        predictions = compute_outputs(self.network, examples.images, examples.rows, self.hardware).logits.argmax(1)
        return 100 * float((predictions == examples.labels).mean())

    def save_checkpoint(self) -> None:
        state = {
            "network": self.network.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
            "scaler": self.scaler.state_dict(),
            "progress": (self.step, self.history, self._loss_sums, self._first_stage_accuracy),
        }
        with write_atomically(self.checkpoint_path) as temporary_path:
            torch.save(state, temporary_path)

    def _restore_state(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        for optimizer, optimizer_state in zip(self.optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(optimizer_state)
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        self.step, self.history, self._loss_sums, self._first_stage_accuracy = state["progress"]
