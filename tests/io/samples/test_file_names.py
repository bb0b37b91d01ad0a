from datetime import UTC, datetime

import pytest
from helpers import draw_image, encode_image, get_reasons, inspect_sources, read_all_crops, write_files
from instruments import BIN_NAME

from planktosift.io.samples.groups import parse_capture_minute, parse_capture_time
from planktosift.io.samples.sample_keys import KeyRank, infer_sample_key, parse_time_from_name

PNG = encode_image(draw_image())
MEASUREMENTS = ["Pier 2024-06-13 09h30", "Pier 2024-06-13 11h00"]
CYTOSENSE_FILES = {f"june/{name}_Cropped_With_Scalebar_{number}.png": PNG for name in MEASUREMENTS for number in (1, 2)}


def get_samples(source):
    return [(sample["name"], sample["objects"], sample["time"]) for sample in inspect_sources(source)["samples"]]


def test_cytosense_measurements(tmp_path):
    assert get_samples(write_files(tmp_path, CYTOSENSE_FILES)) == [
        (MEASUREMENTS[0], 2, "2024-06-13T09:30:00"),
        (MEASUREMENTS[1], 2, "2024-06-13T11:00:00"),
    ]
    keys = {infer_sample_key(crop, str(tmp_path), is_declared=False) for crop in read_all_crops(tmp_path)}
    assert keys == {(name, KeyRank.DECLARED) for name in MEASUREMENTS}


def test_sample_table_overrides_measurement_name(tmp_path):
    write_files(tmp_path, CYTOSENSE_FILES | {"samples.csv": "sample,volume_ml\njune,2\n"})
    assert get_samples(tmp_path) == [("june", 4, None)]


def test_cytosense_capture_time():
    path = next(iter(CYTOSENSE_FILES))
    assert parse_capture_minute(path) == "202406130930"
    assert parse_capture_time(path) == datetime(2024, 6, 13, 9, 30, tzinfo=UTC).timestamp()


def test_ifcb_name_with_any_ending(tmp_path):
    write_files(tmp_path, {f"{BIN_NAME}{ending}.png": PNG for ending in ("_00001", "_2", "-roi3")})
    assert get_samples(tmp_path) == [(BIN_NAME, 3, "2024-02-29T09:30:00+00:00")]
    assert parse_time_from_name("IFCB5_2012_028_081515") == "2012-01-28T08:15:15+00:00"


@pytest.mark.parametrize(
    ("prefixes", "image_count", "is_mixed"),
    [
        (["20240601_", "20240615_"], 1, True),
        (["north_", "south_", "east_"], 10, True),
        (["20240601-235900_", "20240602-000100_"], 1, False),
        (["image_"], 30, False),
    ],
)
def test_mixed_directory_warning(tmp_path, prefixes, image_count, is_mixed):
    write_files(tmp_path, {f"{prefix}{number}.png": PNG for prefix in prefixes for number in range(image_count)})
    reasons = get_reasons(inspect_sources(tmp_path), "warnings").values()
    assert ["several samples" in reason for reason in reasons] == [True] * is_mixed
