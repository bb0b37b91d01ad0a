"""`planktosift report`: counts, intervals and notices."""

import codecs
import html
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from helpers import CLASSES, draw_image, encode_image, read_csv, run_cli, write_files
from instruments import BIN_NAME, make_ecotaxa_export, make_ifcb_bin

from planktosift.abundance.accuracy import compute_accuracy
from planktosift.abundance.notices import find_notices
from planktosift.abundance.series import open_series
from planktosift.config.params_file import set_params
from planktosift.errors import InputError
from planktosift.imaging.sizes import measure_sizes
from planktosift.monitoring.watcher import watch_sources
from planktosift.reporting.counts.report import write_report
from planktosift.review.label_import import import_labels
from planktosift.workspace.layout import Workspace

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "stored/format-1"


def watch_files(root, files):
    set_params(root / "params.yaml", ["watch.settle_seconds=0", "ask.weekly_budget=0"])
    watch_sources(Workspace(root), [str(write_files(root / "inbox", files))], rescore=False)
    return Workspace(root)


def draw_sample(day, count_by_shape):
    shapes = [shape for shape, count in count_by_shape.items() for _ in range(count)]
    return {
        f"2024-05-{day:02}/{index}.png": encode_image(draw_image(1000 * day + index, shape))
        for index, shape in enumerate(shapes)
    }


def import_answers(lab, label_by_id):
    rows = "".join(f"{object_id},{label}\n" for object_id, label in label_by_id.items())
    write_files(lab.root, {"answers.csv": f"id,label\n{rows}"})
    import_labels(lab, str(lab.root / "answers.csv"), [str(lab.root / "inbox")], [], "tester")


def test_count_table(workspace):
    empty_bin = "D20240301T000000_IFCB001"
    files = make_ifcb_bin([draw_image(seed, "bristly_chain") for seed in range(12)]) | make_ifcb_bin([None], empty_bin)
    files |= {f"=net/{index}.png": encode_image(draw_image(index + 20)) for index in range(3)}
    files |= make_ecotaxa_export({"x": (draw_image(30), "<new>", "validated")}, "e/ecotaxa_e.tsv", sample_id="cast")
    lab = watch_files(workspace, files)
    import_answers(lab, {f"{BIN_NAME}_{number:05}": "007" for number in range(1, 13)})
    assert "4 samples with 16 objects, all by model 1" in run_cli("report", cwd=workspace).stdout

    table = read_csv(lab.counts / "counts.csv").replace("", np.nan).set_index(["sample", "label"])
    assert table.groupby("sample")["count"].sum().to_dict() == {BIN_NAME: 12, empty_bin: 0, "'=net": 3, "cast": 1}
    row = table.loc[BIN_NAME, "007"]
    assert (row["count"], row.by_people, float(row.adjusted), row.time) == (12, 12, 12, "2024-02-29T09:30:00+00:00")
    assert float(row.count_per_l) == pytest.approx(12_000 / 3.3, 1e-4)
    assert (row.adjusted_low, row.adjusted_high) == (12, 12)
    assert float(row.adjusted_low_per_l) < 7000 / 3.3
    assert table.loc[(BIN_NAME, "NA"), ["count", "count_high"]].tolist() == [0, 3.7]
    assert table.loc["'=net"].count_per_l.isna().all()
    assert table.loc[("cast", "<new>"), "count"] == 1
    assert table.loc[BIN_NAME].kind[["bubbles", "unknown"]].tolist() == ["junk", "unknown"]
    page = (lab.counts / "index.html").read_text("utf-8")
    assert "=net" in page
    assert "<new>" not in page
    assert "<script" not in page


