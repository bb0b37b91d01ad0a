import numpy as np
import pytest
from helpers import draw_image, encode_image, get_reasons, inspect_sources, read_all_crops, write_files, write_zip
from instruments import format_tsv, make_ecotaxa_export

from planktosift.imaging.footer import remove_footer
from planktosift.io.readers.ecotaxa_metadata import parse_datetime

OBJECTS = {
    "007": (draw_image(0), "egg<other", "validated"),
    "b": (draw_image(1), "Écaille", "Validated"),
    "c": (draw_image(2), "Ceratium/Tripos", "predicted"),
    "d": (draw_image(3), "NA", "dubious"),
}
SAMPLE_CELLS = {
    "sample_id": "haul",
    "object_lat": "-17,5",
    "object_lon": "43°30 0",
    "object_date": "20140420",
    "object_time": "420",
}
TSV_ENCODERS = {
    "utf-8": str.encode,
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "latin-1": lambda text: text.encode("latin-1"),
    "no type line": lambda text: "\n".join(np.delete(text.splitlines(), 1)).encode(),
    "quoted": lambda text: "".join('"' + line.replace("\t", '"\t"') + '"\n' for line in text.splitlines()).encode(),
}


@pytest.fixture(params=TSV_ENCODERS)
def export_zip(tmp_path, request):
    table_path = "deep/down/EcoTaxa_haul.TSV"
    files = make_ecotaxa_export(OBJECTS, table_path, **SAMPLE_CELLS)
    files[table_path] = TSV_ENCODERS[request.param](files[table_path])
    return write_zip(tmp_path / "a.zip", files)


def test_only_validated_labels_used(export_zip):
    labels = {crop.id: crop.label for crop in read_all_crops(export_zip)}
    assert labels == {"007": "egg<other", "b": "Écaille", "c": None, "d": None}


def test_sample_metadata(export_zip):
    (sample,) = inspect_sources(export_zip)["samples"]
    metadata = [sample[key] for key in ("name", "objects", "time", "latitude", "longitude", "volume_ml")]
    assert metadata == ["haul", 4, "2014-04-20T04:20:00", -17.5, 43.5, None]


def test_lowest_rank_image_selected(tmp_path):
    rows = [("a", 100, 0), ("b", 101, 1), ("a", 0, 2), ("c", 0, 9), ("c", 1, 3)]
    table = format_tsv(
        [
            {"object_id": object_id, "img_rank": rank, "img_file_name": f"i/{index}.png"}
            for object_id, rank, index in rows
        ]
    )
    images = {f"i/{index}.png": encode_image(draw_image(index)) for index in range(5)}
    write_files(tmp_path, {"ecotaxa.tsv": table} | images)
    paths = {crop.id: crop.original.path for crop in read_all_crops(tmp_path)}
    assert paths == {"a": "i/2.png", "b": "i/1.png", "c": "i/3.png"}
    assert get_reasons(inspect_sources(tmp_path)) == {"i/4.png": "no row of the EcoTaxa table lists it"}


@pytest.mark.parametrize("source_file", ["", "ecotaxa.tsv"])
def test_path_traversal_rejected(tmp_path, source_file):
    paths = ["../private.png", str(tmp_path / "private.png"), "x/../../private.png", "..\\private.png"]
    table = format_tsv([{"object_id": str(index), "img_file_name": path} for index, path in enumerate(paths)])
    write_files(tmp_path, {"private.png": encode_image(draw_image()), "source/ecotaxa.tsv": table})
    result = inspect_sources(tmp_path / "source" / source_file)
    assert result["objects"] == 0
    assert ["leaves the source" in reason for reason in get_reasons(result).values()] == [True] * 4


def test_id_collision_versus_duplicate_export(tmp_path):
    zooscan_objects = {"1": (draw_image(0), "a", "validated")}
    files = {
        **make_ecotaxa_export(zooscan_objects, "a/ecotaxa.tsv"),
        **make_ecotaxa_export(zooscan_objects, "a copy/ecotaxa.tsv"),
        **make_ecotaxa_export({"1": (draw_image(1), "b", "validated")}, "uvp/ecotaxa.tsv"),
    }
    crops = read_all_crops(write_files(tmp_path, files))
    assert [(crop.id, crop.label) for crop in crops] == [("1", "a"), ("1", "b")]
    assert crops[0].source != crops[1].source


def test_nested_zip_depth_limit(tmp_path):
    path = write_zip(tmp_path / "1.zip", make_ecotaxa_export(OBJECTS))
    object_counts = []
    for depth in (2, 3, 4):
        path = write_zip(tmp_path / f"{depth}.zip", {"inner.zip": path.read_bytes()})
        object_counts.append(inspect_sources(path)["objects"])
    assert object_counts == [4, 4, 0]
    assert "nested more than 3 deep" in get_reasons(inspect_sources(path))["inner.zip"]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [("420", "04:20:00"), ("0830", "08:30:00"), ("93804", "09:38:04"), ("020139.315", "02:01:39")],
)
def test_time_formats(cell, expected):
    assert parse_datetime({"object_date": "20200205", "object_time": cell})[0].isoformat() == f"2020-02-05T{expected}"


@pytest.mark.parametrize(
    ("name", "object_count", "validated_count"),
    [
        ("ecotaxa/ecotaxa_back/import_test.zip", 8, 0),
        ("ecotaxa/ecotaxa_back/import_various_states", 9, 4),
        ("ecotaxa/ecotaxa_back/bak_all_images", 11, 0),
        ("ecotaxa/ecotaxa_back/doi", 11, 0),
        ("uvp/UVP6_example.zip", 15, 0),
    ],
)
def test_real_archives(samples, name, object_count, validated_count):
    result = inspect_sources(samples / "formats" / name)
    assert result["objects"] == object_count
    assert sum(result["labels"].values()) == validated_count
    assert result["skipped"] == []
    for crop in read_all_crops(samples / "formats" / name):
        image = crop.load()
        footer_height = len(image) - len(remove_footer(image))
        assert footer_height == 0 if "uvp" in name else footer_height >= 20, crop.id


