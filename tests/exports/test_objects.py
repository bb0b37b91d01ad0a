import csv
import io
import re
import zipfile
from datetime import UTC, datetime

import h5py
import numpy as np
import pytest
from helpers import draw_image, encode_image, read_all_crops, read_csv, write_files, write_zip
from hypothesis import given
from hypothesis import strategies as st
from instruments import BIN_NAME, make_ecotaxa_export, make_flowcam_run, make_ifcb_bin
from PIL import Image
from systems import WINDOWS

from planktosift.errors import UsageError
from planktosift.exports import ExportJob, write_export
from planktosift.exports.ifcb import to_ascii_labels
from planktosift.exports.job import ExportedAnswer
from planktosift.io.filenames import decode_filename, encode_filename
from planktosift.io.predictions import Prediction, ScoredCrop
from planktosift.io.readers import read_sources
from planktosift.io.records import ReadReport

CLASSES = ["egg<other", "Ceratium/Tripos", "Écaille", "NA", "007", "=cmd", "..", "dirt"]
# One object for each class, and a ninth that is unknown.
VERDICTS = ["taxon"] * 7 + ["junk", "unknown"]
IMAGES = [draw_image(seed) for seed in range(9)]
EMPTY_BIN_NAME = "D20240301T000000_IFCB001"
ANSWERED_ID = f"{BIN_NAME}_00010"


def export_fixed_predictions(export_format, sources, output, **job_options):
    """Export predictions that cycle through VERDICTS and CLASSES."""
    read_report = ReadReport()

    def iter_scored_crops():
        for index, crop in enumerate(read_sources(list(map(str, sources)), read_report)):
            read_report.count_crop(crop)
            class_index = index % 9 % 8
            probabilities = np.roll([0.65] + [0.05] * 7, class_index)
            values = VERDICTS[index % 9], CLASSES[class_index], 0.65, index / 2, "3"
            prediction = Prediction(crop.id, crop.source, crop.sample, *values)
            yield ScoredCrop(crop, prediction, probabilities, np.zeros(1), None)

    job = ExportJob(CLASSES, {name: name == "dirt" for name in CLASSES}, "3", read_report, **job_options)
    return write_export(export_format, iter_scored_crops(), str(output), job)


def get_answer(scored):
    if scored.crop.id != ANSWERED_ID:
        return None
    return ExportedAnswer("007", "tester", datetime(2024, 5, 6, 7, 8, 9, tzinfo=UTC))


def read_ecotaxa_archive(path):
    """Assert the rules of EcoTaxa's import, and return the rows by object id."""
    row_by_id = {}
    with zipfile.ZipFile(path) as archive:
        for name in (name for name in archive.namelist() if name.endswith(".tsv")):
            assert re.fullmatch(r"ecotaxa_[a-z0-9_]+\.tsv", name)
            assert archive.read(name).startswith(b"\xef\xbb\xbf")
            types, *rows = csv.DictReader(io.StringIO(archive.read(name).decode("utf-8-sig")), delimiter="\t")
            levels = {column.split("_")[0] for column in types}
            assert levels <= {"img", "object", "sample", "acq", "process"}
            assert all(f"{level}_id" in types for level in levels - {"img"})
            assert set(types.values()) <= {"[t]", "[f]"}
            for row in rows:
                assert Image.open(archive.open(row["img_file_name"])).format in ("PNG", "JPEG")
                status = "validated" if row.get("object_annotation_person_name") else "predicted"
                assert row["object_annotation_status"] == (status if row["object_annotation_category"] else "")
                assert re.fullmatch(r"\d{8}", row.get("object_date", "0" * 8))
                assert re.fullmatch(r"\d{6}", row.get("object_time", "0" * 6))
                assert all(np.isfinite(float(row[column] or 0)) for column in types if types[column] == "[f]")
                assert max(map(len, row.values())) <= 250
                assert row["object_id"] not in row_by_id
                row_by_id[row["object_id"]] = row
    return row_by_id


@pytest.fixture
def bins(tmp_path):
    return write_files(tmp_path / "bins", make_ifcb_bin([None, *IMAGES]) | make_ifcb_bin([], EMPTY_BIN_NAME))