def test_drift_and_bloom_notices(workspace):
    shapes = [CLASSES[name][0] for name in ("007", "NA", "=cmd", "egg<other")]
    transforms = {
        "2024-05-01": lambda image: image,
        "2024-05-02": lambda image: image,
        "2024-05-03 bloom": lambda image: image,
        "2024-05-04 blur": lambda image: cv2.GaussianBlur(image, (0, 0), 3),
        "2024-05-05 dark": lambda image: image // 2,
        "2024-05-06 stretch": lambda image: cv2.normalize(image, None, 0, 255, cv2.NORM_MINMAX),
    }
    files = {}
    for day, (name, transform) in enumerate(transforms.items()):
        for index in range(36):
            shape = shapes[0] if "bloom" in name else shapes[1 + index % 3]
            files[f"{name}/{index}.png"] = encode_image(transform(draw_image(100 * day + index, shape)))
    report = write_report(watch_files(workspace, files), "champion", None)
    assert report.samples.bloom.tolist() == ["", "", "007", "", "", ""]
    drift = report.samples.drift.tolist()
    assert drift[:3] == [""] * 3
    assert "blurred" in drift[3]
    assert "darker" in drift[4]
    assert "stretched" in drift[5]
    page = html.unescape((report.directory / "index.html").read_text("utf-8"))
    assert "2024-05-03 bloom: 007 has risen" in page
    assert "Drift." in page


def test_report_without_samples(workspace):
    assert "has not watched anything" in run_cli("report", cwd=workspace, ok=False).stderr
    report = write_report(watch_files(workspace, {"notes.txt": ""}), "champion", None)
    assert report.describe().startswith("0 samples")
    assert read_csv(report.directory / "counts.csv").empty


def test_report_with_format_1_bundle(tmp_path):
    run_cli("init", tmp_path / "lab", "--model", FORMAT_1_DIRECTORY / "bundle")
    files = {f"sample/{path.name}": path.read_bytes() for path in (FORMAT_1_DIRECTORY / "images").rglob("*.png")}
    report = write_report(watch_files(tmp_path / "lab", files), "champion", None)
    assert report.samples.objects.sum() == len(files) > 0
    methods = (report.directory / "methods.md").read_text("utf-8")
    assert re.search(r"mobilenetv4\S+ network for images of \d+ pixels, trained on \d+ labelled .* classes\. ", methods)


def test_only_update_writes_to_history(workspace):
    lab = watch_files(workspace, draw_sample(1, {"swimmer": 5}))
    with open_series(lab) as series:
        assert len(series.recorded_samples) == 1
        assert "NA" in series.estimator.classes.taxa
        assert series.connection.total_changes == 0
        series.update(refit=True)
    with open_series(lab) as series:
        assert series.read_counts(series.samples.index)["count"].sum() == 5
        assert len(series.read_objects(series.samples.index[0])) == 5
        compute_accuracy(series)
        find_notices(series, {})
        series.update()
        assert series.connection.total_changes == 0


def test_bloom_uses_concentration_at_same_station(workspace):
    samples = [(1, "a", 100), (2, "a", 100), (3, "b", 5), (4, "a", 5), (5, "a", 600)]
    rows = "".join(f"2024-05-{day:02},{station},{volume_ml}\n" for day, station, volume_ml in samples)
    files = {"samples.csv": f"sample,station,volume_ml\n{rows}"}
    for day, *_ in samples:
        files |= draw_sample(day, {"bristly_chain": 30, "swimmer": 0 if day == 5 else 30})
    notices = write_report(watch_files(workspace, files), "champion", None).notices
    expected = [["bloom", "2024-05-04", label] for label in ("=cmd", "NA")]
    assert notices[["kind", "sample", "label"]].to_numpy().tolist() == expected


