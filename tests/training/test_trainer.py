import itertools

import numpy as np
import pytest
import torch

from planktosift.config.params import Params, validate_params
from planktosift.config.training import NetworkConfig, TrainingConfig
from planktosift.errors import JobError
from planktosift.training import trainer as trainer_module
from planktosift.training.networks.factory import build_network
from planktosift.training.soft_targets import SoftTargets
from planktosift.training.trainer import Examples, Trainer
from planktosift.training.warm_start import warm_start_network

BASE_CONFIG = {
    "epochs": 4,
    "min_steps": 0,
    "batch_size": 8,
    "outliers_per_batch": 2,
    "learning_rate": 0.0015,
    "first_layer_share": 1,
}


@pytest.fixture
def create_trainer(tmp_path):
    """A factory of seeded trainers on 40 dark or bright images. Trainers with the same name share a checkpoint."""

    def create(name="default", *, partners=(), new_indices=None, soft_targets=None, **overrides):
        rng = np.random.default_rng(0)
        labels = np.arange(40) % 2
        images = (rng.integers(0, 100, (40, 24, 24, 1)) + 100 * labels[:, None, None, None]).astype(np.uint8)
        examples = Examples(images, np.arange(40), labels, is_aligned=False)
        torch.manual_seed(0)
        network_config = NetworkConfig(backbone="test_resnet", weights="none", dropout=0.2, partners=list(partners))
        return Trainer(
            build_network(network_config, 2, 24, 1),
            examples,
            rng.integers(0, 255, (9, 24, 24, 1), np.uint8),
            validation_examples=examples,
            config=TrainingConfig(**BASE_CONFIG | overrides),
            seed=0,
            checkpoint_path=tmp_path / f"{name}.pt",
            new_indices=new_indices,
            soft_targets=soft_targets,
        )

    return create


def finish_training(trainer):
    trainer.run_to_completion("Training")
    return trainer


def interrupt_training(trainer, step_count):
    list(itertools.islice(trainer.run_steps(), step_count))
    trainer.save_checkpoint()


def assert_identical_weights(actual, expected):
    torch.testing.assert_close(actual.network.state_dict(), expected.network.state_dict(), rtol=0, atol=0)


def test_round_interpolates_weights_once(create_trainer, monkeypatch):
    def create_round(name):
        return create_trainer(name, new_indices=np.arange(4))

    initial_weights = create_round("initial").network.state_dict()
    interrupt_training(create_round("resumed"), 7)
    finish_training(create_round("resumed"))
    # Resuming a finished round must not interpolate again.
    resumed = finish_training(create_round("resumed"))
    monkeypatch.setattr(trainer_module, "ROUND_WEIGHT", 1)
    final_weights = finish_training(create_round("uninterpolated")).network.state_dict()
    assert not torch.allclose(final_weights["head.weight"], initial_weights["head.weight"], atol=1e-4)
    for name, weight in resumed.network.state_dict().items():
        if weight.is_floating_point():
            torch.testing.assert_close(weight, (initial_weights[name] + final_weights[name]) / 2)


@pytest.mark.parametrize(("optimizer", "loss"), [("muon", "cka"), ("adamw", "oecc"), ("sgd", "cac")])
def test_resume_mid_epoch(create_trainer, optimizer, loss):
    expected = finish_training(create_trainer("uninterrupted", optimizer=optimizer, loss=loss))
    interrupt_training(create_trainer("resumed", optimizer=optimizer, loss=loss), 17)
    resumed = create_trainer("resumed", optimizer=optimizer, loss=loss)
    assert len(list(resumed.run_steps())) == 3
    assert resumed.history == expected.history
    assert_identical_weights(resumed, expected)


