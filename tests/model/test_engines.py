import numpy as np
import pytest
from helpers import draw_image

from planktosift.model.engines.cpu import CpuEngine
from planktosift.model.engines.gpu import create_torch_engine


@pytest.fixture(scope="module")
def input_images(classifier):
    return np.stack([classifier.bundle.preprocessing(draw_image(seed)) for seed in range(21)])


@pytest.fixture(scope="module")
def float32_logits(classifier, input_images):
    return CpuEngine(classifier.bundle.directory / "network.onnx")(input_images).logits


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_cpu_engine_independent_of_batch(classifier, input_images, float32_logits, precision):
    engine = CpuEngine(classifier.bundle.directory / "network.onnx", precision)
    single_logits = np.concatenate([engine(image[None]).logits for image in input_images])
    assert np.array_equal(single_logits, engine(input_images).logits)
    np.testing.assert_allclose(single_logits, float32_logits, atol=0.3)


def test_torch_engine_matches_cpu_engine(classifier, input_images, float32_logits):
    bundle = classifier.bundle
    engine = create_torch_engine(
        bundle.directory,
        bundle.network_config,
        len(bundle.classes),
        bundle.preprocessing,
        precision="float32",
        device="cpu",
    )
    np.testing.assert_allclose(engine(input_images).logits, float32_logits, atol=1e-3)
