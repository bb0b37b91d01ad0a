import numpy as np
import pytest
from helpers import get_reasons, inspect_sources, read_all_crops, write_files
from instruments import make_flowcam_run

CSV_EXPORT = "\n".join(
    [
        "Particle ID,Image X,Image Y,Image Width,Image Height,Image File,Area (µm²)",
        *(f"{index + 1},{40 * index},0,40,40,run_000001.tif,5" for index in range(3)),
    ]
)


def test_particles_cut_from_collage(tmp_path):
    images, files = make_flowcam_run()
    for source in (write_files(tmp_path, files), tmp_path / "run.lst"):
        crops = read_all_crops(source)
        assert [(crop.id, crop.sample) for crop in crops] == [(f"run_{number}", "run") for number in (1, 2, 3)]
        assert np.array_equal([crop.load() for crop in crops], images)


def test_invalid_lines_skipped(tmp_path):
    _, files = make_flowcam_run()
    files["run.lst"] += "4|100|0|40|40|run_000001.tif\n5|0|0|9|9|gone.tif\n6|0|0|9|9|../other.tif\n7|0|0"
    result = inspect_sources(write_files(tmp_path, files))
    assert result["objects"] == 3
    assert result["samples"][0]["unreadable"] == 4
    assert get_reasons(result) == {
        "run_4": "lies outside run_000001.tif",
        "run.lst, line 13": "gone.tif is not in the source",
        "run.lst, line 14": "../other.tif: its path leaves the source",
        "run.lst, line 15": "damaged or cut short",
    }


@pytest.mark.parametrize("table", [CSV_EXPORT.encode(), CSV_EXPORT.replace(",", ";").encode("latin-1")])
@pytest.mark.parametrize("has_list", [False, True])
def test_csv_export_counts_particles_once(tmp_path, table, has_list):
    images, files = make_flowcam_run()
    files |= {"run.csv": table, "cal_image_000001.tif": files["run_000001.tif"]}
    if not has_list:
        del files["run.lst"]
    for source in (write_files(tmp_path, files), tmp_path / "run.csv"):
        assert np.array_equal([crop.load() for crop in read_all_crops(source)], images)
    result = inspect_sources(tmp_path)
    assert result["skipped"] == []
    assert result["warnings"] == []
    assert len(result["samples"]) == 1


@pytest.mark.parametrize("path_template", ["{0}/{0}.flb", "{0}/library.flb"])
def test_library_gives_labels_not_samples(tmp_path, path_template):
    _, files = make_flowcam_run()
    list_with_repeated_id = files["run.lst"].replace("\n3|", "\n1|")
    collage = files["run_000001.tif"]
    for label in ("Tripos", "Ciliate"):
        write_files(tmp_path, {path_template.format(label): list_with_repeated_id, f"{label}/run_000001.tif": collage})
    result = inspect_sources(tmp_path)
    assert result["labels"] == {"Ciliate": 3, "Tripos": 3}
    assert result["samples"] == []
    assert len({crop.id for crop in read_all_crops(tmp_path)}) == 6


@pytest.mark.parametrize(
    ("filename", "summary"),
    [
        (
            "run_run_summary.txt",
            "\tVolume Processed: 0.5 ml\r\n\tFluid Volume Imaged: 0.1250 ml\r\n\tStart:  2024-06-01 09:30:00\r\n",
        ),
        ("run_run_summary.txt", "Fluid Volume Imaged: 125,0 µl\nStart: 01.06.2024 09:30\n"),
        ("run_summary.csv", "Start Time,2024-06-01 09:30:00\nVolume Aspirated ml,9\nSample Volume Imaged ml,0.125\n"),
    ],
)
def test_summary_volume_and_time(tmp_path, filename, summary):
    _, files = make_flowcam_run()
    for source in (write_files(tmp_path, files | {filename: summary}), tmp_path / "run.lst"):
        result = inspect_sources(source)
        (sample,) = result["samples"]
        assert sample["volume_ml"] == 0.125
        assert sample["time"] == "2024-06-01T09:30:00"
        assert result["warnings"] == []


def test_sample_table_matches_nested_run(tmp_path):
    _, files = make_flowcam_run()
    write_files(tmp_path / "2024/run", files)
    write_files(tmp_path, {"samples.csv": "sample,volume_ml,Pixel size (µm)\nRUN,2,1.5\n"})
    assert [sample["volume_ml"] for sample in inspect_sources(tmp_path)["samples"]] == [2]
    assert {crop.pixel_um for crop in read_all_crops(tmp_path)} == {1.5}


def test_real_run(samples):
    result = inspect_sources(samples / "formats/flowcam/morphocut")
    assert result["objects"] == 506
    assert result["skipped"] == []


def test_real_run_pixel_size(samples):
    assert {crop.pixel_um for crop in read_all_crops(samples / "formats/flowcam/morphocut")} == {1.813}


@pytest.mark.parametrize(
    ("is_enabled", "ratio", "table", "expected_ml"),
    [(0, 0.25, "", 0.5), (1, 1, "", 0.5), (1, 0.25, "", None), (1, 0.25, "sample,dilution_factor\nrun,4\n", 0.125)],
)
def test_diluted_run_volume(tmp_path, is_enabled, ratio, table, expected_ml):
    _, files = make_flowcam_run()
    files["run_run_summary.txt"] = "\tFluid Volume Imaged: 0.5 ml\r\n"
    files["run.ctx"] = f"[Fluid]\r\nUseDilutionCalculation={is_enabled}\r\nSampleDilution={ratio}\r\n"
    (sample,) = inspect_sources(write_files(tmp_path, files | {"samples.csv": table}))["samples"]
    assert sample["volume_ml"] == expected_ml
    assert bool(sample["warnings"]) == (expected_ml is None)


def test_cla_labels(tmp_path):
    _, files = make_flowcam_run(4)
    blank_scheme = ["Blanks", 1, "Blank", "OR", 0, 1, 2]
    taxon_scheme = ["Taxa", 2, "Tripos", "OR", 1, "big.flr", 2, 1, 4, "Débris", "OR", 0, 2, 3, 4]
    files["run.cla"] = "\r\n".join(map(str, ["v3", 2, *blank_scheme, *taxon_scheme])).encode("latin-1")
    for source in (write_files(tmp_path, files), tmp_path / "run.lst"):
        assert [crop.label for crop in read_all_crops(source)] == ["Tripos", None, "Débris", None]
    reasons = " ".join(warning["reason"] for warning in inspect_sources(tmp_path)["warnings"])
    for expected in ("'Blanks' is not used", "before training: Tripos", "both Tripos and Débris"):
        assert expected in reasons


def test_truncated_cla_gives_no_labels(tmp_path):
    _, files = make_flowcam_run()
    result = inspect_sources(write_files(tmp_path, files | {"run.cla": "v3\n1\nTaxa\n1\nTripos\nOR\n0\n2\n1"}))
    assert (result["objects"], result["labels"]) == (3, {})
    assert "cut short" in get_reasons(result)["run.cla"]


def test_total_row_is_no_particle(tmp_path):
    _, files = make_flowcam_run()
    del files["run.lst"]
    result = inspect_sources(write_files(tmp_path, files | {"run.csv": f"{CSV_EXPORT}\nTotal,,,,,,15"}))
    assert [(sample["objects"], sample["unreadable"]) for sample in result["samples"]] == [(3, 0)]
    assert "'Total' is not used" in get_reasons(result, "warnings")["run.csv, line 5"]
