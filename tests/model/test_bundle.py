"""Stored keys and integrity checks, on a copy of a stored bundle."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from planktosift.errors import ModelError
from planktosift.model.added_classes import AddedClasses
from planktosift.model.bundle import BUNDLE_FORMAT, read_bundle
from planktosift.model.reference import Reference

STORED_BUNDLE = Path(__file__).parents[1] / "stored/format-1/bundle"
# Existing bundles store these keys, which are in the order of the fields.
ADDED_KEYS = [f"added.7.{name}" for name in ("weight", "bias", "least_score", "centre", "mean", "scale", "shift")]


@pytest.fixture
def bundle_directory(tmp_path):
    return shutil.copytree(STORED_BUNDLE, tmp_path / "bundle")


@pytest.mark.parametrize(
    ("modify_manifest", "message"),
    [
        (lambda manifest: manifest.pop("threshold"), "missing key 'threshold'"),
        (lambda manifest: manifest["preprocessing"].pop("align"), "missing key 'align'"),
        (lambda manifest: manifest["preprocessing"].update(gamma=2), "unknown preprocessing keys: gamma"),
        (lambda manifest: manifest.update(detector="future"), "no detector 'future'"),
        (lambda manifest: manifest.update(detector="vim"), "origin, main, alpha"),
        (lambda manifest: manifest.update(format=BUNDLE_FORMAT + 1), "Upgrade Planktosift"),
    ],
)
def test_invalid_manifest(bundle_directory, modify_manifest, message):
    manifest_path = bundle_directory / "bundle.json"
    manifest = json.loads(manifest_path.read_bytes())
    modify_manifest(manifest)
    manifest_path.write_text(json.dumps(manifest))
    with pytest.raises(ModelError, match=message):
        read_bundle(bundle_directory)


def test_checksum_mismatch(bundle_directory):
    (bundle_directory / "network.onnx").write_bytes(b"truncated")
    with pytest.raises(ModelError, match=r"network\.onnx: .*expected checksum"):
        read_bundle(bundle_directory)


def test_reference_keys_round_trip():
    arrays = load_file(STORED_BUNDLE / "reference.safetensors")
    written = Reference.from_arrays(arrays).to_arrays()
    assert written.keys() == arrays.keys()
    assert all(written[key] is arrays[key] for key in arrays)


def test_reference_requires_every_key():
    arrays = load_file(STORED_BUNDLE / "reference.safetensors")
    for missing_key in arrays:
        with pytest.raises(ModelError, match=missing_key):
            Reference.from_arrays({key: array for key, array in arrays.items() if key != missing_key})


def test_added_classes_keys_round_trip():
    arrays = {key: np.array([index]) for index, key in enumerate(ADDED_KEYS)}
    added_classes = AddedClasses.from_arrays(arrays, class_count=7)
    assert [array.item() for array in added_classes] == list(range(7))
    assert added_classes.to_arrays(class_count=7) == arrays
    assert AddedClasses.from_arrays(arrays, class_count=5) is None


@pytest.mark.parametrize("missing_key", ADDED_KEYS)
def test_added_classes_require_every_key(missing_key):
    with pytest.raises(ModelError, match=missing_key):
        AddedClasses.from_arrays({key: np.zeros(1) for key in ADDED_KEYS if key != missing_key}, class_count=7)
