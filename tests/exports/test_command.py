"""`planktosift export` with a trained model."""

import json

import h5py
import pytest
from helpers import draw_image, read_all_crops, read_csv, run_cli, write_files
from instruments import BIN_NAME, make_ifcb_bin

from planktosift.config.params_file import set_params
from planktosift.exports.objects import export_objects
from planktosift.imaging.sizes import measure_sizes
from planktosift.workspace.layout import Workspace


@pytest.fixture(scope="module")
def source(classifier, tmp_path_factory):
    taxa_rows = "".join(f"{name},Biota,1\n" for name in classifier.bundle.classes)
    files = make_ifcb_bin([draw_image(seed) for seed in range(5)]) | {
        "samples.csv": f"sample,lat,lon\n{BIN_NAME},1,2\n",
        "taxa.csv": "label,scientificName,scientificNameID\n" + taxa_rows,
    }
    return write_files(tmp_path_factory.mktemp("source"), files)


@pytest.fixture
def run_export(trained, source, tmp_path):
    def run_export(export_format, output_name):
        output = tmp_path / output_name
        run_cli("export", export_format, source, "--out", output, "--taxa", source / "taxa.csv", cwd=trained)
        return output

    return run_export


def test_export_ecotaxa(run_export, classifier, source):
    output = run_export("ecotaxa", "out.zip")
    assert classifier.classify(output).label.tolist() == classifier.classify(source).label.tolist()


def test_export_dwc(run_export):
    assert run_export("dwc", "out.zip").is_file()


def test_export_ifcb(run_export, classifier, source):
    expected = classifier.classify(source)
    with h5py.File(run_export("ifcb", "out") / f"{BIN_NAME}_class.h5") as file:
        labels = list(file["class_name"].asstr())
    assert labels == expected.label.where(expected.verdict != "unknown", "unknown").tolist()


def test_export_folders(run_export, classifier, source):
    table = read_csv(run_export("folders", "out") / "predictions.csv")
    assert table.verdict.tolist() == classifier.classify(source).verdict.tolist()


def test_inspect_reports_bin_volume(source):
    assert json.loads(run_cli("inspect", source, "--json").stdout)["samples"][0]["volume_ml"] == pytest.approx(3.3)


def test_ecotaxa_includes_sizes(workspace, source):
    set_params(workspace / "params.yaml", ["image.pixel_um=2"])
    output = workspace / "out.zip"
    export_objects(Workspace(workspace), "ecotaxa", [str(source)], str(output), model="champion", samples=None)
    row = next(crop.ecotaxa for crop in read_all_crops(output) if crop.id == f"{BIN_NAME}_00001")
    expected_length = 2 * measure_sizes(draw_image(0)).length
    assert float(row.cells["object_planktosift_length_um"]) == pytest.approx(expected_length, abs=1e-3)
    assert row.types["object_planktosift_biovolume_um3"] == "[f]"
