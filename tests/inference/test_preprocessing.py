"""Decoding, footer removal and measurement, as seen through `classify`."""

import cv2
import numpy as np
import pandas as pd
import pytest
from helpers import draw_image, encode_image, read_csv, write_files
from instruments import add_footer, make_ecotaxa_export, render_solid

from planktosift.cli.inference import classify_sources
from planktosift.errors import UsageError
from planktosift.imaging.sizes import SIZE_COLUMNS

SPHERE = render_solid("spheroid", 40, 40)[0]


@pytest.fixture
def sphere_source(trained, tmp_path, monkeypatch):
    """Three spheres, with a pixel size from an EcoTaxa table, from a sample table, and without one."""
    files = make_ecotaxa_export({"scanned": (SPHERE, "", "")}, "z/ecotaxa.tsv", process_pixel=10)
    files |= {
        "st1/a.png": encode_image(SPHERE),
        "b.png": encode_image(SPHERE),
        "samples.csv": "sample,pixel_um\nst1,2\n",
    }
    monkeypatch.chdir(trained)
    return str(write_files(tmp_path / "in", files))


def test_sizes_empty_without_pixel_size(sphere_source, tmp_path, capsys):
    classify_sources([sphere_source], str(tmp_path / "p.csv"), sizes=True)
    assert read_csv(tmp_path / "p.csv").set_index("id").loc["b.png", list(SIZE_COLUMNS)].tolist() == [""] * 5
    assert "1 objects have no sizes" in capsys.readouterr().out


def test_sizes_use_per_object_pixel_size(sphere_source, tmp_path):
    classify_sources([sphere_source], str(tmp_path / "p.parquet"), sizes=True, pixel_um=0.5)
    table = pd.read_parquet(tmp_path / "p.parquet").set_index("id")
    assert table.diameter_um.to_dict() == pytest.approx({"scanned": 400, "st1/a.png": 80, "b.png": 20}, rel=0.02)
    assert table.biovolume_um3["b.png"] == pytest.approx(4189, rel=0.05)


def test_output_cannot_overwrite_sample_table(sphere_source):
    with pytest.raises(UsageError, match="would destroy it"):
        classify_sources([sphere_source], f"{sphere_source}/samples.csv")


def test_score_ignores_gray_footer(classifier, tmp_path):
    image = render_solid("spheroid", 60, 30, field=255, noise=0)[0]
    files = {"plain.png": encode_image(image), "footer.png": encode_image(add_footer(image, ink=85))}
    scores = classifier.classify(write_files(tmp_path, files)).set_index("id").anomaly_score
    assert scores["footer.png"] == pytest.approx(scores["plain.png"], rel=1e-3)


def test_score_ignores_pixel_above_12_bits(classifier, tmp_path):
    image = render_solid("spheroid", 60, 30, field=40, ink=200)[0] * np.uint16(16)
    for max_value in (4000, 4200):
        image[40, 40] = max_value
        write_files(tmp_path, {f"{max_value}.tif": encode_image(image, "TIFF")})
    scores = classifier.classify(tmp_path).set_index("id").anomaly_score
    assert scores["4200.tif"] == pytest.approx(scores["4000.tif"], rel=0.02)


def test_large_jpeg_file_and_bytes_score_equally(classifier, tmp_path):
    image = cv2.resize(np.pad(draw_image(), 8, "edge"), (900, 863), interpolation=cv2.INTER_CUBIC)
    content = encode_image(image, "JPEG")
    assert classifier.bundle.preprocessing.preprocess_downscaled(content) is not None
    scores = classifier.classify([content, write_files(tmp_path, {"a.jpg": content})]).anomaly_score
    assert scores[0] == scores[1]
