"""Each model scores each object once, regardless of how its files arrive."""

import os
import shutil
import threading
import time

import pytest
from helpers import draw_image, encode_image, read_csv, report_object_counts, run_cli, run_dvc, write_files, write_zip
from instruments import BIN_NAME, make_ecotaxa_export, make_flowcam_run, make_ifcb_bin
from systems import HAS_LINKS, needs_links

from planktosift.config.params_file import set_params
from planktosift.errors import InputError, UsageError
from planktosift.exports.objects import export_objects
from planktosift.history.database import open_history
from planktosift.history.samples import delete_samples, set_samples_excluded
from planktosift.monitoring import scanner
from planktosift.monitoring.watcher import watch_sources
from planktosift.registry.promotion import promote_version
from planktosift.registry.versions import Registry
from planktosift.reporting.counts.report import write_report
from planktosift.workspace.layout import Workspace

PNGS = [encode_image(draw_image(seed)) for seed in range(8)]


@pytest.fixture
def workspace(workspace, monkeypatch):
    """A trained workspace that watches its empty directory `inbox`."""
    monkeypatch.setattr(scanner, "MTIME_RESOLUTION_SECONDS", 0.02)
    (workspace / "inbox").mkdir()
    set_params(workspace / "params.yaml", ["watch.sources=inbox", "watch.settle_seconds=0"])
    return Workspace(workspace)


@pytest.fixture
def inbox(workspace):
    return workspace.root / "inbox"


def run_watch(workspace, new_files=None, *, rescore=False):
    """Write `new_files` to the inbox, run `watch`, and return the count of scored objects."""
    write_files(workspace.root / "inbox", new_files or {})
    time.sleep(0.03)
    return watch_sources(workspace, [], rescore=rescore).raise_for_failures().verdict_counts.total()


def report_samples(workspace):
    return write_report(workspace, "champion", None).samples.set_index("sample")


def make_pngs(directory, seeds):
    paths = (f"{directory}/{index}.png".lstrip("/") for index in range(len(seeds)))
    return {path: encode_image(draw_image(seed)) for path, seed in zip(paths, seeds, strict=True)}


def make_haul(seeds=(0, 1, 2), sample_id="haul"):
    objects = {f"o{index}": (draw_image(seed), "NA", "predicted") for index, seed in enumerate(seeds)}
    return make_ecotaxa_export(objects, "cast/ecotaxa_a.tsv", sample_id=sample_id)


def make_zip(tmp_path, files):
    return write_zip(tmp_path / "archive.zip", files).read_bytes()


def test_new_late_replaced_and_archived_files(workspace, inbox):
    assert run_watch(workspace) == 0
    files = {"2024-06-02/a.png": PNGS[0], "2024-06-02/b.png": PNGS[1], "2024-06-02/.hidden.png": PNGS[1]}
    assert run_watch(workspace, files) == 2
    assert run_watch(workspace) == 0
    write_files(inbox, {"2024-06-01/deep/late.png": PNGS[2]})
    os.utime(inbox / "2024-06-01/deep/late.png", (0, 0))
    assert run_watch(workspace) == 1
    (inbox / "2024-06-02/a.png").unlink()
    assert run_watch(workspace, {"2024-06-02/a.png": PNGS[3]}) == 1
    shutil.rmtree(inbox / "2024-06-02")
    assert run_watch(workspace) == 0
    assert report_object_counts(workspace.root) == {"2024-06-01/deep": 1, "2024-06-02": 2}


