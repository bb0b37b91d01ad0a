"""Individual image files, and the classes that their directories give them."""

import os
import unicodedata

import pytest
from helpers import draw_image, encode_image, get_reasons, inspect_sources, read_all_crops, write_files, write_zip
from instruments import make_ecotaxa_export
from systems import WINDOWS, needs_links

from planktosift.errors import InputError
from planktosift.io.inspection import check_labelled
from planktosift.io.readers import read_sources
from planktosift.io.records import ReadReport

PNG = encode_image(draw_image())
LAYOUTS = {
    "flat": ["daphnia/1.png", "daphnia/2.png", "cyclops/1.png"],
    "upper case": ["daphnia/1.PNG", "daphnia/2.JPEG", "cyclops/1.Tif"],
    "common prefix": ["set/v2/daphnia/1.png", "set/v2/daphnia/2.png", "set/v2/cyclops/1.png"],
    "subdirectories": ["z/daphnia/training_data/1.png", "z/daphnia/june/2.png", "z/cyclops/training_data/1.png"],
    "train and test": ["train/daphnia/1.png", "test/daphnia/2.png", "train/cyclops/1.png"],
    "ignored files": [
        *("set/daphnia/1.png", "set/daphnia/2.png", "set/cyclops/1.png", "set/daphnia/._1.png", "set/.DS_Store"),
        *("__MACOSX/set/daphnia/._1.png", "set/.ipynb_checkpoints/1.png", "set/cyclops/Thumbs.db", "notes.txt"),
    ],
}


@pytest.mark.parametrize("write_source", [write_files, write_zip])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_class_layouts(tmp_path, layout, write_source):
    source = write_source(tmp_path / "set.zip", dict.fromkeys(LAYOUTS[layout], PNG))
    if source.is_dir():
        (source / "empty").mkdir()
    result = inspect_sources(source)
    assert result["objects"] == 3
    assert result["labels"] == {"cyclops": 1, "daphnia": 2}
    assert result["skipped"] == []


def test_id_is_relative_path(tmp_path):
    write_files(tmp_path, {"set/a/1.png": PNG, "loose.png": PNG})
    assert [(crop.id, crop.label) for crop in read_all_crops(tmp_path)] == [("loose.png", None), ("set/a/1.png", "a")]
    assert [crop.id for crop in read_all_crops(tmp_path / "set/a/1.png")] == ["1.png"]


def test_single_class_with_subdirectory(tmp_path):
    assert read_all_crops(write_files(tmp_path, {"daphnia/training_data/1.png": PNG}))[0].label == "daphnia"


def test_unicode_forms_merged(tmp_path):
    source = write_zip(tmp_path / "mac.zip", {unicodedata.normalize("NFD", "Écaille/1.png"): PNG, "Écaille/2.png": PNG})
    assert inspect_sources(source)["labels"] == {"Écaille": 2}


