import numpy as np
import pytest
from helpers import draw_image, encode_image, get_reasons, inspect_sources, read_all_crops, write_files, write_zip
from instruments import BIN_NAME, make_ifcb_bin

IMAGES = [draw_image(0), None, draw_image(1)]
ADC_NAME = f"{BIN_NAME}.adc"


def read_single_sample(directory, files):
    (sample,) = inspect_sources(write_files(directory, files))["samples"]
    return sample


@pytest.mark.parametrize("source", ["bins", "bins.zip", *(f"bins/{BIN_NAME}.{end}" for end in ("adc", "hdr", "roi"))])
def test_object_ids_are_line_numbers(tmp_path, source):
    files = make_ifcb_bin(IMAGES)
    write_files(tmp_path / "bins", files)
    write_zip(tmp_path / "bins.zip", files)
    crops = read_all_crops(tmp_path / source)
    expected = [(f"{BIN_NAME}_{number:05}", BIN_NAME, None) for number in (1, 3)]
    assert [(crop.id, crop.sample, crop.label) for crop in crops] == expected
    assert np.array_equal(crops[1].load(), IMAGES[2])


@pytest.mark.parametrize(
    ("header", "adc", "volume_ml", "volume_from", "warning"),
    [
        ((800, 8), (795, 8), 3.3, "header", None),
        ((7688, 8), (800, 8), 3.3, "header and adc", "header gives 32.0000 ml and its .adc 3.3000 ml"),
        (None, (800, 8), 3.3, "adc", "header has no run times"),
        ((7688, 8), (7688, 8), None, None, "32 ml is impossible"),
        ((800, 900), (800, 900), None, None, "impossible"),
    ],
)
def test_volume_from_header_and_adc(tmp_path, header, adc, volume_ml, volume_from, warning):
    sample = read_single_sample(tmp_path, make_ifcb_bin(IMAGES, header=header, adc=adc))
    assert sample["volume_ml"] == pytest.approx(volume_ml)
    assert sample["volume_from"] == volume_from
    assert warning in sample["warnings"][-1] if warning else not sample["warnings"]
    assert sample["time"] == "2024-02-29T09:30:00+00:00"


@pytest.mark.parametrize("clocks", ["0,0", "99999,8"])
def test_corrupt_last_row_ignored(tmp_path, clocks):
    files = make_ifcb_bin(IMAGES)
    files[ADC_NAME] += "4,801," + "0," * 20 + clocks
    assert read_single_sample(tmp_path, files)["volume_ml"] == pytest.approx(3.3)


def test_missing_inhibit_column_uses_header(tmp_path):
    files = make_ifcb_bin(IMAGES)
    files[ADC_NAME] = "\n".join(line.rpartition(",")[0] for line in files[ADC_NAME].splitlines())
    assert read_single_sample(tmp_path, files)["volume_ml"] == pytest.approx(3.3)


def test_zero_inhibit_column_uses_header(tmp_path):
    sample = read_single_sample(tmp_path, make_ifcb_bin(IMAGES, header=(800, 200), adc=(800, 0)))
    assert sample["volume_ml"] == pytest.approx(2.5)
    assert sample["warnings"] == []


@pytest.mark.parametrize("suffix", [".adc", ".hdr", ".roi"])
def test_incomplete_bin_skipped(tmp_path, suffix):
    files = make_ifcb_bin(IMAGES)
    del files[BIN_NAME + suffix]
    result = inspect_sources(write_files(tmp_path, files))
    assert result["objects"] == 0
    assert result["samples"] == []
    assert "may still be arriving" in get_reasons(result)[BIN_NAME]


@pytest.mark.parametrize("suffix", [".adc", ".roi"])
def test_truncated_bin_has_no_volume(tmp_path, suffix):
    files = make_ifcb_bin(IMAGES)
    content = files[BIN_NAME + suffix]
    files[BIN_NAME + suffix] = content.splitlines()[0] if suffix == ".adc" else content[:-9]
    sample = read_single_sample(tmp_path, files)
    assert sample["objects"] == 1
    assert sample["volume_ml"] is None
    assert f"its {suffix} is cut short" in sample["warnings"][0]


