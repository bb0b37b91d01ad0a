"""The driver's choice between sending references and sending content. The worker runs in the test's process."""

import io
import os
import pickle
import tarfile
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import numpy as np
import pytest
from helpers import draw_image, encode_image, write_files, write_zip
from instruments import make_flowcam_run, make_ifcb_bin

from planktosift.inference import driver
from planktosift.inference.shards import RequestedOutputs, score_shard
from planktosift.io.readers import read_sources
from planktosift.io.records import ReadReport


class PayloadCounts(NamedTuple):
    references: int
    contents: int


def make_tar(mode, seed):
    content = encode_image(draw_image(seed))
    member = tarfile.TarInfo("a.png")
    member.size = len(content)
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "MAX_SHARD_OBJECTS", 1)
    zip_members = {
        "b.png": encode_image(draw_image(5)),
        "inner.zip": write_zip(tmp_path / "inner.zip", {"c.png": encode_image(draw_image(7))}).read_bytes(),
        **make_ifcb_bin([draw_image(6)], "D20240101T000000_IFCB002"),
    }
    files = {
        "a.png": encode_image(draw_image(1)),
        "truncated.png": encode_image(draw_image(2))[:99],
        "t.tar": make_tar("w", 3),
        "t.tgz": make_tar("w:gz", 4),
        "z.zip": write_zip(tmp_path / "z.zip", zip_members).read_bytes(),
        **make_ifcb_bin([draw_image(8)]),
        **make_flowcam_run()[1],
    }
    return write_files(tmp_path / "source", files)


def score_and_count_payloads(classifier, source, worker_context=nullcontext):
    """Assert that the driver's results equal the classifier's. The worker runs inside `worker_context(source)`."""
    is_content = []

    def submit_shard(payloads, requested):
        is_content.extend(isinstance(payload, bytes | str | np.ndarray) for payload in pickle.loads(payloads))
        with worker_context(source):
            results = score_shard(classifier, payloads, requested)
        return lambda: results

    requested = RequestedOutputs(sizes=True, image_statistics=True, probabilities=True, features=True)
    report = ReadReport()
    results = driver.Driver(submit_shard, 1).score_crops(read_sources([str(source)], report), report, requested)
    expected_report = ReadReport()
    expected_results = classifier.score_crops(
        read_sources([str(source)], expected_report), expected_report, with_statistics=True, with_sizes=True
    )
    for actual, expected in zip(results, expected_results, strict=True):
        assert actual.prediction[:5] == expected.prediction[:5]
        assert actual.image_statistics and actual.image_statistics == expected.image_statistics
        assert actual.sizes and actual.sizes == expected.sizes
        np.testing.assert_array_equal(actual.features, expected.features)
        np.testing.assert_allclose(actual.probabilities, expected.probabilities, atol=1e-6)
    assert report == expected_report
    assert [diagnostic.path for diagnostic in report.skipped] == ["truncated.png"]
    return PayloadCounts(references=is_content.count(False), contents=is_content.count(True))


@contextmanager
def move_directory(directory):
    moved = directory.rename(directory.with_name("moved"))
    try:
        yield
    finally:
        moved.rename(directory)


@contextmanager
def reset_modification_times(directory):
    mtime_by_path = {path: path.stat().st_mtime_ns for path in directory.iterdir()}
    for path in mtime_by_path:
        os.utime(path, (0, 0))
    try:
        yield
    finally:
        for path, mtime in mtime_by_path.items():
            os.utime(path, ns=(mtime, mtime))


def test_worker_reads_local_files(classifier, source):
    # Content is sent for the three objects of a collage, and for the compressed tar and the nested zip.
    assert score_and_count_payloads(classifier, source) == PayloadCounts(references=6, contents=5)


def test_content_sent_for_modified_files(classifier, source):
    assert score_and_count_payloads(classifier, source, reset_modification_times).contents == 11


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot rename a directory that has an open file")
def test_content_sent_for_missing_files(classifier, source):
    assert score_and_count_payloads(classifier, source, move_directory).contents == 11


def test_driver_stops_sending_references_to_16_bit_files(classifier, tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "MAX_SHARD_OBJECTS", 1)
    monkeypatch.setattr(driver, "DECODE_BATCH_SIZE", 1)
    files = {
        f"{seed}.png": encode_image(draw_image(seed).astype(np.uint16) * (16 if seed else 2)) for seed in range(30)
    }
    files["truncated.png"] = encode_image(draw_image(2))[:99]
    counts = score_and_count_payloads(classifier, write_files(tmp_path, files))
    assert counts.references < 15
    assert counts.contents == 31