def test_new_taxon_before_and_after_answers(workspace):
    files = {}
    for day in range(1, 6):
        files |= draw_sample(day, {"coil": 25 * (day == 5), "debris": 60, "swimmer": 20, "ribbed_disc": 20})
    lab = watch_files(workspace, files)
    report = write_report(lab, "champion", None)
    assert report.notices[["kind", "sample"]].to_numpy().tolist() == [["new", "2024-05-05"]]

    import_answers(lab, {f"2024-05-05/{index}.png": "Spirulina" for index in range(10)})
    write_report(lab, "champion", None)
    shutil.rmtree(lab.root / "inbox")
    report = write_report(lab, "champion", None)
    assert "Spirulina is new to the library. This sample, of 2024-05-05," in report.notices.text.iloc[-1]
    assert 'class="strip"' in (lab.counts / "index.html").read_text("utf-8")
    counts = read_csv(lab.counts / "counts.csv").query("label == 'Spirulina'").set_index("sample").adjusted
    assert 17 < counts["2024-05-05"] < 30
    assert counts.sum() < 35


def test_groups_limits_sizes_and_stored_sample_table(workspace, tmp_path):
    taxa = "label,parent,same_as,limit_per_l,carbon\nNA,,Chaîne,,\nChaîne,diatoms,,100,diatom\n007,diatoms,,,50\n"
    write_files(workspace, {"taxa.csv": taxa})
    lab = watch_files(workspace, draw_sample(1, {"bristly_chain": 20, "ribbed_disc": 10}))
    write_files(tmp_path, {"table.csv": "sample,volume_ml,pixel_um\n2024-05-01,10,2\n"})
    write_files(tmp_path, {"other.csv": "sample,volume_ml\nx,1\n"})
    with pytest.raises(InputError, match=r"other\.csv: none of its samples"):
        write_report(lab, "champion", str(tmp_path / "other.csv"))
    write_report(lab, "champion", str(tmp_path / "table.csv"))
    (tmp_path / "table.csv").unlink()
    import_answers(lab, {f"2024-05-01/{index}.png": "Chaîne" if index < 20 else "007" for index in range(30)})
    report = write_report(lab, "champion", None)
    assert report.notices[["kind", "label"]].to_numpy().tolist() == [["limit", "Chaîne"]]

    content = (lab.counts / "counts.csv").read_bytes()
    assert content.startswith(codecs.BOM_UTF8)
    assert not re.search(rb"\de-\d", content)
    table = read_csv(lab.counts / "counts.csv").replace("", np.nan).set_index("label")
    assert table.loc["diatoms", ["kind", "adjusted", "adjusted_per_l"]].tolist() == ["group", 30, 3000]
    assert "NA" not in table.index
    volumes = np.array([8 * measure_sizes(draw_image(1000 + index, "bristly_chain")).biovolume for index in range(20)])
    assert float(table.biovolume_mm3_per_l["Chaîne"]) == pytest.approx(100 * volumes.sum() / 1e9, 1e-3)
    expected_carbon = 100 * np.array([(0.288 * volumes**0.811).sum(), 10 * 50]) / 1e6
    carbon = table.carbon_ug_per_l[["Chaîne", "007", "diatoms"]].astype(float).tolist()
    assert carbon == pytest.approx([*expected_carbon, expected_carbon.sum()], 1e-3)
    assert pd.isna(table.carbon_ug_per_l["'=cmd"])
    spectrum = read_csv(lab.counts / "spectra.csv")
    assert spectrum.adjusted.sum() == 30
    assert spectrum.biovolume_mm3_per_l.sum() == pytest.approx(float(table.biovolume_mm3_per_l["diatoms"]), 1e-3)


def test_split_sample_weights(workspace):
    files = {"samples.csv": "sample,volume_m3\nhaul,1\n"}
    for factor in (8, 64):
        objects = {f"o{factor}_{index}": (draw_image(factor + 100 * index), "NA", "validated") for index in range(10)}
        files |= make_ecotaxa_export(
            objects, f"{factor}/ecotaxa_a.tsv", sample_id="haul", acq_id=str(factor), acq_sub_part=factor
        )
    report = write_report(watch_files(workspace, files), "champion", None)
    row = read_csv(report.directory / "counts.csv").set_index("label").loc["NA"]
    assert (row.adjusted, float(row.adjusted_per_l), float(row.count_per_l)) == (20, 0.72, 0.72)
