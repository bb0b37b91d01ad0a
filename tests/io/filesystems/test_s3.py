"""S3 sources and outputs, tested against SeaweedFS on loopback."""

import io
import os
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
from botocore.awsrequest import AWSResponse
from helpers import (
    draw_image,
    encode_image,
    find_free_port,
    inspect_sources,
    read_all_crops,
    read_csv,
    report_object_counts,
    run_cli,
    run_dvc,
    run_git,
    write_files,
    write_zip,
)
from instruments import BIN_NAME, make_ecotaxa_export, make_flowcam_run, make_ifcb_bin
from s3_server import run_flaky_proxy, run_seaweedfs, upload_files
from systems import sanitize_filename
from urllib3 import HTTPResponse

from planktosift.errors import InputError, StorageError, UnreadableError, UsageError
from planktosift.io import s3
from planktosift.io.filesystems import bucket, open_filesystem
from planktosift.io.outputs import check_output_is_not_input, create_output_directory, create_output_file
from planktosift.io.readers import compute_source_fingerprint
from planktosift.labels.log import open_log
from planktosift.monitoring import scanner
from planktosift.monitoring.watcher import watch_sources
from planktosift.workspace.layout import Workspace

pytestmark = pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS (weed) is not on PATH")
PNG = encode_image(draw_image())


@pytest.fixture(scope="module")
def s3_port(tmp_path_factory):
    with run_seaweedfs(tmp_path_factory.mktemp("s3")) as port:
        yield port


@pytest.fixture(autouse=True)
def reset_client(s3_port):
    s3.get_client.cache_clear()


def test_listing_pagination_and_prefix():
    upload_files("many-more", {"a/1.png": PNG})
    images = {f"{'ab'[index % 2]}/{index}.png": PNG for index in range(1100)}
    source = upload_files("many", images | {"a/cut.png": PNG[:99], "a/.DS_Store": b""})
    result = inspect_sources(source)
    assert result["labels"] == {"a": 550, "b": 550}
    assert len(result["skipped"]) == 1


def test_fingerprint_changes_with_content():
    source = upload_files("changing", {"a/0.png": PNG, "a/1.png": PNG})
    previous_fingerprint = compute_source_fingerprint(source)
    upload_files("changing", {"a/0.png": encode_image(draw_image(1))})
    assert compute_source_fingerprint(source) != previous_fingerprint


def test_formats_match_local(tmp_path):
    image_path = "i/" + sanitize_filename("é #1?+.png")
    export_zip = write_zip(tmp_path / "e.zip", make_ecotaxa_export({"x": (draw_image(), "egg<other", "validated")}))
    files = {
        **make_ifcb_bin([draw_image(1)]),
        **make_flowcam_run()[1],
        "e.zip": export_zip.read_bytes(),
        image_path: PNG,
        "labels.csv": f"path,label\n{image_path},007\n",
    }
    url = upload_files("mixed", files)
    directory = write_files(tmp_path / "mixed", files)
    expected_counts = {"": 6, f"/{BIN_NAME}.roi": 1, "/run.lst": 3, "/e.zip": 1, "/labels.csv": 1, f"/{image_path}": 1}
    for path, expected_count in expected_counts.items():
        remote_crops = read_all_crops(url + path)
        assert len(remote_crops) == expected_count
        for remote, local in zip(remote_crops, read_all_crops(f"{directory}{path}"), strict=True):
            assert (remote.id, remote.label, remote.sample) == (local.id, local.label, local.sample)
            assert np.array_equal(remote.load(), local.load())


def test_output_directory_upload():
    with create_output_directory("s3://lab/sorted", must_be_empty=True) as directory:
        write_files(directory, {"taxon/a/1.png": PNG})
    assert [crop.id for crop in read_all_crops("s3://lab/sorted")] == ["taxon/a/1.png"]
    with pytest.raises(UsageError, match="not empty"), create_output_directory("s3://lab/sorted", must_be_empty=True):
        pass