def test_duplicates_and_bead_directory_not_counted(tmp_path):
    files = {
        **make_ifcb_bin(IMAGES, f"a/{BIN_NAME}"),
        **make_ifcb_bin(IMAGES, f"b/{BIN_NAME}"),
        **make_ifcb_bin(IMAGES, "beads/D20240101T000000_IFCB001"),
        f"png/{BIN_NAME}_00001.png": encode_image(IMAGES[0]),
    }
    result = inspect_sources(write_files(tmp_path, files))
    assert result["objects"] == 2
    assert get_reasons(result).keys() == {f"b/{BIN_NAME}", f"png/{BIN_NAME}_00001.png"}


def test_backup_zip_not_counted(tmp_path):
    write_zip(write_files(tmp_path, make_ifcb_bin(IMAGES)) / "backup.zip", make_ifcb_bin(IMAGES))
    assert inspect_sources(tmp_path)["objects"] == 2


def make_old_schema_bin():
    # Columns: trigger, open time, grab time, x, y, width, height, byte offset.
    rows = [
        (1, 0, 1, 0, 0, 8, 6, 0),
        (1, 0, 1, 5, 2, 6, 6, 48),
        (2, 1.5, 3, 0, 0, 4, 4, 84),
        (2, 1.5, 3, 2, 0, 4, 4, 100),
    ]
    name = "IFCB1_2009_001_000000"
    return {
        f"{name}.adc": "".join(f"{row[0]},0,0,0,0,0,0,{','.join(map(str, row[1:]))},0,\n" for row in rows),
        f"{name}.hdr": "",
        f"{name}.roi": bytes([10] * 48 + [100] * 36 + [0] * 32),
    }


def test_old_schema_volume(tmp_path):
    sample = read_single_sample(tmp_path, make_old_schema_bin())
    assert sample["volume_ml"] == pytest.approx((3 - 0.5 - 0.073) * 0.25 / 60)


def test_old_schema_stitching(tmp_path):
    crops = read_all_crops(write_files(tmp_path, make_old_schema_bin()))
    assert [crop.id[-1] for crop in crops] == ["1", "3", "4"]
    expected = np.full((8, 11), round((7 * 10 + 5 * 100) / 12))
    expected[:6, :8] = 10
    expected[2:, 5:] = 100
    assert np.array_equal(crops[0].load(), expected)


@pytest.mark.parametrize(
    ("extra_header", "volume_ml"),
    [
        ("RunFastFactor: 5.000000\nrunSampleFast: 1\n", 4.75),
        ("runfastfactor: 5\nRunSampleFast: True\n", 4.75),
        ("RunFastFactor: 5\nrunSampleFast: False\n", 0.95),
        ("RunFastFactor: 0\nrunSampleFast: True\n", 0.95),
        ("runSampleFast: True\n", None),
    ],
)
def test_run_fast_factor_scales_volume(tmp_path, extra_header, volume_ml):
    sample = read_single_sample(
        tmp_path, make_ifcb_bin(IMAGES, header=(240, 12), adc=(240, 12), extra_header=extra_header)
    )
    assert sample["volume_ml"] == pytest.approx(volume_ml)
    assert ("5 times as fast" in (sample["volume_from"] or "")) == (volume_ml == 4.75)


@pytest.mark.parametrize("header", [(800, 80), (5800, 380), None])
@pytest.mark.parametrize("offset_by_column", [{22: 5000, 23: 300}, {1: 5000, 22: 5000, 23: 300}])
def test_clock_offsets_subtracted(tmp_path, offset_by_column, header):
    files = make_ifcb_bin(IMAGES, header=header, adc=(800, 80))
    rows = [line.split(",") for line in files[ADC_NAME].splitlines()]
    for cells in rows:
        for column, offset in offset_by_column.items():
            cells[column] = str(float(cells[column]) + offset)
    files[ADC_NAME] = "\n".join(map(",".join, rows))
    assert read_single_sample(tmp_path, files)["volume_ml"] == pytest.approx(3)