def test_ensemble_members_train_independently(create_trainer):
    single = finish_training(create_trainer("single"))
    ensemble = finish_training(create_trainer("ensemble", partners=["test_resnet"]))
    images = torch.from_numpy(single.examples.images)
    main_logits, partner_logits = (member.forward_single(images)[1] for member in ensemble.network.members.values())
    torch.testing.assert_close(main_logits, single.network(images)[1], atol=0.02, rtol=0)
    torch.testing.assert_close(ensemble.network(images)[1], (main_logits + partner_logits) / 2)
    assert (partner_logits.argmax(1).numpy() == single.examples.labels).mean() > 0.9


def test_warm_start_matches_classes_by_name(create_trainer):
    trainer = finish_training(create_trainer(partners=["test_resnet"]))
    network = build_network(NetworkConfig(backbone="test_resnet", weights="none", partners=["test_resnet"]), 3, 24, 1)
    warm_start_network(
        network,
        ["a", "c", "d"],
        weights=trainer.network.state_dict(),
        old_classes=["d", "a"],
        examples=Examples(trainer.examples.images, trainer.examples.rows, np.arange(40) % 3, is_aligned=False),
        hardware=trainer.hardware,
    )
    for old_member, new_member in zip(trainer.network.members.values(), network.members.values(), strict=True):
        assert torch.equal(new_member.head.weight[[2, 0]], old_member.head.weight)
        assert not any(torch.equal(new_member.head.weight[1], row) for row in old_member.head.weight)


def test_layerwise_learning_rates(create_trainer):
    trainer = create_trainer(first_layer_share=0.01, last_layer_share=0.1)
    next(trainer.run_steps())
    groups = [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
    rates = {weight: group["lr"] for group in groups for weight in group["params"]}
    scales = [rates[weight] / rates[trainer.network.head.weight] for weight in trainer.network.backbone.parameters()]
    assert scales == sorted(scales)
    assert (scales[0], scales[-1]) == pytest.approx((0.01, 0.1))


def test_round_freezes_first_layers(create_trainer):
    trainer = create_trainer(new_indices=np.arange(4), first_layer_share=0.5)
    layers = [layer for layer in trainer.network.modules() if isinstance(layer, torch.nn.Conv2d)]
    initial_weights = [layer.weight.clone() for layer in layers]
    finish_training(trainer)
    is_unchanged = [torch.equal(layer.weight, weight) for layer, weight in zip(layers, initial_weights, strict=True)]
    assert is_unchanged == [index < len(layers) // 2 for index in range(len(layers))]


def test_distillation_and_resume(create_trainer):
    # The teacher assigns bright striped images to the dark class, and dark striped images to unknown.
    images = np.zeros((40, 24, 24, 1), np.uint8)
    images[:20] = 255
    images[:, ::4] = 120
    soft_targets = SoftTargets(
        images,
        np.arange(40),
        class_probabilities=np.tile(np.float32([1, 0]), (40, 1)),
        unknown_probability=np.repeat(np.float32([0, 1]), 20),
        teacher_weight=0.8,
    )
    options = {"soft_targets": soft_targets, "epochs": 30}
    uninterrupted = finish_training(create_trainer("uninterrupted", **options))
    dark_probability = uninterrupted.network.eval()(torch.from_numpy(images))[1].softmax(1)[:, 0]
    assert dark_probability[0] > 0.85
    assert 0.35 < dark_probability[-1] < 0.65
    interrupt_training(create_trainer("resumed", **options), 133)
    assert_identical_weights(finish_training(create_trainer("resumed", **options)), uninterrupted)


def test_no_layer_decay_from_scratch():
    assert Params().training_config.first_layer_share < 1
    assert validate_params({"network.weights": "none"}).training_config.first_layer_share == 1


def test_min_steps_adds_epochs(create_trainer):
    assert create_trainer(min_steps=400).total_steps == 400


def test_bfloat16_loss_decreases(create_trainer):
    history = finish_training(create_trainer(precision="bfloat16", epochs=8)).history
    assert history[-1]["cross_entropy"] < history[0]["cross_entropy"]


def test_divergence_error(create_trainer):
    with pytest.raises(JobError, match=r"Lower train\.learning_rate"):
        finish_training(create_trainer(optimizer="sgd", learning_rate=1e20))