def test_ecotaxa_exports_all_source_types(bins, tmp_path):
    files = {"a.tif": encode_image(IMAGES[0], "TIFF"), f"{'x' * 200}/{'y' * 99}.png": encode_image(IMAGES[0])}
    # By default, a path on Windows has at most 260 characters.
    image_sources = [(write_zip if WINDOWS else write_files)(tmp_path / name, files) for name in "ab"]
    flowcam_source = write_files(tmp_path / "run", make_flowcam_run()[1])
    summary = export_fixed_predictions("ecotaxa", [bins, *image_sources, flowcam_source], tmp_path / "out.zip")
    row_by_id = read_ecotaxa_archive(tmp_path / "out.zip")
    bin_rows = [row_by_id[f"{BIN_NAME}_{roi_number:05}"] for roi_number in range(2, 11)]
    assert [row["object_annotation_category"] for row in bin_rows] == [*CLASSES, ""]
    expected = {"object_date": "20240229", "object_time": "093000", "object_planktosift_anomaly_score": "4.0"}
    assert bin_rows[8].items() >= expected.items()
    assert len(row_by_id) == 16
    assert {"a.tif", "a.tif~2"} < row_by_id.keys()
    assert "Gave 3 a new id" in summary
    assert np.array_equal(read_all_crops(tmp_path / "out.zip")[0].load(), IMAGES[0])


def test_ecotaxa_omits_reviewed_objects(tmp_path):
    status_by_id = {"validated": "validated", "dubious": "dubious", "predicted": "predicted", "new": ""}
    objects = {name: (IMAGES[index], "Calanus", status) for index, (name, status) in enumerate(status_by_id.items())}
    source = write_files(tmp_path / "in", make_ecotaxa_export(objects))
    export_fixed_predictions("ecotaxa", [source], tmp_path / "out.zip")
    assert read_ecotaxa_archive(tmp_path / "out.zip").keys() == {"predicted", "new"}


def test_ecotaxa_preserves_source_columns(tmp_path):
    cells = {"object_date": "20140420", "object_time": "420", "object_area": 2.5, "acq_id": "scan", "acq_gain": "x"}
    source = write_files(tmp_path / "in", make_ecotaxa_export({"new": (IMAGES[0], "Calanus", "")}, **cells))
    export_fixed_predictions("ecotaxa", [source], tmp_path / "out.zip")
    row = read_ecotaxa_archive(tmp_path / "out.zip")["new"]
    assert row.items() >= (cells | {"object_time": "042000", "object_area": "2.5"}).items()


def test_ecotaxa_limits_free_columns(tmp_path):
    notes = {f"object_note{index}": "x" for index in range(20)}
    source = write_files(tmp_path / "in", make_ecotaxa_export({"o": (IMAGES[0], "Calanus", "predicted")}, **notes))
    export_fixed_predictions("ecotaxa", [source], tmp_path / "out.zip")
    assert sum("note" in column for column in read_ecotaxa_archive(tmp_path / "out.zip")["o"]) == 17


def test_ecotaxa_preserves_file_names_and_uvp_settings(tmp_path):
    files = make_ecotaxa_export({"o": (IMAGES[0], "Calanus", "predicted")})
    source = write_files(tmp_path / "in", files | {"compute_vignette.txt": "gamma=1"})
    export_fixed_predictions("ecotaxa", [source], tmp_path / "out.zip")
    assert read_ecotaxa_archive(tmp_path / "out.zip")["o"]["img_file_name"] in files
    assert zipfile.ZipFile(tmp_path / "out.zip").read("compute_vignette.txt") == b"gamma=1"


@pytest.mark.parametrize(
    ("name", "object_count"), [("ecotaxa/ecotaxa_back/import_various_states", 4), ("uvp/UVP6_example.zip", 15)]
)
def test_ecotaxa_round_trips_real_archives(samples, tmp_path, name, object_count):
    export_fixed_predictions("ecotaxa", [samples / "formats" / name], tmp_path / "out.zip")
    assert len(read_ecotaxa_archive(tmp_path / "out.zip")) == object_count


def test_ecotaxa_marks_answer_as_validated(bins, tmp_path):
    export_fixed_predictions("ecotaxa", [bins], tmp_path / "out.zip", get_answer=get_answer)
    row = read_ecotaxa_archive(tmp_path / "out.zip")[ANSWERED_ID]
    annotation = [row[f"object_annotation_{key}"] for key in ("category", "status", "person_name", "date", "time")]
    assert annotation == ["007", "validated", "tester", "20240506", "070809"]


