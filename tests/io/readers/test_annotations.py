"""Labels that refer to object ids: IFCB .mat files, label table rows and EcoTaxa exports without images."""

import io

import numpy as np
import pytest
from helpers import draw_image, encode_image, get_reasons, inspect_sources, read_all_crops, write_files, write_zip
from instruments import BIN_NAME, format_tsv, make_ifcb_bin
from scipy.io import savemat

PNG = encode_image(draw_image())
BIN_FILES = make_ifcb_bin([draw_image(seed) for seed in range(3)])


def read_labels(source):
    return [crop.label for crop in sorted(read_all_crops(source), key=lambda crop: crop.id)]


def make_mat_annotations():
    # Columns: ROI number, manual class index, automatic class index.
    rows = np.array([[1, 2, np.nan], [2, 1, 3], [3, np.nan, 3]])
    classes = np.array(["unclassified", "Ceratium", "Ditylum"], object)
    stream = io.BytesIO()
    savemat(stream, {"classlist": rows, "class2use_manual": classes})
    return stream.getvalue()


@pytest.mark.parametrize(
    "annotation_files",
    [
        {f"manual/{BIN_NAME}.mat": make_mat_annotations()},
        {"t.csv": f"file_name,class_name\n{BIN_NAME}_00001.png,Ceratium\n"},
        {"t.csv": f"roi_id,label\n{BIN_NAME}/{BIN_NAME}_00001,Ceratium\n"},
    ],
)
@pytest.mark.parametrize("object_files", [BIN_FILES, {f"png/{BIN_NAME}_{number:05}.png": PNG for number in (1, 2, 3)}])
def test_ifcb_annotations(tmp_path, annotation_files, object_files):
    assert read_labels(write_files(tmp_path, object_files | annotation_files)) == ["Ceratium", None, None]
    assert inspect_sources(tmp_path)["skipped"] == []


def test_extracted_png_labels_bin_object(tmp_path):
    files = {f"png/{BIN_NAME}_00001.png": PNG, "t.csv": f"path,label\npng/{BIN_NAME}_00001.png,Ceratium\n"}
    assert read_labels(write_files(tmp_path, BIN_FILES | files)) == ["Ceratium", None, None]


def test_unusable_annotations_reported(tmp_path):
    files = {
        f"{BIN_NAME}.mat": make_mat_annotations()[:200],
        "D20200101T000000_IFCB1.mat": make_mat_annotations(),
        "auto.csv": f"file_name,class_name,score\n{BIN_NAME}_00001.png,Ceratium,0.7\n",
    }
    result = inspect_sources(write_files(tmp_path, BIN_FILES | files))
    assert result["labels"] == {}
    assert get_reasons(result).keys() | get_reasons(result, "warnings").keys() == files.keys()


@pytest.mark.parametrize("is_zipped", [False, True])
@pytest.mark.parametrize("extra_cells", [{}, {"img_file_name": "vault/7.jpg"}])
def test_imageless_ecotaxa_export(tmp_path, is_zipped, extra_cells):
    columns = "object_id", "object_annotation_category", "object_annotation_status", "sample_id"
    rows = [("p0", "A", "validated", "haul"), ("p1", "B", "predicted", "haul")]
    table = format_tsv([dict(zip(columns, row, strict=True), acq_sub_part=8) | extra_cells for row in rows])
    if is_zipped:
        write_zip(tmp_path / "export_1.zip", {"ecotaxa_export.tsv": table})
    else:
        write_files(tmp_path, {"ecotaxa_export.tsv": table})
    write_files(tmp_path, dict.fromkeys(["set/one/p0.png", "set/two/p1.png", "set/two/p2.png"], PNG))
    crops = read_all_crops(tmp_path)
    assert [(crop.label, crop.sample) for crop in crops] == [("A", "haul"), (None, "haul"), (None, "")]
    assert [crop.weight for crop in crops] == [8, 8, 1]
