import copy

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from planktosift.config.training import NetworkConfig
from planktosift.errors import ConfigurationError
from planktosift.imaging.preprocessing import Preprocessing
from planktosift.model.engines.cpu import CpuEngine
from planktosift.model.onnx_export import export_network
from planktosift.training.networks.cpu_convolutions import Depthwise, Pointwise, optimize_convolutions
from planktosift.training.networks.factory import build_network


def test_flips_give_invariant_features():
    network = build_network(NetworkConfig(backbone="test_resnet", weights="none", flips=True), 3, 24, 1).eval()
    image = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (1, 24, 24, 1), np.uint8))
    # Only the last orientation does not preserve the diagonal.
    features, _ = network(torch.cat([image, image.transpose(1, 2), image.flip(1, 2), image.flip(1)]))
    torch.testing.assert_close(features[:3], features[:1].expand(3, -1))
    assert not torch.allclose(features[3], features[0])


@pytest.mark.parametrize(
    ("backbone", "class_count", "published_count"),
    [("wrn_40_2", 10, 2_243_546), ("resnet18", 1000, 11_689_512), ("densenet121", 1000, 7_978_856)],
)
def test_parameter_count(backbone, class_count, published_count):
    network = build_network(NetworkConfig(backbone=backbone, weights="none", dropout=0.3), class_count, 32, 3)
    assert sum(parameter.numel() for parameter in network.parameters()) == published_count


def test_stored_weight_keys():
    network = build_network(
        NetworkConfig(backbone="wrn_40_2", weights="none", dense=[8], partners=["vgg_11"]), 2, 32, 1
    )
    assert network.state_dict().keys() >= {
        *("mean", "deviation", "dense.0.weight", "head.weight", "partners.0.head.weight"),
        *("backbone.1.activate.0.weight", "backbone.1.residual.0.weight", "backbone.1.project.weight"),
    }


@pytest.mark.parametrize(
    ("config", "channels"),
    [
        (NetworkConfig(), 1),
        (NetworkConfig(backbone="wrn_40_2", weights="none"), 3),
        (NetworkConfig(backbone="test_vit", weights="none", partners=["test_convnext"], flips=True), 3),
    ],
    ids=["default", "wide_resnet", "ensemble"],
)
def test_exported_graph_matches_network(tmp_path, config, channels):
    network = build_network(config, 5, 48, channels)
    export_network(network, Preprocessing(48, channels, align=True), tmp_path)
    images = np.random.default_rng(0).integers(0, 256, (3, 48, 48, channels), np.uint8)
    with torch.no_grad():
        expected_outputs = network(torch.from_numpy(images))
    for actual, expected in zip(CpuEngine(tmp_path / "network.onnx")(images), expected_outputs, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)


def test_weights_from_file(tmp_path):
    original = timm.create_model("test_resnet")
    path = tmp_path / "weights.safetensors"
    save_file(original.state_dict(), path)
    network = build_network(NetworkConfig(backbone="test_resnet", weights=str(path)), 2, 32, 3)
    assert torch.equal(next(network.backbone.parameters()), next(original.parameters()))


def test_unknown_backbone_suggestion():
    with pytest.raises(ConfigurationError, match=r"Did you mean 'resnet18\.a1_in1k'"):
        build_network(NetworkConfig(backbone="resnt18.a1_in1k"), 2, 32, 3)


@pytest.mark.parametrize(("size", "kernel_size", "stride"), [(3, 5, 1), (12, 5, 2), (7, 3, 2), (6, 3, 1), (16, 5, 1)])
def test_optimized_convolution_gradients(size, kernel_size, stride):
    torch.manual_seed(0)
    reference = torch.nn.Sequential(
        torch.nn.Conv2d(4, 8, 1, bias=False),
        torch.nn.Conv2d(8, 8, kernel_size, stride, kernel_size // 2, groups=8, bias=False),
    )
    optimized = copy.deepcopy(reference)
    optimize_convolutions(optimized)
    assert [type(layer) for layer in optimized] == [Pointwise, Depthwise]
    images = torch.randn(3, 4, size, size + 1, requires_grad=True)

    def compute_gradients(network):
        return torch.autograd.grad(network(images).square().sum(), [images, *network.parameters()])

    torch.testing.assert_close(compute_gradients(optimized), compute_gradients(reference), rtol=1e-4, atol=1e-4)
