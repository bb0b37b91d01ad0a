import pytest
from helpers import draw_image, encode_image, get_reasons, inspect_sources, read_all_crops, write_files, write_zip
from table_files import CSV_ENCODERS, make_workbook

from planktosift.errors import InputError

PNG = encode_image(draw_image())
IMAGE_FILES = dict.fromkeys(["june/a.png", "june/b.png", "other/st_2_0001.png"], PNG)
NESTED_IMAGE_FILES = dict.fromkeys(["set/one/p0.png", "set/two/p1.png", "set/two/p2.png"], PNG)
LABEL_TABLE = "path,label\njune/a.png,Ceratium/Tripos\njune/b.png,007\nother/st_2_0001.png,NA\n"


def read_labels(source):
    return [crop.label for crop in sorted(read_all_crops(source), key=lambda crop: crop.id)]


@pytest.mark.parametrize("variant", CSV_ENCODERS)
def test_explicit_and_discovered_table(tmp_path, variant):
    files = IMAGE_FILES | {"labels.csv": CSV_ENCODERS[variant](LABEL_TABLE)}
    directory = write_files(tmp_path / "set", files)
    expected = {"june/a.png": "Ceratium/Tripos", "june/b.png": "007", "other/st_2_0001.png": "NA"}
    for source in (directory, directory / "labels.csv", write_zip(tmp_path / "set.zip", files)):
        assert {crop.id: crop.label for crop in read_all_crops(source)} == expected


def test_conflicting_and_unmatched_rows(tmp_path):
    lines = [
        "file,class",
        "june/a.png,x",
        "june\\a.png,y",
        f"{tmp_path}/set/june/b.png,x",
        "june/b.png,x",
        "gone.png,x",
        "../out.png,x",
    ]
    write_files(tmp_path, {"out.png": PNG})
    result = inspect_sources(write_files(tmp_path / "set", IMAGE_FILES | {"labels.csv": "\n".join(lines)}))
    assert result["objects"] == 3
    assert result["labels"] == {"x": 1}
    assert list(get_reasons(result).values()) == [
        "gone.png is not in the source",
        "../out.png: its path leaves the source",
    ]
    assert "both x and y" in get_reasons(result, "warnings")["june/a.png"]


def test_unrelated_tables_ignored(tmp_path):
    tables = {
        "split.csv": "path,label,role\njune/a.png,z,train\n",
        "notes.csv": "é;è".encode("cp1252"),
        "sample_predictions.csv": "id,sample,verdict\na,,taxon\n",
    }
    assert inspect_sources(write_files(tmp_path, IMAGE_FILES | tables))["labels"] == {"june": 2, "other": 1}


@pytest.mark.parametrize(
    "table",
    [
        "File_name,Class\np0.png,A\np1.png,B\n",
        "Image Name;Species;Notes\nP0.PNG;A;\np1;B;x\n",
        "id,ClassName\none/p0.png,A\nC:\\lab\\set\\two\\p1.png,B\n",
        '"","path","label"\n"1","p0.png","A"\n"2","p1.png","B"\n"3","p2.png",NA\n',
        make_workbook(
            [["Counted in June"], [], ["File", "Taxon"], ["p0.png", "A"]], [["file", "taxon"], ["p1.png", "B"]]
        ),
    ],
    ids=["bare names", "header aliases", "partial paths", "from R", "xlsx"],
)
def test_image_path_resolution(tmp_path, table):
    filename = "t.csv" if isinstance(table, str) else "t.xlsx"
    assert read_labels(write_files(tmp_path, NESTED_IMAGE_FILES | {filename: table})) == ["A", "B", None]
    assert read_labels(tmp_path / filename)[:2] == ["A", "B"]


def test_ambiguous_filename_unlabelled(tmp_path):
    files = NESTED_IMAGE_FILES | {"set/one/p1.png": PNG, "t.csv": "file,label\np1.png,A\np2.png,B"}
    result = inspect_sources(write_files(tmp_path, files))
    assert result["labels"] == {"B": 1}
    assert len(result["warnings"]) == 2


def test_wrong_directory_does_not_match(tmp_path):
    files = NESTED_IMAGE_FILES | {"t.csv": "path,label\ngone/p1.png,A\np0.png,B"}
    assert read_labels(write_files(tmp_path, files)) == ["B", None, None]


def test_spelling_and_na_warnings(tmp_path):
    files = NESTED_IMAGE_FILES | {"t.csv": "path,label\np0,Tripos muelleri\np1,tripos  Muelleri\np2,NA"}
    result = inspect_sources(write_files(tmp_path, files))
    assert result["labels"] == {"Tripos muelleri": 2, "NA": 1}
    assert list(get_reasons(result, "warnings")) == ["t.csv", "tripos  Muelleri"]


def test_combined_label_and_sample_table(tmp_path):
    files = NESTED_IMAGE_FILES | {"samples.csv": "path,label,sample,site\np0.png,A,haul,Pier\n"}
    result = inspect_sources(write_files(tmp_path, files))
    assert result["labels"] == {"A": 1}
    assert result["samples"][0]["station"] == "Pier"


def test_truncated_workbook_error(tmp_path):
    write_files(tmp_path, {"t.xlsx": make_workbook([["path"]])[:900]})
    with pytest.raises(InputError, match=r"t\.xlsx: not an \.xlsx workbook"):
        read_all_crops(tmp_path / "t.xlsx")