@needs_links
def test_symlinks_followed_without_cycles(tmp_path):
    write_files(tmp_path, {"elsewhere/1.png": PNG, "set/a/1.png": PNG})
    (tmp_path / "set/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "set/a/loop").symlink_to(tmp_path / "set")
    (tmp_path / "set/a/gone.png").symlink_to(tmp_path / "nowhere")
    result = inspect_sources(tmp_path / "set")
    assert result["labels"] == {"a": 1, "b": 1}
    assert [entry["path"] for entry in result["skipped"]] == ["a/gone.png"]


def test_unreadable_files_reported(tmp_path):
    write_files(tmp_path, {"good.png": PNG, "cut.png": PNG[:200], "empty.png": b"", "text.jpg": b"hi", "x.gif": b"GIF"})
    result = inspect_sources(tmp_path)
    reasons = get_reasons(result)
    assert result["objects"] == 1
    assert reasons.keys() == {"cut.png", "empty.png", "text.jpg", "x.gif"}
    assert "truncated" in reasons["cut.png"]
    assert reasons["empty.png"] == "empty file"


def test_unused_files_summarised(tmp_path):
    files = {"a/1.png": PNG, "x.7z": "7z", "t.csv": "a,b\n1,2\n", "m.mat": "", "README": ""}
    write_files(tmp_path, files | {f"a/{index}.json": "{}" for index in range(500)})
    read_report = ReadReport()
    list(read_sources([str(tmp_path)], read_report))
    assert [note.path for note in read_report.notes] == ["README"]
    summary = read_report.format_summary()
    assert all(text in summary for text in ("x.7z", "t.csv", "m.mat", "499 other .json"))
    assert summary.count("\n") < 7


def infer_labels(root, directories, class_level="auto"):
    """Write one image into each of the space-separated `directories`, and return their labels in path order."""
    write_files(root, {f"{directory}/1.png": PNG for directory in directories.split()})
    read_report = ReadReport()
    labels = [crop.label for crop in read_sources([str(root)], read_report, class_level=class_level)]
    check_labelled(read_report)
    return labels


@pytest.mark.parametrize(
    ("directories", "expected"),
    [
        ("2006/a 2006/b 2007/a", ["a", "b", "a"]),
        ("set/2024/06/01/a set/2024/06/02/b", ["a", "b"]),
        ("a/2024-06-01_st1 a/D20240601T120000_IFCB1 b/june b/may", ["a", "a", "b", "b"]),
        ("2024-06-01 20240602_st4 cast_03.06.2024 IFCB1_2006_200_120000", [None] * 4),
        ("007 1450 a", ["007", "1450", "a"]),
        ("a b test", ["a", "b", "test"]),
        ("images", [None]),
        ("Calanus_sp calanus__SP b", ["Calanus_sp", "b", "Calanus_sp"]),
    ],
)
def test_class_level_detection(tmp_path, directories, expected):
    assert infer_labels(tmp_path, directories) == expected


def test_nested_classes_require_class_level(tmp_path):
    directories = "Copepoda/Calanus Copepoda/Oithona detritus"
    with pytest.raises(InputError, match=r"(?s)class_level.*1: 2 classes.*last: 3 classes"):
        infer_labels(tmp_path, directories)
    assert infer_labels(tmp_path, directories, "1") == ["Copepoda", "Copepoda", "detritus"]
    assert infer_labels(tmp_path, directories, "last") == ["Calanus", "Oithona", "detritus"]
    assert inspect_sources(tmp_path)["objects"] == 3


@pytest.mark.parametrize("source", ["", "sorted", "sorted/taxon"])
@pytest.mark.parametrize("class_level", ["auto", "last"])
def test_exported_directories_are_not_labels(tmp_path, source, class_level):
    table = (
        "id,source,sample,verdict,label,confidence,anomaly_score,model_version,copy\n"
        "taxon/a/1.png,s,,taxon,a,1,0,1,taxon/a/1.png\n"
    )
    write_files(tmp_path / "sorted", {"predictions.csv": table, "taxon/a/1.png": PNG, "taxon/b/1.png": PNG})
    read_report = ReadReport()
    crops = read_sources([str(tmp_path / source)], read_report, class_level=class_level)
    assert [crop.label for crop in crops] == [None, None]
    with pytest.raises(InputError, match="sorted by a model"):
        check_labelled(read_report)
    with pytest.raises(InputError, match="predictions, not labels"):
        read_all_crops(tmp_path / "sorted/predictions.csv")


@pytest.mark.skipif(WINDOWS, reason="Windows paths are always Unicode")
def test_non_utf8_source_path_escaped(tmp_path):
    source = write_files(tmp_path / os.fsdecode(b"pr\xe9l"), {"a/1.png": PNG, "l.csv": "path,label\na/1.png,x"})
    write_zip(source / "e.zip", make_ecotaxa_export({"o": (draw_image(1), "", "")}))
    assert [crop.source for crop in read_all_crops(source)] == [f"{tmp_path}/pr\\xe9l", f"{tmp_path}/pr\\xe9l/e.zip"]
    assert inspect_sources(source)["objects"] == 2


@pytest.mark.parametrize(("name", "object_count"), [("flowcam", 27_741), ("zoolake", 17_621)])
def test_real_data_sets(samples, name, object_count):
    crops = read_all_crops(samples / f"data/{name}.zip")
    assert len(crops) == object_count
    assert all(crop.id.startswith(f"{crop.label}/") for crop in crops)
