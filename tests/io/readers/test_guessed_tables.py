import pytest
from helpers import draw_image, encode_image, get_reasons, inspect_sources, write_files
from instruments import make_flowcam_run

from planktosift.errors import InputError

IMAGE_FILES = {"june/a.png": encode_image(draw_image())}


def test_flowcam_summary_is_no_sample_table(tmp_path):
    _, files = make_flowcam_run()
    files["sample3.lst"] = files.pop("run.lst")
    files["sample3_run_summary.txt"] = "Run:\r\n\tMode:  AutoImage\r\n\tFluid Volume Imaged:  0.25 ml\r\n"
    result = inspect_sources(write_files(tmp_path, files))
    assert [(sample["objects"], sample["volume_ml"]) for sample in result["samples"]] == [(3, 0.25)]
    assert result["warnings"] == []


@pytest.mark.parametrize(
    ("filename", "content"),
    [
        ("sample3_log.txt", "Run:\n\tMode:\tfast\n"),
        ("sample3.csv", "run,time\njune,noon\n"),
        ("old samples.csv", "sample,site\njune,Väylä\n".encode("latin-1")),
        ("counts.csv", "name,class\njune/a.png,x\nb,y,z\n"),
        ("sample budget.xlsx", b"PK\x03\x04 truncated"),
        ("ecotaxa notes.txt", "Fill in object_id and img_file_name first.\n"),
    ],
)
def test_invalid_guessed_table_is_reported(tmp_path, filename, content):
    result = inspect_sources(write_files(tmp_path, IMAGE_FILES | {filename: content}))
    assert result["objects"] == 1
    assert "x" not in result["labels"]
    assert "not used" in get_reasons(result, "warnings")[filename]


def test_conventional_table_wins_conflict(tmp_path):
    tables = {"old samples.csv": "sample,volume_ml\njune,1\n", "samples.csv": "sample,volume_ml\njune,2\n"}
    result = inspect_sources(write_files(tmp_path, IMAGE_FILES | tables))
    assert result["samples"][0]["volume_ml"] == 2
    assert "other values" in get_reasons(result, "warnings")["old samples.csv"]


def test_invalid_conventional_label_table_raises(tmp_path):
    with pytest.raises(InputError, match="more cells than columns"):
        inspect_sources(write_files(tmp_path, IMAGE_FILES | {"labels.csv": "path,label\njune/a.png,x,y\n"}))
