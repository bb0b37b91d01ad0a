from datetime import datetime

import pytest
from helpers import draw_image, encode_image, get_reasons, inspect_sources, write_files
from instruments import BIN_NAME, make_ifcb_bin
from table_files import CSV_ENCODERS, make_workbook

from planktosift.errors import InputError
from planktosift.io.readers import compute_source_fingerprint

PNG = encode_image(draw_image())
IMAGE_FILES = dict.fromkeys(["june/a.png", "june/b.png", "other/st_2_0001.png"], PNG)
BIN_FILES = make_ifcb_bin([draw_image(seed) for seed in range(3)])
SAMPLE_TABLE = (
    "sample,time,latitude,longitude,depth_m,volume_ml\njune,2024-06-13 09:30,51.25,-3.5,2.5,4.75\nst_2,2024-07-01,,,,\n"
)


def get_metadata(result):
    keys = ("objects", "time", "latitude", "longitude", "depth_max_m", "volume_ml")
    return {sample["name"]: [sample[key] for key in keys] for sample in result["samples"]}


@pytest.mark.parametrize(
    "content",
    [
        *(encode(SAMPLE_TABLE) for encode in CSV_ENCODERS.values()),
        "Sample ID;Date;Time;Lat;Lon;Depth (m);Volume (L)\n"
        "june;13.06.2024;9:30;51,25;-3,5;2,5;0,00475\nst_2;01.07.2024\n",
        "sample,time,lat,long,depth,volume_ml\njune,6/13/24 9:30 AM,51°15'N,3 30 W,2.5,4.75\nst_2,7/1/24,NA,NA,NA,NA\n",
        "sample,time,lat,long,depth,volume_ml\njune,13/06/2024 09:30,51.25,-3.5,2.5,4.75\nst_2,1 July 2024,,,,\n",
    ],
)
def test_explicit_and_discovered_table(tmp_path, content):
    expected = {"june": [2, "2024-06-13T09:30:00", 51.25, -3.5, 2.5, 4.75], "st_2": [1, "2024-07-01", *[None] * 4]}
    source = write_files(tmp_path / "set", IMAGE_FILES)
    write_files(tmp_path, {"t.csv": content})
    assert get_metadata(inspect_sources(source, samples=tmp_path / "t.csv")) == expected
    write_files(source, {"Samples.csv": content})
    assert get_metadata(inspect_sources(source)) == expected


def test_table_overrides_bin_metadata(tmp_path):
    table = f"sample,latitude,longitude,volume_ml\n{BIN_NAME},1,2,4\n"
    result = inspect_sources(write_files(tmp_path, make_ifcb_bin([]) | {"samples.csv": table}))
    assert get_metadata(result) == {BIN_NAME: [0, "2024-02-29T09:30:00+00:00", 1, 2, None, 4]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("sample,time\njune,01/02/2024", "either way round"),
        ("sample,time\njune,June 2024", "write it as YYYY-MM-DD"),
        ("sample,time\njune,45456", "write it as YYYY-MM-DD"),
        ("sample,time\njune,2024-06-13 09:30 CEST", "with Z or an offset"),
        ("sample;volume_ml\njune;1,234", "decimals or thousands"),
        ("sample,volume\njune,5", "no known unit"),
        ("sample,volume_ml\njune,0", "the volume is 0"),
        ("sample,latitude\njune,95", "within 90 degrees"),
        ("sample,latitude\njune,51 E", "negative for S"),
        ("sample,depth\njune,1\njune,2", "listed above with other values"),
    ],
)
def test_invalid_value_reports_line(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"samples\.csv, line \d: .*{message}"):
        inspect_sources(write_files(tmp_path, IMAGE_FILES | {"samples.csv": content}))


@pytest.mark.parametrize(
    "table",
    [
        f"pid,sample_time,ml_analyzed,latitude,longitude,skip\n{BIN_NAME},2024-05-30 08:00:00+00:00,3.5,51.25,-3.5,0\n",
        "eventID,eventDate,decimalLatitude,decimalLongitude,sampleSizeValue,sampleSizeUnit\n"
        f"{BIN_NAME},2024-05-30T08:00Z,5.125E+01,-3.5E+00,0.0035,litres\n",
        "Sample ID;Date (UTC);Time;Latitude (°N);Longitude (°W);Volume [µL]\n"
        f"{BIN_NAME.lower()};30.05.2024;0800;51,25;3,5;3500",
        make_workbook(
            [["Bin", "Time UTC", "Lat", "Lon", "Vol (ml)"], [BIN_NAME, datetime(2024, 5, 30, 8), 51.25, -3.5, 3.5]]
        ),
    ],
    ids=["dashboard", "darwin core", "units", "xlsx"],
)
def test_header_aliases(tmp_path, table):
    expected = {"time": "2024-05-30T08:00:00+00:00", "latitude": 51.25, "longitude": -3.5, "volume_ml": 3.5}
    filename = "t.csv" if isinstance(table, str) else "t.xlsx"
    result = inspect_sources(write_files(tmp_path, BIN_FILES | {filename: table}), samples=tmp_path / filename)
    assert {key: result["samples"][0][key] for key in expected} == expected
    assert result["warnings"] == []
    assert compute_source_fingerprint(str(tmp_path / filename))


def test_unused_column_and_volume_warnings(tmp_path):
    table = f"sample,Depth (ft),salinity,volume_ml,site\n{BIN_NAME},9,35,3300,Pier\n"
    result = inspect_sources(write_files(tmp_path, BIN_FILES | {"samples.csv": table}))
    warnings = get_reasons(result, "warnings")
    assert "depth_ft, salinity" in warnings["samples.csv"]
    assert "its own files give 3.3 ml" in warnings[BIN_NAME]
    assert result["samples"][0]["depth_max_m"] is None
    assert result["samples"][0]["station"] == "Pier"


def test_skip_column_excludes_bin(tmp_path):
    table = f"pid,ml_analyzed,skip\n{BIN_NAME},-1,1\n"
    result = inspect_sources(write_files(tmp_path, BIN_FILES | {"samples.csv": table}))
    assert result["objects"] == 0
    assert result["samples"] == []
    assert list(get_reasons(result)) == [BIN_NAME]


def test_zooprocess_header_table(tmp_path):
    table = (
        "sampleid;scientificprog;stationid;date;latitude;longitude;depth;nettype;zmax;zmin;vol\n"
        "one;p;7;20240601-0830;47.5076;15.2622;4000;wp2;100;0;25\n"
        "two;p;8;20240602-9999;-0.3;-5.45;9;wp2;99999;99999;99999"
    )
    images = dict.fromkeys(["set/one/p0.png", "set/two/p1.png", "set/two/p2.png"], PNG)
    result = inspect_sources(write_files(tmp_path, images | {"zooscan_sample_header_table.csv": table}))
    keys = ("time", "latitude", "longitude", "depth_max_m", "volume_ml", "station")
    assert [[sample[key] for key in keys] for sample in result["samples"]] == [
        ["2024-06-01T08:30:00", 47.846, -15.437, 100, None, "7"],
        ["2024-06-02", -0.5, 5.75, None, None, "8"],
    ]
    assert "share of the haul" in get_reasons(result, "warnings")["one"]