def test_interrupted_output_not_uploaded():
    with pytest.raises(KeyboardInterrupt), create_output_file("s3://lab/half.csv", ".csv") as path:
        path.write_text("half")
        raise KeyboardInterrupt
    with pytest.raises(InputError, match="no such object"):
        open_filesystem("s3://lab/half.csv")


@pytest.fixture(scope="module")
def labelled_url(s3_port, labelled):
    files = {path.relative_to(labelled).as_posix(): path.read_bytes() for path in labelled.rglob("*.png")}
    return upload_files("labelled", files)


def test_classify_from_and_to_s3(labelled_url, labelled, trained, classifier, tmp_path):
    run_cli("classify", labelled_url, "--out", "s3://lab/out/p.parquet", cwd=trained)
    s3.get_client().download_file("lab", "out/p.parquet", str(tmp_path / "p.parquet"))
    expected = classifier.classify(labelled).assign(source=labelled_url)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "p.parquet"), expected)


def test_ingest_from_s3(labelled_url, trained, tmp_path):
    run_cli("init", tmp_path / "w", "--data", labelled_url)
    run_cli("stage", "ingest", cwd=tmp_path / "w")
    assert "Packed" in run_dvc(tmp_path / "w", "repro", "split").output
    actual, expected = (pd.read_parquet(root / "data/packed/index.parquet") for root in (tmp_path / "w", trained))
    assert actual[["id", "label"]].equals(expected[["id", "label"]])


def test_interrupted_download_retried(s3_port):
    content = np.random.default_rng(0).bytes(3_000_000)
    source = upload_files("large", {"a.roi": content})
    byte_limits = iter([0, 1_500_000, 0, 100_000])
    with run_flaky_proxy(s3_port, byte_limits):
        filesystem = open_filesystem(source)
        assert [filesystem.read_bytes(file) for file in filesystem.list_files()] == [content]
    assert next(byte_limits, None) is None


def test_outage_is_fatal(monkeypatch):
    (crop,) = read_all_crops(upload_files("outage", {"a.png": PNG}))
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{find_free_port()}")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    s3.get_client.cache_clear()
    with pytest.raises(StorageError, match=r"s3://lab/outage/a\.png: Could not connect") as raised:
        crop.load()
    assert not isinstance(raised.value, UnreadableError)


@pytest.mark.parametrize(
    ("source", "environment", "message"),
    [("s3://gone/x", {}, "NoSuchBucket"), ("s3://lab/x", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "AWS credentials")],
)
def test_wrong_bucket_or_credentials(source, environment, message):
    assert message in run_cli("inspect", source, env=os.environ | environment, ok=False).stderr


def test_watch_incremental_and_full_listing(workspace, monkeypatch):
    def count_scored_objects():
        return watch_sources(Workspace(workspace), ["s3://lab/stream"], rescore=False).verdict_counts.total()

    assert count_scored_objects() == 0
    upload_files("stream", {"b/1.png": PNG} | make_ifcb_bin([draw_image(1), draw_image(2)]))
    assert count_scored_objects() == 3
    assert count_scored_objects() == 0
    # An incremental listing starts after the last key, so it finds c/1.png but not a/late.png.
    monkeypatch.setattr(scanner, "MAX_KEYS_FOR_FULL_LISTING", 2)
    upload_files("stream", {"a/late.png": encode_image(draw_image(3)), "c/1.png": encode_image(draw_image(4))})
    assert count_scored_objects() == 1
    monkeypatch.setattr(scanner, "FULL_SCAN_INTERVAL_SECONDS", 0)
    assert count_scored_objects() == 1
    assert report_object_counts(workspace) == {BIN_NAME: 2, "a": 1, "b": 1, "c": 1}


