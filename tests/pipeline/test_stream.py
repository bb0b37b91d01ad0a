"""The stage `stream`, which draws unlabelled images for training."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import encode_image, write_files, write_zip

from planktosift.config.params import validate_params
from planktosift.imaging.digests import compute_image_digest
from planktosift.imaging.preprocessing import Preprocessing
from planktosift.io.json_files import write_json
from planktosift.pipeline.run_options import RunOptions, publish_run_options
from planktosift.pipeline.stages import STAGE_VERSIONS, stream
from planktosift.terminal import redirect_log
from planktosift.training_data import stream_sample
from planktosift.training_data.artifacts import StreamDataset
from planktosift.training_data.stream_files import list_reconnected_sources
from planktosift.workspace.layout import Workspace

PREPROCESSING = Preprocessing(16, 1, False)


def generate_noise(seed):
    return np.random.default_rng(seed).integers(100, 200, (12, 20), np.uint8)


def encode_files(directory, seeds):
    return {f"{directory}/{seed}.png": encode_image(generate_noise(seed)) for seed in seeds}


def write_roles(workspace, roles):
    rows = [(str(seed), name, compute_image_digest(generate_noise(seed)), role) for seed, (name, role) in roles.items()]
    pd.DataFrame(rows, columns=["id", "label", "digest", "role"]).to_parquet(workspace.roles)


def run_stream_stage(workspace, image_count, sources=("inbox",), seed=0):
    messages = []
    with redirect_log(messages.append):
        stream.run(
            workspace, validate_params({"watch.sources": list(sources), "train.unlabelled": image_count, "seed": seed})
        )
    return StreamDataset(workspace).table, " ".join(messages)


@pytest.fixture
def workspace(tmp_path):
    workspace = Workspace(tmp_path)
    write_json(workspace.preprocessing, {"size": 16, "channels": 1, "align": False})
    workspace.roles.parent.mkdir()
    write_json(workspace.junk, [])
    workspace.fingerprints.mkdir(parents=True)
    write_roles(workspace, {999: ("a", "train")})
    write_files(tmp_path / "inbox", encode_files("may", range(100)) | encode_files("june", range(100, 105)))
    write_zip(tmp_path / "inbox/july.zip", encode_files("july", range(200, 240)))
    return workspace


def test_draw_is_balanced_seeded_and_preprocessed(workspace):
    table, _ = run_stream_stage(workspace, 45)
    assert table["sample"].value_counts().to_dict() == {"may": 20, "july": 20, "june": 5}
    assert set(table["sample"][:3]) == {"may", "june", "july"}
    for name, digest, input_image in zip(
        table.id, table.digest, np.array(StreamDataset(workspace).images), strict=True
    ):
        pixels = generate_noise(int(name.split("/")[1].removesuffix(".png")))
        assert digest == compute_image_digest(pixels)
        assert (input_image == PREPROCESSING(pixels)).all()
    assert set(run_stream_stage(workspace, 45, seed=1)[0].id) != set(table.id)
    (workspace.root / "inbox").rename(workspace.root / "moved")
    assert run_stream_stage(workspace, 45, ["moved"])[0].equals(table)


def test_draw_excludes_labelled_images_and_duplicates(workspace):
    write_files(
        workspace.root / "inbox",
        {f"turned/{seed}.bmp": encode_image(np.rot90(generate_noise(seed)), "BMP") for seed in range(60)},
    )
    write_files(workspace.root / "inbox", {"may/broken.png": b"no image"})
    roles = ["test", "calibration", "audit", "particle", "novel", "unused", "train"]
    write_roles(workspace, {seed: ("a", roles[seed % 7]) for seed in range(50)} | {50: ("", "unused")})
    assert len(run_stream_stage(workspace, 80)[0]) == 80
    unlabelled_seeds = [*range(50, 105), *range(200, 240)]
    assert sorted(run_stream_stage(workspace, 1000)[0].digest) == sorted(
        compute_image_digest(generate_noise(seed)) for seed in unlabelled_seeds
    )


def test_draw_is_stable_as_stream_grows(workspace):
    before, _ = run_stream_stage(workspace, 45)
    write_files(workspace.root / "inbox", encode_files("august", range(300, 350)))
    assert run_stream_stage(workspace, 45)[0].equals(before)

    answered_seed = int(before.id[0].split("/")[1].removesuffix(".png"))
    write_roles(workspace, {answered_seed: ("a", "audit")})
    assert set(run_stream_stage(workspace, 45)[0].digest) == set(before.digest[1:])

    with publish_run_options(workspace, RunOptions(redraw_stream=True)):
        after, _ = run_stream_stage(workspace, 45)
    assert len(after) == 45
    assert (after["sample"] == "august").sum() in (13, 14)
    assert after.digest[after["sample"] != "august"].isin(before.digest).sum() >= 30


def test_offline_source_keeps_its_images(workspace):
    table, output = run_stream_stage(workspace, 500, ["inbox", "share"])
    assert len(table) == 145
    assert "share: no such folder" in output
    assert "goes on without it" in output
    assert not list_reconnected_sources(workspace)
    write_files(workspace.root / "share", encode_files("may", range(400, 410)))
    assert list_reconnected_sources(workspace) == ["share"]
    assert len(run_stream_stage(workspace, 500, ["inbox", "share"])[0]) == 155

    shutil.rmtree(workspace.root / "share/may")
    write_roles(workspace, {400: ("a", "test")})
    table, output = run_stream_stage(workspace, 500, ["inbox", "share"])
    assert len(table) == 154
    assert "the folder is empty" in output
    assert "uses the 9 images" in output


def test_large_stream_is_partly_opened(workspace, monkeypatch):
    monkeypatch.setattr(stream_sample, "INITIAL_UNIT_COUNT", 4)
    for day in range(30):
        write_files(workspace.root / "days", encode_files(f"2024/{day}", range(1000 + 10 * day, 1010 + 10 * day)))
    assert run_stream_stage(workspace, 12, ["days"])[0]["sample"].value_counts().tolist() == [3] * 4
    assert len(run_stream_stage(workspace, 100, ["days"])[0]) == 100


@pytest.mark.parametrize(("image_count", "sources"), [(0, ["inbox"]), (50, [])])
def test_no_stream_gives_empty_dataset(workspace, image_count, sources):
    table, output = run_stream_stage(workspace, image_count, sources)
    assert table.empty
    assert not output
    assert StreamDataset(workspace).images.shape == (0, 16, 16, 1)
    assert not StreamDataset(workspace).hash


def test_draw_reads_instrument_formats(workspace, samples):
    table, output = run_stream_stage(
        workspace, 60, [str(samples / "formats" / kind) for kind in ("ifcb", "ecotaxa", "flowcam")]
    )
    assert set(table.source) == {0, 1, 2}, output


def test_new_stage_version_redraws(workspace, monkeypatch):
    run_stream_stage(workspace, 45)
    write_files(workspace.root / "inbox", encode_files("august", range(300, 350)))
    monkeypatch.setitem(STAGE_VERSIONS, "stream", STAGE_VERSIONS["stream"] + 1)
    assert "august" in set(run_stream_stage(workspace, 45)[0]["sample"])
