import numpy as np
import pytest
from helpers import draw_image, encode_image, inspect_sources, write_files, write_zip
from instruments import BIN_NAME

PNG = encode_image(draw_image())
MASK = encode_image(255 * np.eye(40, dtype=np.uint8))


@pytest.mark.parametrize(
    ("path", "content"),
    [("masks/1.png", MASK), ("2_mask.png", MASK), ("1_overlay.png", PNG), ("thumbnails/1.png", PNG)],
    ids=["mask directory", "mask name", "overlay", "thumbnail"],
)
def test_derived_image_is_no_object(tmp_path, path, content):
    result = inspect_sources(write_files(tmp_path, {"1.png": PNG, path: content}))
    assert result["objects"] == 1
    assert [note["path"] for note in result["notes"]] == [path]


def test_ifcb_blob_archive(tmp_path):
    write_zip(tmp_path / f"{BIN_NAME}.zip", {f"{BIN_NAME}_00001.png": PNG})
    masks_path = write_zip(tmp_path / f"{BIN_NAME}_blobs_v4.zip", {f"{BIN_NAME}_00001.png": MASK})
    assert inspect_sources(tmp_path)["objects"] == 1
    assert inspect_sources(masks_path)["objects"] == 0


def test_name_alone_excludes_nothing(tmp_path):
    write_files(tmp_path, {"blobs/1.png": PNG, "outlines/2_thumb.png": PNG})
    assert inspect_sources(tmp_path)["labels"] == {"blobs": 1, "outlines": 1}
