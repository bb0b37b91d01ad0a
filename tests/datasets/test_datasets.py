import pytest
from helpers import draw_image, encode_image, inspect_sources, serve_response, write_zip

from planktosift.datasets import DATASETS, demo, zoolake
from planktosift.errors import StorageError


def test_demo_is_deterministic_and_labelled_synthetic(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "CLASS_SIZES", dict.fromkeys(demo.CLASS_SIZES, 3))
    demo.write_demo_library(tmp_path / "a.zip")
    demo.write_demo_library(tmp_path / "b.zip")
    assert (tmp_path / "a.zip").read_bytes() == (tmp_path / "b.zip").read_bytes()
    labels = inspect_sources(tmp_path / "a.zip")["labels"]
    assert all(label.startswith("synthetic_") for label in labels)
    assert DATASETS["demo"].roles.keys() < labels.keys()


@pytest.mark.parametrize("fault", ["not found", "web page", "truncated"])
def test_failed_download_leaves_no_file(tmp_path, monkeypatch, fault):
    content = write_zip(tmp_path / "complete.zip", {"a/1.png": encode_image(draw_image())}).read_bytes()
    response = {"not found": (b"", 404), "web page": (b"<html>",), "truncated": (content[:300], 200, len(content))}[
        fault
    ]
    with serve_response(*response) as url, pytest.raises(StorageError, match="download it in a browser"):
        monkeypatch.setenv("PLANKTOSIFT_ZOOLAKE_URL", url)
        zoolake.download_zoolake(tmp_path / "sources/zoolake.zip")
    assert list((tmp_path / "sources").iterdir()) == []
