import io
import tarfile
import zipfile

import numpy as np
import pytest
from helpers import draw_image, encode_image, get_reasons, inspect_sources, read_all_crops, write_files, write_zip
from hypothesis import given
from hypothesis import strategies as st

from planktosift.errors import InputError, UnreadableError
from planktosift.io.filesystems import archive, open_filesystem
from planktosift.io.readers import read_filesystem
from planktosift.io.records import ReadReport

PNG = encode_image(draw_image())
IMAGE_FILES = dict.fromkeys(["june/a.png", "june/b.png", "other/st_2_0001.png"], PNG)


def write_tar(path, files, compression=""):
    with tarfile.open(path, f"w:{compression}") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return path


def write_zip_with_false_size(path, content, declared_size):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as zip_file:
        zip_file.writestr("a.png", content)
        zip_file.filelist[0].file_size = declared_size
    return path


def read_members(path):
    filesystem = open_filesystem(str(path))
    return {file.path: filesystem.read_bytes(file) for file in filesystem.list_files()}


def test_zip_path_traversal_rejected(tmp_path):
    outside_paths = ["../a.png", "/etc/b.png", "x/../../c.png", "..\\d.png", "C:\\e.png"]
    result = inspect_sources(write_zip(tmp_path / "set.zip", dict.fromkeys([*outside_paths, "windows\\f.png"], PNG)))
    assert result["labels"] == {"windows": 1}
    assert [entry["reason"] for entry in result["skipped"]] == ["its path leaves the source"] * 5


def test_zip_bomb_rejected_on_open(tmp_path):
    path = write_zip_with_false_size(tmp_path / "bomb.zip", bytes(1000), declared_size=2**40)
    with pytest.raises(InputError, match=r"bomb\.zip.*zip bomb"):
        open_filesystem(str(path))


def test_zip_understated_size_skipped(tmp_path):
    path = write_zip_with_false_size(tmp_path / "a.zip", bytes(10**7), declared_size=100)
    assert inspect_sources(path)["skipped"][0]["reason"] == "damaged inside the zip"


def test_zip64(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    files = {"a": b"first" * 9, "b": b"second" * 9}
    assert list(read_members(write_zip(tmp_path / "big.zip", files)).items()) == list(files.items())


@given(files=st.dictionaries(st.text("abé 0=<", min_size=1, max_size=6), st.binary(max_size=300), max_size=5))
def test_zip_round_trip(tmp_path_factory, files):
    assert read_members(write_zip(tmp_path_factory.mktemp("zip") / "a.zip", files)) == files


@given(offset=st.integers(0, 10**6), byte=st.integers(0, 255))
def test_corrupt_zip_never_returns_wrong_bytes(tmp_path_factory, offset, byte):
    path = write_zip(tmp_path_factory.mktemp("zip") / "a.zip", {"a": b"plankton" * 4})
    content = bytearray(path.read_bytes())
    content[offset % len(content)] = byte
    path.write_bytes(content)
    try:
        assert all(member == b"plankton" * 4 for member in read_members(path).values())
    except InputError as error:
        assert "zip" in str(error) or "limit" in str(error)


def test_truncated_zip_error(tmp_path):
    path = write_zip(tmp_path / "half.zip", {"a/1.png": PNG})
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(UnreadableError, match=r"half\.zip: not a zip, or an incomplete one"):
        read_all_crops(path)


def test_zip_detected_by_content_except_documents(tmp_path):
    write_zip(tmp_path / "export.download", {"1.png": PNG})
    write_zip(tmp_path / "thesis.docx", {"word/media/2.png": PNG})
    result = inspect_sources(tmp_path)
    assert result["objects"] == 1
    assert list(get_reasons(result, "warnings")) == ["thesis.docx"]


@pytest.mark.parametrize("filename", ["set.tar", "set.tar.gz", "set.tar.bz2", "set.tar.xz", "set.dat", "set"])
def test_tar_detected_by_content(tmp_path, filename):
    compression = filename.partition(".tar.")[2]
    write_tar(tmp_path / filename, dict.fromkeys(["./set/a/1.png", "set\\b\\é.png"], PNG), compression)
    for source in (tmp_path, tmp_path / filename):
        crops = read_all_crops(source)
        assert [(crop.id, crop.label) for crop in crops] == [("set/a/1.png", "a"), ("set/b/é.png", "b")]
        assert np.array_equal(crops[1].load(), draw_image())


@pytest.mark.parametrize("compression", ["", "gz"])
@given(fraction=st.floats(0, 0.99))
def test_truncated_tar_error(tmp_path_factory, compression, fraction):
    path = write_tar(tmp_path_factory.mktemp("tar") / "a.tar", dict.fromkeys("abc", b"x" * 512), compression)
    # In the uncompressed tar, the three members end at byte 3072.
    content = path.read_bytes()[: None if compression else 3072]
    truncated_size = round(fraction * len(content) / 16) * 16
    path.write_bytes(content[: min(truncated_size, len(content) - 1) if compression else truncated_size])
    with pytest.raises(UnreadableError, match=r"a\.tar: not a tar, or an incomplete one"):
        open_filesystem(str(path))


def test_tar_bomb_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "MIN_EXPANSION_BUDGET_BYTES", 0)
    path = write_tar(tmp_path / "a.tgz", {"a": bytes(10**7)}, "gz")
    with pytest.raises(InputError, match="would unpack to over"):
        open_filesystem(str(path))


def test_duplicates_across_archives_skipped(tmp_path):
    write_files(tmp_path, {"a/1.png": PNG})
    write_tar(tmp_path / "1450.tar", {"RawImages\\1.png": encode_image(draw_image(1)), "RawImages\\2.png": PNG})
    write_zip(tmp_path / "backup.zip", {"a/1.png": PNG, "2.png": PNG})
    result = inspect_sources(tmp_path)
    assert result["objects"] == 3
    assert result["labels"] == {"a": 1}
    assert len(result["skipped"]) == 2


def test_backup_zip_skipped(tmp_path):
    write_zip(write_files(tmp_path, IMAGE_FILES) / "backup.zip", IMAGE_FILES)
    result = inspect_sources(tmp_path)
    assert result["objects"] == 3
    assert "is a copy of june/a.png" in result["skipped"][0]["reason"]


def test_keep_duplicates(tmp_path):
    write_zip(write_files(tmp_path, IMAGE_FILES) / "backup.zip", IMAGE_FILES)
    crops = list(read_filesystem(open_filesystem(str(tmp_path)), ReadReport(), None, keep_duplicates=True))
    assert [crop.container_path for crop in crops] == [*IMAGE_FILES, *["backup.zip"] * 3]
    assert crops[-1].source == f"{tmp_path}/backup.zip"