def test_ifcb_scores_include_unknown_column(bins, tmp_path):
    export_fixed_predictions("ifcb", [bins], tmp_path / "out")
    with h5py.File(tmp_path / f"out/{BIN_NAME}_class.h5") as file:
        labels = [label.decode("ascii") for label in file["class_labels"]]
        top_labels = [labels[index] for index in file["output_scores"][:].argmax(1)]
        assert top_labels == list(file["class_name"].asstr()) == [*CLASSES[:2], "Ecaille", *CLASSES[3:], "unknown"]
        assert list(file["class_labels_utf8"].asstr()) == [*CLASSES, "unknown"]
        assert list(file["roi_numbers"]) == list(range(2, 11))
        np.testing.assert_allclose(file["output_scores"][:].sum(1), 1)


def test_ifcb_exports_empty_bin(bins, tmp_path):
    export_fixed_predictions("ifcb", [bins], tmp_path / "out")
    with h5py.File(tmp_path / f"out/{EMPTY_BIN_NAME}_class.h5") as file:
        assert file["output_scores"].shape == (0, 9)


def test_ifcb_datasets_match_real_file(samples, tmp_path):
    export_fixed_predictions("ifcb", [samples / "formats/ifcb/iRfcb/D20220522T003051_IFCB134.roi"], tmp_path)
    name = "D20220522T003051_IFCB134_class.h5"
    with (
        h5py.File(tmp_path / name) as actual,
        h5py.File(samples / "formats/ifcb-class-scores/iRfcb" / name) as expected,
    ):
        assert list(actual["roi_numbers"]) == list(expected["roi_numbers"])
        for key in set(expected) - {"thresholds"}:
            assert (actual[key].dtype, actual[key].ndim) == (expected[key].dtype, expected[key].ndim)


def test_ifcb_marks_answer_as_validated(bins, tmp_path):
    export_fixed_predictions("ifcb", [bins], tmp_path / "out", get_answer=get_answer)
    with h5py.File(tmp_path / f"out/{BIN_NAME}_class.h5") as file:
        assert file["class_name"].asstr()[-1] == "007"
        assert list(file["validated"]) == [0] * 8 + [1]


def test_ascii_labels_stay_unique():
    assert to_ascii_labels(["Écaille", "Ecaille", "桡足"]) == ["\\xc9caille", "Ecaille", "\\u6861\\u8db3"]


class TestFolders:
    @pytest.fixture
    def source(self, tmp_path):
        files = {f"{index}/same.png": encode_image(image) for index, image in enumerate(IMAGES * 2)}
        return write_files(tmp_path / "in", files)

    @pytest.fixture
    def output_directory(self, source, tmp_path):
        export_fixed_predictions("folders", [source], tmp_path / "out")
        return tmp_path / "out"

    def test_copies_every_image(self, source, output_directory):
        table = read_csv(output_directory / "predictions.csv")
        assert table["copy"].nunique() == 18
        for object_id, copy_path in zip(table.id, table["copy"], strict=True):
            assert (output_directory / copy_path).read_bytes() == (source / object_id).read_bytes()
        assert len(read_all_crops(source)) == 18

    def test_directories_are_labels_only_without_table(self, output_directory):
        assert {crop.label for crop in read_all_crops(output_directory / "taxon")} == {None}
        (output_directory / "predictions.csv").unlink()
        assert {crop.label for crop in read_all_crops(output_directory / "taxon")} == set(CLASSES[:7])
        assert len(read_all_crops(output_directory / "unknown")) == 2

    def test_rejects_non_empty_output(self, source, output_directory):
        with pytest.raises(UsageError, match="is not empty"):
            export_fixed_predictions("folders", [source], output_directory)

    def test_marks_answer_as_validated(self, bins, tmp_path):
        export_fixed_predictions("folders", [bins], tmp_path / "out", get_answer=get_answer)
        row = read_csv(tmp_path / "out/predictions.csv").iloc[-1]
        assert row["copy"] == f"taxon/007/{ANSWERED_ID}.png"
        assert row.validated_by == "tester"


@given(st.one_of(st.text("a./\\%2F<é \n", min_size=1), st.sampled_from(["CON", "nul.txt", "100%"])))
def test_any_label_encodes_to_safe_filename(label):
    name = encode_filename(label)
    assert not re.search(r"[/\\<\n]|^\.|[. ]$|^(?i:con|nul)", name)
    assert decode_filename(name) == label