def test_scan_lists_only_changed_directories(workspace, monkeypatch):
    run_watch(workspace, {f"{index}/a.png": PNGS[index] for index in range(3)})
    listed_paths = []
    scandir = os.scandir

    def trace_scandir(path):
        # The traversal passes bytes. The check for an empty source passes a Path, and reads one entry.
        if isinstance(path, bytes) and b"inbox" in path:
            listed_paths.append(path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", trace_scandir)
    assert run_watch(workspace) == 0
    assert listed_paths == []
    assert run_watch(workspace, {"1/b.png": PNGS[4]}) == 1
    assert len(listed_paths) == 1


def test_growing_file_deferred_then_retried(workspace, inbox):
    set_params(workspace.params, ["watch.settle_seconds=1"])
    path = write_files(inbox, {"s/a.png": b"", "s/b.png": PNGS[1]}) / "s/a.png"
    stop_event = threading.Event()

    def grow_file():
        while not stop_event.wait(0.05):
            path.write_bytes(PNGS[0][: path.stat().st_size + 1])

    thread = threading.Thread(target=grow_file)
    thread.start()
    try:
        result = watch_sources(workspace, [])
    finally:
        stop_event.set()
        thread.join()
    assert result.incomplete_file_count == 1
    assert result.verdict_counts.total() == 1
    assert result.read_report.skipped == []
    assert [diagnostic.path for diagnostic in watch_sources(workspace, []).read_report.skipped] == ["s/a.png"]
    assert "1 object(s) could not be read" in report_samples(workspace).remarks.iloc[0]
    assert run_watch(workspace, {"s/a.png": PNGS[0]}) == 1
    assert report_samples(workspace).remarks.iloc[0] == ""


@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.parametrize(
    ("files", "expected_counts"),
    [
        (make_ifcb_bin([draw_image(1), None, draw_image(2)]), {BIN_NAME: 2}),
        (make_haul(), {"haul": 3}),
        (make_flowcam_run()[1], {"run": 3}),
    ],
    ids=["ifcb", "ecotaxa", "flowcam"],
)
def test_instrument_files_in_any_order(workspace, files, expected_counts, is_reversed):
    for name in reversed(files) if is_reversed else files:
        run_watch(workspace, {name: files[name]})
    assert run_watch(workspace) == 0
    assert report_samples(workspace).remarks.tolist() == [""]
    assert report_object_counts(workspace.root) == expected_counts


def test_growing_containers_and_late_sample_table(workspace, tmp_path):
    images = [draw_image(10 + index) for index in range(4)]
    assert run_watch(workspace, make_ifcb_bin(images[:2])) == 2
    assert run_watch(workspace, make_ifcb_bin(images)) == 2
    run_watch(workspace, {f"png/{BIN_NAME}_00001.png": encode_image(images[0])})
    archive = make_zip(tmp_path, make_haul())
    assert run_watch(workspace, {"e.zip": archive[:500]}) == 0
    assert run_watch(workspace, {"e.zip": archive}) == 3
    assert run_watch(workspace, {"st4_1.png": PNGS[5], "st5_1.png": PNGS[6]}) == 2
    run_watch(workspace, {"samples.csv": "sample,volume_ml\nst4,250\nst5,500\n"})
    samples = report_samples(workspace)
    assert samples.objects.to_dict() == {BIN_NAME: 4, "haul": 3, "st4": 1, "st5": 1}
    assert samples.volume_ml.dropna().to_dict() == pytest.approx({BIN_NAME: 3.3, "st4": 250, "st5": 500})


def test_archived_objects_keep_their_model(workspace, inbox, tmp_path):
    def report_model_versions(workspace):
        assert report_object_counts(workspace.root) == {"gone": 1, "half": 2, "new": 1, "old": 1}
        return read_csv(workspace.counts / "counts.csv").groupby("sample").model_version.first().to_dict()

    run_watch(workspace, {"old/a.png": PNGS[0], "gone/a.png": PNGS[1], "half/a.png": PNGS[2], "half/b.png": PNGS[4]})
    set_params(workspace.params, ["detector.name=energy", "watch.rescore=false"])
    run_dvc(workspace.root, "repro")
    promote_version(Registry(workspace), None, "2", True, "")
    assert report_object_counts(workspace.root) == {"gone": 1, "half": 2, "old": 1}
    shutil.rmtree(inbox / "gone")
    (inbox / "half/a.png").unlink()
    assert run_watch(workspace, {"new/a.png": PNGS[3]}) == 1
    assert report_model_versions(workspace) == {"gone": "1", "half": "1", "new": "2", "old": "1"}

    moved_workspace = Workspace(workspace.root.rename(tmp_path / "moved"))
    assert run_watch(moved_workspace, rescore=True) == 2
    assert run_watch(moved_workspace, rescore=True) == 0
    assert report_model_versions(moved_workspace) == {"gone": "1", "half": "1+2", "new": "2", "old": "2"}

    Registry(moved_workspace).set_alias("champion", "1")
    assert run_watch(moved_workspace) == 1
    assert set(report_model_versions(moved_workspace).values()) == {"1"}
    assert not workspace.root.exists()


def test_failing_source_does_not_block_others(workspace, inbox):
    set_params(workspace.params, ["watch.sources=[unmounted, empty, inbox]"])
    (workspace.root / "empty").mkdir()
    if HAS_LINKS:
        (inbox / "loop").symlink_to("loop")
    expected_pattern = f"(?s)unmounted: no such folder.*scored 1 new.*{'loop' * HAS_LINKS}.*empty.*mount that"
    with pytest.raises(InputError, match=expected_pattern):
        run_watch(workspace, {"a/a.png": PNGS[0]})


def test_source_containing_reports_rejected(workspace):
    with pytest.raises(UsageError, match="must not count"):
        watch_sources(workspace, [str(workspace.root)])


def test_moved_files_count_once(workspace, inbox, tmp_path):
    files = {"a.png": PNGS[7], "e.zip": make_zip(tmp_path, make_haul())} | make_ifcb_bin([draw_image(9)])
    files |= {f"cam/{name}": content for name, content in make_flowcam_run()[1].items()}
    assert run_watch(workspace, {f"upload/{name}": content for name, content in files.items()}) == 8
    (inbox / "upload").rename(inbox / "june")
    assert run_watch(workspace) == 0
    assert report_object_counts(workspace.root) == {BIN_NAME: 1, "haul": 3, "june": 1, "june/cam/run": 3}


@needs_links
def test_linked_copied_and_renamed_files_count_once(workspace, tmp_path):
    def assert_watch(scored_count, expected_counts):
        assert run_watch(workspace) == scored_count
        assert report_object_counts(workspace.root) == expected_counts

    disk = write_files(tmp_path / "disk", make_pngs("june", range(10)))
    link = tmp_path / "link"
    link.symlink_to(disk)
    set_params(workspace.params, [f"watch.sources={link}"])
    (disk / "latest").symlink_to("june")
    assert_watch(10, {"june": 10})
    (disk / "latest").unlink()
    shutil.copytree(disk / "june", disk / "copy")
    assert_watch(0, {"june": 10})
    shutil.rmtree(disk / "june")
    assert_watch(0, {"copy": 10})
    for file in list((disk / "copy").iterdir()):
        file.rename(file.with_name(f"x{file.name}"))
    assert_watch(0, {"copy": 10})

    new_disk = shutil.copytree(disk, tmp_path / "new disk")
    link.unlink()
    link.symlink_to(new_disk)
    write_files(new_disk, {"copy/late.png": encode_image(draw_image(10))})
    assert_watch(1, {"copy": 11})
    export_objects(workspace, "folders", [str(new_disk)], str(new_disk / "sorted"), model="champion", samples=None)
    assert watch_sources(workspace, [str(link / "copy")]).verdict_counts.total() == 0
    shutil.rmtree(new_disk / "copy")
    assert_watch(0, {"copy": 11})


def test_nested_sources_share_samples(workspace, tmp_path):
    write_files(tmp_path / "disk", make_pngs("june", range(3)))
    for source in ("disk/june", "disk", "disk/june"):
        watch_sources(workspace, [str(tmp_path / source)])
        assert report_object_counts(workspace.root) == {"june": 3}


def test_archives_count_as_extracted(workspace, tmp_path):
    may_files = make_pngs("may", range(3))
    june_items = list(make_pngs("june", range(3, 9)).items())
    files = may_files | {
        "one.zip": make_zip(tmp_path, dict(june_items[:2])),
        "july.zip": make_zip(tmp_path, make_pngs("", [9])),
        "samples.csv": "sample,volume_ml\njune,5\n",
    }
    assert run_watch(workspace, files) == 6
    assert run_watch(workspace, {"backup.zip": make_zip(tmp_path, may_files)}) == 0
    assert run_watch(workspace, {"two.zip": make_zip(tmp_path, dict(june_items[2:]))}) == 4
    samples = report_samples(workspace)
    assert samples.objects.to_dict() == {"july": 1, "june": 6, "may": 3}
    assert samples.volume_ml.sum() == 5


def test_corrected_files_replace_objects(workspace):
    bin_images = [draw_image(20 + index) for index in range(6)]
    run_watch(workspace, make_ifcb_bin(bin_images) | make_haul() | make_pngs("net", range(4, 8)))
    run_watch(workspace, {f"png/{BIN_NAME}_00001.png": encode_image(bin_images[0])})
    assert report_samples(workspace).volume_ml.max() == pytest.approx(3.3)

    run_watch(workspace, make_ifcb_bin(bin_images[:2]) | make_haul([30, 1, 2]))
    assert run_watch(workspace, {"net/1.png": encode_image(draw_image(31))}) == 1
    assert report_object_counts(workspace.root) == {BIN_NAME: 2, "haul": 3, "net": 4}

    run_watch(workspace, make_haul([30, 1, 2], sample_id="cast 7"))
    darkened_images = [draw_image(seed) - 3 for seed in (4, 31, 6, 7)]
    run_watch(workspace, {f"net/{index}.png": encode_image(image) for index, image in enumerate(darkened_images)})
    assert report_object_counts(workspace.root) == {BIN_NAME: 2, "cast 7": 3, "net": 4}


@pytest.mark.parametrize("watch_while_empty", [False, True])
def test_reused_file_names_create_new_sample(workspace, inbox, watch_while_empty):
    def write_sample(directory, shape):
        """Write four images whose names, sizes and mtimes do not depend on their pixels."""
        for index in range(4):
            content = encode_image(draw_image(index + len(directory), shape)).ljust(50_000, b"\0")
            write_files(inbox, {f"{directory}/{index}.png": content})
            os.utime(inbox / directory / f"{index}.png", (1e9, 1e9))

    write_sample("may", "swimmer")
    run_watch(workspace)
    shutil.rmtree(inbox / "may")
    if watch_while_empty:
        assert run_watch(workspace) == 0
    write_sample("june", "star")
    write_sample("may", "coil")
    assert run_watch(workspace) == 8
    assert report_object_counts(workspace.root) == {"june": 4, "may": 4, "may (2)": 4}


@pytest.fixture
def recorded_workspace(workspace, inbox):
    """A workspace with the recorded samples `june` (3 objects) and `may` (2 objects, whose files are deleted)."""
    run_watch(workspace, make_pngs("may", range(2)) | make_pngs("june", range(2, 5)))
    shutil.rmtree(inbox / "may")
    run_watch(workspace)
    return workspace


def test_samples_command_lists_exclusion(recorded_workspace):
    root = recorded_workspace.root
    assert "Did you mean 'june'" in run_cli("samples", "exclude", "jun", cwd=root, ok=False).stderr
    run_cli("samples", "exclude", "june", cwd=root)
    rows = [line.split()[1:] for line in run_cli("samples", cwd=root).stdout.splitlines()[1:]]
    assert rows == [["june", "-", "-", "3", "3", "excluded"], ["may", "-", "-", "2", "0", "counted"]]


def test_exclusion_follows_rename(recorded_workspace, inbox):
    with open_history(recorded_workspace) as connection:
        set_samples_excluded(connection, ["june"], None, excluded=True)
    (inbox / "june").rename(inbox / "test run")
    assert run_watch(recorded_workspace) == 0
    assert report_object_counts(recorded_workspace.root) == {"may": 2}
    with open_history(recorded_workspace) as connection:
        set_samples_excluded(connection, [], "./inbox", excluded=False)
    assert report_object_counts(recorded_workspace.root) == {"may": 2, "test run": 3}


def test_source_exclusion_covers_new_samples(recorded_workspace):
    with open_history(recorded_workspace) as connection:
        set_samples_excluded(connection, [], "./inbox", excluded=True)
        assert run_watch(recorded_workspace, make_pngs("july", [6])) == 1
        assert report_object_counts(recorded_workspace.root) == {}
        set_samples_excluded(connection, [], "./inbox", excluded=False)
    assert report_object_counts(recorded_workspace.root) == {"july": 1, "june": 3, "may": 2}


def test_delete_samples(recorded_workspace):
    run_watch(recorded_workspace, make_pngs("july", [6]))
    with open_history(recorded_workspace) as connection:
        with pytest.raises(UsageError, match="could never be counted again"):
            delete_samples(connection, ["may"], None, include_archived=False)
        assert delete_samples(connection, ["may", "july"], None, include_archived=True) == 3
    assert report_object_counts(recorded_workspace.root) == {"june": 3}
    assert run_watch(recorded_workspace) == 1
    assert report_object_counts(recorded_workspace.root) == {"july": 1, "june": 3}


def test_late_configured_table_reassigns_objects(workspace):
    run_watch(workspace, {"st4_1.png": PNGS[5], "st4_2.png": PNGS[4], "st5_1.png": PNGS[6]})
    write_files(workspace.root, {"samples.csv": "sample,volume_ml\nst4,250\nst5,500\n"})
    set_params(workspace.params, ["watch.samples=samples.csv"])
    assert run_watch(workspace) == 0
    assert report_object_counts(workspace.root) == {"st4": 2, "st5": 1}


def test_old_predictions_pruned(recorded_workspace, promote_model):
    prediction_counts = []
    for version in "23452":
        promote_model(version)
        run_watch(recorded_workspace)
        with open_history(recorded_workspace) as connection:
            prediction_counts.append(connection.execute("SELECT count(*) FROM predictions").fetchone()[0])
    assert prediction_counts == [8, 11, 11, 11, 11]
    assert report_object_counts(recorded_workspace.root) == {"june": 3, "may": 2}
