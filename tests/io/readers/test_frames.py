"""Whole frames and collages must never count as objects."""

import numpy as np
import pytest
from helpers import draw_image, encode_image, get_reasons, inspect_sources, read_all_crops, write_files, write_zip
from instruments import make_ecotaxa_export, make_flowcam_run

from planktosift.errors import InputError

PNG = encode_image(draw_image())


def make_frame(seed, shape=(600, 810), object_count=5):
    rng = np.random.default_rng(seed)
    pixels = (np.linspace(170, 210, shape[1]) + rng.normal(0, 2, shape)).astype(np.uint8)
    for top, left in rng.integers(0, shape if object_count > 1 else 100, (object_count, 2)):
        pixels[top : top + 10, left : left + 14] = 60
    return encode_image(pixels, "JPEG")


def make_collage():
    return encode_image(np.hstack([np.pad(draw_image(seed)[:40, :40].clip(1), 2) for seed in range(6)]))


def test_instrument_frames_excluded(tmp_path):
    run = "2024-06-01/st1/a1"
    planktoscope_objects = {"o1": (draw_image(), "", ""), "o2": (draw_image(1), "", "")}
    files = {
        "pi10/1450/RawImages/pia1.tif": PNG,
        "pi10/1450/Background.tif": PNG,
        "pi10/1450/HitsMisses.txt": "4,12",
        **dict.fromkeys([f"scope/img/{run}/1.jpg", f"scope/clean/{run}/1/mask.jpg"], make_frame(0)),
        **make_ecotaxa_export(planktoscope_objects, f"scope/objects/{run}/ecotaxa_a1.tsv"),
        **dict.fromkeys(["cam/rawfile_000001.tif", "cam/cal_image_000001.tif"], make_frame(1)),
        **{f"early/{name}": content for name, content in make_flowcam_run()[1].items() if name != "run.lst"},
    }
    write_files(tmp_path, files)
    (tmp_path / "scope/export/ecotaxa").mkdir(parents=True)
    write_zip(tmp_path / "scope/export/ecotaxa/ecotaxa_a1.zip", make_ecotaxa_export(planktoscope_objects))
    assert [crop.id for crop in read_all_crops(tmp_path)] == ["o1", "o2", "pi10/1450/RawImages/pia1.tif"]
    reasons = get_reasons(inspect_sources(tmp_path))
    assert "whole FlowCam frame" in reasons["cam/rawfile_000001.tif"]
    assert "collage" in reasons["early/run_000001.tif"]


@pytest.mark.parametrize(
    ("files", "description"),
    [
        ({"1.jpg": make_frame(0), "2.jpg": make_frame(1)}, "a whole frame"),
        ({"1.jpg": make_frame(0, object_count=1), "2.jpg": make_frame(1, object_count=1)}, "a whole frame"),
        ({"1.jpg": make_frame(0, (600, 800))}, "a whole frame"),
        ({"1.jpg": make_frame(0, (600, 800), object_count=400)}, "a whole frame"),
        ({"sheet.png": make_collage()}, "a collage"),
    ],
)
def test_frames_rejected_unless_listed(tmp_path, files, description):
    with pytest.raises(InputError, match=f"looks like {description}"):
        read_all_crops(write_files(tmp_path, files))
    write_files(tmp_path, {"t.csv": "path,label\n" + "".join(f"{path},a\n" for path in files)})
    assert len(read_all_crops(tmp_path)) == len(files)


@pytest.mark.parametrize("zoom", [1, 10])
def test_large_equal_size_crops_accepted(tmp_path, zoom):
    for seed in range(3):
        image = np.kron(draw_image(seed)[:48, :48], np.ones((zoom, zoom), np.uint8))
        padding = [(300 - len(image) // 2,) * 2, (400 - len(image) // 2,) * 2]
        write_files(tmp_path, {f"{seed}.png": encode_image(np.pad(image, padding, constant_values=image[0, 0]))})
    assert len(read_all_crops(tmp_path)) == 3