def test_clone_pulls_data_labels_and_champion(workspace, labelled, tmp_path):
    write_files(tmp_path, {"a.csv": "id,label\nNA/0-1.png,007\n"})
    run_cli("label", tmp_path / "a.csv", "--source", labelled, cwd=workspace)
    run_dvc(workspace, "repro", "answers")
    run_dvc(workspace, "remote", "add", "--default", "backup", "s3://lab/dvc")
    run_dvc(workspace, "push")
    run_git("add", ".", cwd=workspace)
    run_git("-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m.", cwd=workspace)
    clone = tmp_path / "clone"
    run_git("clone", workspace, clone)
    run_dvc(clone, "pull")

    assert (clone / "data/packed/images.npy").read_bytes() == (workspace / "data/packed/images.npy").read_bytes()
    with open_log(Workspace(clone)) as log:
        assert list(log.get_labels().values()) == ["007"]
    for root in (workspace, clone):
        run_cli("classify", labelled / "NA", "--out", "p.csv", cwd=root)
    assert read_csv(clone / "p.csv").anomaly_score.equals(read_csv(workspace / "p.csv").anomaly_score)
    assert "Version 1 is now the champion" in run_cli("stage", "register", cwd=clone).output


def test_overwriting_input_rejected():
    url = upload_files("guarded", {"labels.csv": b"path,label\n", "p.csv": b"id,verdict,anomaly_score\n"})
    for source in (url, f"{url}/", f"{url}/labels.csv"):
        with pytest.raises(UsageError, match="would destroy it"):
            check_output_is_not_input(f"{url}/labels.csv", [source])
    for output_name in ("p.csv", "labels"):
        check_output_is_not_input(f"{url}/{output_name}", [url])


def test_unpickled_bin_range_reads(monkeypatch):
    images = [draw_image(seed) for seed in range(4)]
    crops = read_all_crops(upload_files("ranges", make_ifcb_bin(images)))
    monkeypatch.setattr(bucket, "RANGE_REQUEST_BYTES", 1000)
    loaders = pickle.loads(pickle.dumps([crop.load for crop in crops]))
    for image, load in zip(reversed(images), reversed(loaders), strict=True):
        assert np.array_equal(load(), image)


def test_fast_download_and_fallback(s3_port, caplog):
    unchanged, replaced = read_all_crops(upload_files("small", {"é #1?+.png": PNG, "ü.png": PNG}))
    filesystem = unchanged.original.filesystem
    boto3_requests = []
    s3.get_client().meta.events.register(
        "before-send.s3.GetObject", lambda request, **_: boto3_requests.append(request)
    )
    with caplog.at_level("DEBUG"):
        assert filesystem.fetch_bytes(unchanged.original.file) == PNG
    assert boto3_requests == []
    assert "Signature" not in caplog.text, "a signed URL in a log would grant access to the object"
    upload_files("small", {"ü.png": PNG[::-1]})
    with pytest.raises(UnreadableError, match="replaced since it was listed"):
        filesystem.fetch_bytes(replaced.original.file)
    with run_flaky_proxy(s3_port, iter([0])):
        assert filesystem.fetch_bytes(unchanged.original.file) == PNG


def test_archived_objects_skipped(monkeypatch):
    files = dict.fromkeys(["a/1.png", "a/cold.png", "cold.zip", "cold_samples.csv", "cold.tsv", "cold.lst"], PNG)
    source = upload_files("tiers", files)

    # SeaweedFS has no archive tier, so Amazon's response is mocked for the cold keys.
    def mock_response(request, **_):
        if request.method == "GET" and "/cold" in request.url:
            body = b"<Error><Code>InvalidObjectState</Code><Message>Archived</Message></Error>"
            return AWSResponse(request.url, 403, {}, HTTPResponse(io.BytesIO(body), preload_content=False))

    s3.get_client().meta.events.register("before-send.s3.GetObject", mock_response)
    monkeypatch.setattr(s3, "download_small_object", lambda bucket, key, etag: None if "/cold" in key else PNG)
    result = inspect_sources(source)
    assert result["objects"] == 1
    assert {entry["path"] for entry in result["skipped"] if "archived" in entry["reason"]} == set(files) - {"a/1.png"}
