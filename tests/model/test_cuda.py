import numpy as np
import pytest
import torch

from planktosift.config.training import NetworkConfig, TrainingConfig
from planktosift.datasets.demo import render_crop
from planktosift.imaging.preprocessing import Preprocessing
from planktosift.model.engines.cpu import CpuEngine
from planktosift.model.engines.gpu import create_torch_engine, has_gpu
from planktosift.model.onnx_export import export_network
from planktosift.training.networks.factory import build_network
from planktosift.training.trainer import Examples, Trainer

pytestmark = pytest.mark.skipif(not has_gpu(), reason="There is no NVIDIA GPU")
NETWORK_CONFIG = NetworkConfig(backbone="test_resnet", weights="none")
PREPROCESSING = Preprocessing(32, 1, align=True)


def train_network(checkpoint_path, precision):
    rng = np.random.default_rng(0)
    labels = np.arange(150) % 2
    images = np.stack([PREPROCESSING(render_crop(("ribbed_disc", "swimmer")[label], rng)) for label in labels])
    examples = Examples(images, np.arange(150), labels, is_aligned=True)
    outliers = rng.integers(0, 256, (9, 32, 32, 1), np.uint8)
    torch.manual_seed(0)
    trainer = Trainer(
        build_network(NETWORK_CONFIG, 2, 32, 1),
        examples,
        outliers,
        validation_examples=examples,
        config=TrainingConfig(epochs=1, min_steps=60, batch_size=32, learning_rate=0.005, precision=precision),
        seed=0,
        checkpoint_path=checkpoint_path,
    )
    list(trainer.run_steps())
    return trainer


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_training_is_reproducible(tmp_path, precision):
    first, second = (train_network(tmp_path / name, precision) for name in "ab")
    assert first.hardware == ("cuda", precision)
    assert first.history[-1]["calibration_accuracy"] > 90
    assert first.history == second.history


@pytest.mark.parametrize(("precision", "tolerance"), [("bfloat16", 0.1), ("float32", 0.01)])
def test_gpu_matches_cpu_at_any_batch_size(tmp_path, precision, tolerance):
    trainer = train_network(tmp_path / "checkpoint", "auto")
    export_network(trainer.network, PREPROCESSING, tmp_path)
    engine = create_torch_engine(
        tmp_path, NETWORK_CONFIG.model_dump(), 2, PREPROCESSING, precision=precision, device="cuda"
    )
    images = trainer.examples.images
    logits = engine(images).logits
    assert np.array_equal(logits, np.concatenate([engine(image[None]).logits for image in images]))
    np.testing.assert_allclose(logits, CpuEngine(tmp_path / "network.onnx")(images).logits, atol=tolerance)
