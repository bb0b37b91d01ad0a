import io

import pytest

from planktosift.errors import InputError
from planktosift.history.sample_rows import decode_sample, encode_sample
from planktosift.io.records import Sample
from planktosift.io.samples.columns import OPTIONAL_COLUMNS, REQUIRED_COLUMNS
from planktosift.io.samples.table import parse_sample_table
from planktosift.io.tables.reader import read_rows


def parse_table(text):
    rows = read_rows(io.BytesIO(text.encode()), "t.csv", REQUIRED_COLUMNS, OPTIONAL_COLUMNS)
    return parse_sample_table(rows, "t.csv")


def apply_row(header, cells, **recorded_fields):
    sample = Sample("june", "source", **recorded_fields)
    parse_table(f"sample;{header}\njune;{cells}\n").apply_metadata(sample)
    return sample


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("time", "2024-06-13 09:30 UTC+2", "2024-06-13T09:30:00+02:00"),
        ("time", "2024-06-13 09:30 (GMT-03:30)", "2024-06-13T09:30:00-03:30"),
        ("time", "2024-06-13 09:30 UTC", "2024-06-13T09:30:00+00:00"),
        ("time", "20240613T093000", "2024-06-13T09:30:00"),
        ("time", "13-Jun-24 09:30", "2024-06-13T09:30:00"),
        ("time", "09:30 13/06/2024", "2024-06-13T09:30:00"),
        ("date;time", "2024-06-13;930", "2024-06-13T09:30:00"),
        ("date;time", "2024-06-13;93005", "2024-06-13T09:30:05"),
        ("date;Time (UTC)", "2024-06-13;03:30", "2024-06-13T03:30:00+00:00"),
        ("Date (local);Time (local);Time (UTC)", "2024-06-13;20:30;03:30", "2024-06-13T20:30:00-07:00"),
        ("date;time;Date UTC;Time UTC", "2024-06-13;20:30;2024-06-14;03:30", "2024-06-14T03:30:00+00:00"),
        ("date;time;Date UTC;Time UTC", "2024-06-13;20:30;;", "2024-06-13T20:30:00"),
        ("date;time;Date UTC;Time UTC", "2024-06-13;20:30;2024-06-14;", "2024-06-13T20:30:00"),
    ],
)
def test_time(header, cells, expected):
    assert apply_row(header, cells).time == expected


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("lat_deg;lat_min;lon_deg;lon_min", "25;38.7;-80;7.5", (25.645, -80.125)),
        ("lat;lat_min;lon;lon_min", "-0;30;-0.0;15", (-0.5, -0.25)),
        ("Lat (deg);Lat (min);Lat (sec);N/S;Lon (deg);Lon (min);E/W", "25;30;36;S;80;7,5;W", (-25.51, -80.125)),
        ("lat_deg;lat_min;Longitude (°W);lon_min", "25 S;30;80;7.5", (-25.5, -80.125)),
        ("latitude;lat_deg;lat_min;longitude;lon_deg;lon_min", "25.5;25;1;;-80;7.5", (25.5, -80.125)),
        ("lat;lat_min;lat_max;lon;lon_hemisphere", "25;24;26;80.5;West", (25, -80.5)),
        ("lat;lon", "-9999;-9999.0", (None, None)),
    ],
)
def test_position(header, cells, expected):
    sample = apply_row(header, cells)
    assert (sample.latitude, sample.longitude) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("header", "cells", "recorded_ml", "expected_ml"),
    [
        ("Filtered Volume (L);Concentrated Sample Volume (mL)", "2;10", 0.5, 100),
        ("volume_ml;filtered_l;concentrate_ml;dilution_factor", "0.5;2;10;4", None, 25),
        ("Concentration factor", "20x", 0.5, 10),
        ("Dilution", "4", 0.5, 0.125),
        ("dilution_factor", "", 0.5, 0.5),
        ("volume_ml;salinity", "100.000;35,2", None, 100_000),
        ("filtered_l", "2", 0.5, None),
        ("volume_ml;concentrate_ml", "0.5;10", None, None),
        ("filtered_l;concentrate_ml", "2;10", None, None),
    ],
)
def test_represented_volume(header, cells, recorded_ml, expected_ml):
    sample = apply_row(header, cells, volume_ml=recorded_ml)
    assert sample.volume_ml == expected_ml
    assert bool(sample.warnings) == (expected_ml is None)


def test_factor_applies_once():
    table = parse_table("sample,concentration_factor\njune,20\n")
    sample = Sample("june", "source", volume_ml=0.5)
    table.apply_metadata(sample)
    table.apply_metadata(sample)
    stored_sample = decode_sample("june", "source", encode_sample(sample))
    table.apply_metadata(stored_sample)
    assert sample.volume_ml == stored_sample.volume_ml == 10
    parse_table("sample,concentration_factor\njune,2\n").apply_metadata(sample)
    assert sample.volume_ml == 1


def test_filtered_volume_of_split_haul():
    assert apply_row("Volume filtered (m³)", "25", splits=[8]).volume_ml == 25e6


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("time", "09:30 01/02/2024", "day and month"),
        ("time", "Thu 01/02/2024", "day and month"),
        ("date", "01 02 2024", "day and month"),
        ("date", "24-06-13", "day and year"),
        ("date", "010224", "YYYY-MM-DD"),
        ("date", "2024-13-06", "YYYY-MM-DD"),
        ("date;time", "2024-06-13;9.30", "HH:MM"),
        ("time", "09:30", "no date"),
        ("Date (local);Time (UTC)", "2024-06-13;03:30", "one zone"),
        ("lat_deg;lat_min", "25;", "no minutes"),
        ("lat_deg;lat_min", ";30", "no degrees"),
        ("lat_deg;lat_min", "25;60", "latitude"),
        ("lat;lat_hemisphere", "-25.5;N", "negative for S"),
        ("dilution_factor", "0.25", "1 or more"),
        ("volume_ml;filtered_volume", "1;2", "no known unit"),
        ("filtered_l;concentrate_ml;concentration_factor", "2;10;20", "volumes give 200"),
    ],
)
def test_ambiguous_value_rejected(header, cells, message):
    with pytest.raises(InputError, match=rf"t\.csv, line 2: .*{message}"):
        apply_row(header, cells)


def test_total_row_reported():
    table = parse_table("sample,time,volume_ml\njune,2024-06-13,2\nTotal,1 sample,2\n")
    assert list(table.metadata) == ["june"]
    assert "'Total' is not used" in table.diagnostics[0].reason


def test_bead_sample_type_skipped():
    assert parse_table("pid,sample_type\na,Normal\nb,BEADS\n").skipped == {"b"}


def test_code_fence_is_no_sample():
    assert list(parse_table("```\nsample,depth\njune,2\n```\n").metadata) == ["june"]
