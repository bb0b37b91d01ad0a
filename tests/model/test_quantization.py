import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from helpers import draw_image, run_program

import planktosift
from planktosift.config.training import NetworkConfig
from planktosift.imaging.preprocessing import Preprocessing
from planktosift.model.engines.cpu import CpuEngine
from planktosift.model.engines.gptq import round_weights
from planktosift.model.engines.quantization import quantize_graph
from planktosift.model.onnx_export import export_network
from planktosift.training.networks.factory import build_network

PREPROCESSING = Preprocessing(64, 3, align=True)
SAVE_FEATURES_SCRIPT = """
import sys, numpy as np
from planktosift.model.engines.cpu import CpuEngine
np.save(sys.argv[1], CpuEngine("int8.onnx")(np.load("images.npy")).features)
"""
EXPORT_SCRIPT = """
import pathlib
from planktosift.config.training import NetworkConfig
from planktosift.imaging.preprocessing import Preprocessing
from planktosift.model.onnx_export import export_network
from planktosift.training.networks.factory import build_network
network = build_network(NetworkConfig(backbone="test_vit", weights="none"), 5, 64, 3)
export_network(network, Preprocessing(64, 3, align=True), pathlib.Path())
"""


@pytest.fixture(scope="module")
def images():
    return np.stack([PREPROCESSING(draw_image(seed)) for seed in range(100)])


@pytest.fixture(scope="module")
def default_network_directory(tmp_path_factory, images):
    directory = tmp_path_factory.mktemp("int8")
    torch.manual_seed(0)
    export_network(build_network(NetworkConfig(), 5, 64, 3), PREPROCESSING, directory)
    np.save(directory / "images.npy", images)
    assert quantize_graph(directory / "network.onnx", images[:64], directory / "int8.onnx")
    return directory


@pytest.fixture(scope="module")
def transformer_export(tmp_path_factory):
    """The directory of a transformer that a new process exported, and that process's output."""
    directory = tmp_path_factory.mktemp("transformer")
    return directory, run_program(sys.executable, "-c", EXPORT_SCRIPT, cwd=directory).output


def compute_feature_correlation(directory, images):
    features = [CpuEngine(directory / name)(images).features.ravel() for name in ("network.onnx", "int8.onnx")]
    return np.corrcoef(*features)[0, 1]


def test_gptq_beats_nearest_rounding():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(2000, 8)) @ rng.normal(size=(8, 64)) + 0.1 * rng.normal(size=(2000, 64))
    weights = rng.normal(size=(16, 64)).astype(np.float32)
    rounded, scales = round_weights(weights, np.cov(inputs.T), 63)
    gptq_error, nearest_error = (
        (inputs @ (integers * scales[:, None] - weights).T).std()
        for integers in (rounded, np.rint(weights / scales[:, None]))
    )
    assert np.abs(rounded).max() == 63
    assert gptq_error < nearest_error / 2


def test_default_network_dense_convolutions_are_quantized(default_network_directory):
    nodes = onnx.load(default_network_directory / "int8.onnx").graph.node
    # Of 46 convolutions, the RGB stem and the 15 depthwise ones stay in floating point.
    assert sum(node.op_type == "QuantizeLinear" for node in nodes) == 30


def test_int8_features_match_float32(default_network_directory, images):
    assert compute_feature_correlation(default_network_directory, images[64:]) > 0.95


def test_int8_independent_of_batch(default_network_directory, images):
    engine = CpuEngine(default_network_directory / "int8.onnx")
    single_features = np.concatenate([engine(image[None]).features for image in images[64:]])
    assert np.array_equal(engine(images[64:]).features, single_features)


def test_int8_accuracy_without_vnni(default_network_directory, images):
    expected = CpuEngine(default_network_directory / "network.onnx")(images).features
    errors = {}
    for name, variables in {"native": {}, "avx2": {"ONEDNN_MAX_CPU_ISA": "AVX2"}}.items():
        environment = os.environ | variables
        run_program(sys.executable, "-c", SAVE_FEATURES_SCRIPT, name, cwd=default_network_directory, env=environment)
        errors[name] = (np.load(default_network_directory / f"{name}.npy") - expected).std()
    assert errors["avx2"] < 1.1 * errors["native"]


@pytest.mark.parametrize("backbone", ["resnet18.a1_in1k", "mobilenetv2_100.ra_in1k"])
def test_other_convolutional_networks(images, tmp_path, backbone):
    export_network(build_network(NetworkConfig(backbone=backbone, dense=[20]), 5, 64, 3), PREPROCESSING, tmp_path)
    assert quantize_graph(tmp_path / "network.onnx", images[:33], tmp_path / "int8.onnx")
    assert compute_feature_correlation(tmp_path, images) > 0.9


def test_grayscale_network_with_equal_mean_and_std(images, tmp_path):
    """The exporter merges the two equal initializers, from which the stem's input range is computed."""
    network = build_network(NetworkConfig(), 5, 64, 1)
    for buffer in network.buffers(recurse=False):
        buffer.fill_(127.5)
    export_network(network, Preprocessing(64, 1, align=True), tmp_path)
    assert quantize_graph(tmp_path / "network.onnx", images[:33, ..., :1], tmp_path / "int8.onnx")
    assert compute_feature_correlation(tmp_path, images[..., :1]) > 0.9


def test_transformer_is_not_quantized(transformer_export):
    directory, _ = transformer_export
    assert not quantize_graph(directory / "network.onnx", np.zeros((2, 64, 64, 3), np.uint8), directory / "int8.onnx")
    assert not (directory / "int8.onnx").exists()


def test_export_is_silent(transformer_export):
    _, output = transformer_export
    assert output == ""


def test_exported_graph_has_no_local_paths(transformer_export):
    directory, _ = transformer_export
    content = (directory / "network.onnx").read_bytes()
    for module in (planktosift, torch):
        assert os.fsencode(Path(module.__file__).parent) not in content