def test_bead_runs_and_bad_bins_reported(tmp_path):
    files = make_ifcb_bin(IMAGES, extra_header="runBeads: True\n")
    files |= make_ifcb_bin(IMAGES, "Bad/D20240101T000000_IFCB001")
    result = inspect_sources(write_files(tmp_path, files))
    assert result["objects"] == 0
    assert result["samples"] == []
    assert "beads" in get_reasons(result, "warnings")[BIN_NAME]
    assert "not data" in result["notes"][0]["reason"]


@pytest.mark.parametrize(
    ("extra_header", "expected"),
    [
        ("gpsLatitude: 57.5\ngpsLongitude: -11.25\n", [57.5, -11.25, None]),
        ("gpsTimeFromFix: Feb/29/2024 09:49:39.00 UTC\ngpsLatitude: 57.5\ngpsLongitude: 11\n", [57.5, 11, None]),
        ("gpsTimeFromFix: Jul/17/2022 16:17:39.00 UTC\ngpsLatitude: 57.5\ngpsLongitude: 11\n", [None] * 3),
        ("gpsLatitude: 0\ngpsLongitude: 0\nlatitude: 41.3\nlongitude: -70.6\ndepth: 4\n", [41.3, -70.6, 4]),
        ("gpsLatitude: N/A\ngpsLongitude: N/A\n", [None] * 3),
    ],
)
def test_position_from_header(tmp_path, extra_header, expected):
    sample = read_single_sample(tmp_path, make_ifcb_bin(IMAGES, extra_header=extra_header))
    assert [sample[key] for key in ("latitude", "longitude", "depth_max_m")] == expected
    assert bool(sample["warnings"]) == ("2022" in extra_header)


@pytest.mark.parametrize(
    ("name", "object_count", "volume_ml", "has_warnings"),
    [
        ("pyifcb/IFCB5_2012_028_081515", 5, 0.0033915, False),
        ("pyifcb/D20130526T095207_IFCB013", 19, 4.8851, True),
        ("syke-pic/D20180712T065600_IFCB114", 2, 5 * 0.38622, True),
        ("iRfcb/D20220522T003051_IFCB134", 2, 2.98127, False),
    ],
)
def test_real_bins(samples, name, object_count, volume_ml, has_warnings):
    (sample,) = inspect_sources(samples / f"formats/ifcb/{name}.adc")["samples"]
    assert sample["objects"] == object_count
    assert bool(sample["warnings"]) == has_warnings
    assert sample["volume_ml"] == pytest.approx(volume_ml, rel=2e-5)


def test_real_pixels(samples):
    def load_images(name):
        return {int(crop.id[-5:]): crop.load() for crop in read_all_crops(samples / f"formats/ifcb/{name}.roi")}

    old_schema_images = load_images("pyifcb/IFCB5_2012_028_081515")
    assert list(old_schema_images) == [1, 2, 3, 5, 6]
    assert old_schema_images[3].shape == (86, 263)
    assert old_schema_images[1].shape == (45, 96)
    assert old_schema_images[1][0, :3].tolist() == [208, 207, 206]
    new_schema_images = load_images("pyifcb/D20130526T095207_IFCB013")
    assert new_schema_images[99].shape == (34, 64)
    assert new_schema_images[99][0, :3].tolist() == [172, 168, 172]
    assert load_images("iRfcb/D20220522T003051_IFCB134")[2].shape == (82, 176)


def test_real_empty_bins_are_samples(samples):
    result = inspect_sources(samples / "formats/ifcb/pyifcb/empty")
    assert [sample["objects"] for sample in result["samples"]] == [0, 0]


def test_real_partial_bins_skipped(samples):
    directory = samples / "formats/ifcb"
    result = inspect_sources(directory / "pyifcb/partial", directory / "iRfcb/D20230810T113059_IFCB134.adc")
    assert result["objects"] == 0
    assert result["samples"] == []
    assert len(result["skipped"]) == 2


@pytest.mark.parametrize(
    "header", ["runType: 2\nrunType: BEADS\n", "runType: BEADS\nrunType: 2\n", "sampleType: beads\n"]
)
def test_bead_run_type_excluded(tmp_path, header):
    result = inspect_sources(write_files(tmp_path, make_ifcb_bin([draw_image()], extra_header=header)))
    assert (result["objects"], result["samples"]) == (0, [])