def test_real_tables_without_images(samples):
    for name in ("ecotaxa_back/just_annotations", "ecotaxar", "iRfcb"):
        result = inspect_sources(samples / "formats/ecotaxa" / name)
        assert result["objects"] == 0
        assert result["samples"] == []
        assert result["skipped"]
    assert len(inspect_sources(samples / "formats/ecotaxa/ecotaxar/import.tsv")["skipped"]) == 49


def make_fractions(split_factors=(8, 64), **cells):
    """Return the files of one ZooScan haul, with a fraction of ten objects for each of `split_factors`."""
    files = {}
    for number, split_factor in enumerate(split_factors, 1):
        objects = {f"d{number}_{seed}": (draw_image(seed), "", "") for seed in range(10)}
        table_path = f"d{number}/ecotaxa.tsv"
        files |= make_ecotaxa_export(objects, table_path, sample_id="haul", acq_sub_part=split_factor, **cells)
    return files


@pytest.mark.parametrize(
    "files",
    [
        make_fractions(sample_tot_vol=1),
        make_fractions() | {"samples.csv": "sample,volume_m3\nhaul,1\n"},
        make_fractions() | {"sample_header.csv": "sampleid;nettype;netmesh;vol\nhaul;wp2;200;1\n"},
    ],
)
def test_split_sample_weights(tmp_path, files):
    (sample,) = inspect_sources(write_files(tmp_path, files))["samples"]
    total_weight = sum(crop.weight for crop in read_all_crops(tmp_path))
    assert total_weight / (sample["volume_ml"] / 1000) == pytest.approx(0.72)


@pytest.mark.parametrize(("split_factor", "haul_m3"), [("nan", 1), (99999, 1), (8, 99999), (8, "")])
def test_volume_requires_split_and_haul(tmp_path, split_factor, haul_m3):
    files = make_fractions((8, split_factor), sample_tot_vol=haul_m3)
    assert inspect_sources(write_files(tmp_path, files))["samples"][0]["volume_ml"] is None


@pytest.mark.parametrize(
    ("cells", "expected_um"),
    [
        ({"process_particle_pixel_size_mm": "0,0106"}, 10.6),
        ({"process_particle_pixel_size_µm": 0.0106}, 10.6),
        ({"process_particle_pixel_size_µm": 10.6}, 10.6),
        ({"process_pixel": 0.75, "acq_instrument": "PlanktoScope"}, 0.75),
        ({"process_pixel": 0.118, "acq_id": "uvp5", "acq_pixel": "nan"}, 118),
        ({"acq_pixel": 73, "acq_instrument": "uvp6"}, 73),
        ({"acq_resolution_pixels_per_micron": 4}, 0.25),
        ({"process_pixel": 99999}, None),
    ],
)
def test_pixel_size_units(tmp_path, cells, expected_um):
    write_files(tmp_path, make_ecotaxa_export(OBJECTS, **cells))
    assert {crop.pixel_um for crop in read_all_crops(tmp_path)} == {expected_um}


@pytest.mark.parametrize(
    ("cells", "extra_files", "expected_um"),
    [
        ({"acq_instrument": "uvp6"}, {}, 25),
        ({"acq_instrument": "uvp6", "img_rank": 100}, {}, 75),
        ({"acq_instrument": "uvp6"}, {"compute_vignette.txt": "scale=3"}, 75),
        ({"acq_instrument": "zooscan"}, {}, 75),
    ],
)
def test_enlarged_vignette_pixel_size(tmp_path, cells, extra_files, expected_um):
    write_files(tmp_path, make_ecotaxa_export(OBJECTS, acq_pixel=75, process_scale=3, **cells) | extra_files)
    assert {crop.pixel_um for crop in read_all_crops(tmp_path)} == {expected_um}


def test_rows_without_sample_id(tmp_path):
    columns = ("sample_stationid", "object_date", "object_time", "object_lat")
    rows = [("A", 20240613, 2359, 51), ("A", 20240614, 5, 51.01), ("A", 20240701, 900, 52), ("", 20240702, 900, 53)]
    table = format_tsv(
        [
            {"object_id": index, "img_file_name": "0.png", "object_lon": -3.5, **dict(zip(columns, row, strict=True))}
            for index, row in enumerate(rows)
        ]
    )
    write_files(tmp_path, {"tow/ecotaxa.tsv": table, "tow/0.png": encode_image(draw_image())})
    keys = ("name", "objects", "time", "latitude")
    assert [[sample[key] for key in keys] for sample in inspect_sources(tmp_path)["samples"]] == [
        ["2024-06-13/A", 2, "2024-06-13T23:59:00", 51],
        ["2024-07-01/A", 1, "2024-07-01T09:00:00", 52],
        ["2024-07-02/tow", 1, "2024-07-02T09:00:00", 53],
    ]


@pytest.mark.parametrize(
    ("column", "text"), [("object_lon", "(3.5)"), ("object_date", "20,240,613"), ("sample_tot_vol", "25 m3")]
)
def test_malformed_metadata_reported(tmp_path, column, text):
    write_files(tmp_path, make_ecotaxa_export(OBJECTS, **SAMPLE_CELLS | {column: text}))
    (warning,) = inspect_sources(tmp_path)["samples"][0]["warnings"]
    assert column in warning
