"""Import of answers from files."""

import pytest
from helpers import draw_image, encode_image, read_csv, write_files, write_zip
from instruments import BIN_NAME, format_tsv, make_ecotaxa_export, make_ifcb_bin
from queues import create_bare_workspace, enqueue_images, read_labels, run_command

from planktosift.errors import InputError, UsageError
from planktosift.labels.catalogue import load_catalogue
from planktosift.labels.log import open_log
from planktosift.review.label_import import import_labels
from planktosift.review.queue import open_queue_read_only

REPLACING_TABLE = "id,label\n0.png,Detritus\n1.png,007\n2.png,007\n"


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return create_bare_workspace(tmp_path)


@pytest.fixture
def initial_labels(workspace):
    """Enqueue three images and label two of them. Write b.csv, which would replace one of those labels."""
    enqueue_images(workspace, range(3))
    import_table(workspace, "id,label\n0.png,007\n1.png,007\n")
    write_files(workspace.root, {"b.csv": REPLACING_TABLE})
    return read_labels(workspace)


def import_table(workspace, content, sources=(), junk=(), filename="a.csv", **options):
    write_files(workspace.root, {filename: content})
    return import_labels(workspace, filename, sources, junk, "tester", **options)


def read_labels_by_id(workspace):
    with open_log(workspace) as log:
        return {row["id"]: row["label"] for row in log.iter_labelled_images()}


def write_images(directory, seeds):
    write_files(directory, {f"{index}.png": encode_image(draw_image(seed)) for index, seed in enumerate(seeds)})


@pytest.mark.parametrize(
    "table",
    [
        "id,label\n0.png,007\n1.png,=cmd\n2.png,\n",
        "\ufeffMy answers\r\n\r\nLabel;ID\r\n007;0.png\r\n;\r\n'=cmd;1.png\r\n",
        "id,label,answer\n0.png,x,007\n1.png,x,=cmd\n2.png,x,\n",
    ],
    ids=["plain", "spreadsheet", "answer_column"],
)
def test_table_dialects(workspace, table):
    enqueue_images(workspace, range(3))
    assert import_table(workspace, table).recorded_count == 2
    assert read_labels_by_id(workspace) == {"0.png": "007", "1.png": "=cmd"}
    with open_queue_read_only(workspace) as queue:
        assert queue.count_pending() == 1
    assert import_table(workspace, table).unchanged_count == 2


@pytest.mark.parametrize(
    ("table", "junk", "message"),
    [
        ("id,label\n0.png,x\n1.png,y\n0.png,z\n", [], "line 4: .* is listed above as x"),
        ("id,label\nnowhere.png,x\n", [], r"none of its ids .*nowhere\.png.*--source"),
        ("id,label\n0.png,Fibers\n", ["Fibres"], "'Fibers' is very like 'Fibres'"),
        ("id,label\n0.png,Detritsu\n", [], "line 2: 'Detritsu' is very like 'Detritus'"),
        ("id,name\n0.png,x\n", [], "no header with the columns id, label"),
    ],
    ids=["conflicting_rows", "unknown_id", "typo_of_junk_option", "typo_of_class", "missing_column"],
)
def test_invalid_table_records_nothing(workspace, table, junk, message):
    enqueue_images(workspace, range(2))
    with pytest.raises(InputError, match=message):
        import_table(workspace, table, junk=junk)
    assert read_labels(workspace) == {}


def test_result_lists_unused_inputs(workspace):
    enqueue_images(workspace, range(2))
    result = import_table(workspace, "id,label\n0.png,Detritsu\nnowhere.png,x\n", junk=["Fibers"], new=["Detritsu"])
    assert result.recorded_count == 1
    assert result.missing_ids == ["nowhere.png"]
    assert result.unused_junk_labels == ["Fibers"]


def test_spelling_variants_and_aliases_resolve(workspace):
    enqueue_images(workspace, range(3))
    run_command("taxa", "rename", "Tripos_fusus", "Ceratium fusus")
    table = "id,label\n0.png,Guinardia flaccida\n1.png,guinardia-Flaccida\n2.png,tripos fusus\n"
    assert import_table(workspace, table).new_classes == []
    assert list(read_labels_by_id(workspace).values()) == ["Guinardia_flaccida", "Guinardia_flaccida", "Ceratium fusus"]


def test_junk_option_updates_taxa(workspace):
    enqueue_images(workspace, range(1))
    assert import_table(workspace, "id,label\n0.png,007\n", junk=["007"]).new_junk_classes == ["007"]
    assert load_catalogue(workspace, {"007": False}).is_junk_by_class == {"007": True}


def test_predictions_are_not_imported(workspace):
    enqueue_images(workspace, range(4), label="007")
    write_images(workspace.root / "may", range(4))
    assert "Listed 4 images" in run_command("queue", "--out", "q.csv")
    exported = read_csv("q.csv").sort_values("id")
    predictions = exported.drop(columns=["reason", "answer"]).assign(label="Detritus")
    for table in (exported, exported.assign(label=7), exported.drop(columns="verdict"), predictions):
        with pytest.raises(InputError, match="the model's predictions"):
            import_table(workspace, table.to_csv(index=False), ["may"])

    edited = exported.assign(answer=["007", "", "", ""], label=["007", "Detritus", "007", "007"])
    assert import_table(workspace, edited.to_csv(index=False)).prediction_count == 2
    assert read_labels_by_id(workspace) == {"0.png": "007", "1.png": "Detritus"}
    with open_log(workspace) as log:
        assert {row["reason"] for row in log.iter_labelled_images()} == {"unsure"}


def test_replacing_requires_option(workspace, initial_labels):
    with pytest.raises(UsageError, match=r"replace 1 earlier answers:\n  1 from 007 \(by tester\) to Detritus"):
        import_table(workspace, REPLACING_TABLE)
    assert read_labels(workspace) == initial_labels


def test_dry_run_records_nothing(workspace, initial_labels):
    assert "Would record 2 answers" in run_command("label", "b.csv", "--dry-run")
    assert read_labels(workspace) == initial_labels


def test_list_and_undo_import(workspace, initial_labels):
    assert "answers undo 2" in run_command("label", "b.csv", "--replace")
    assert "import b.csv" in run_command("answers", "list").splitlines()[1]
    assert "Took back the 2 answers" in run_command("answers", "undo", 2, "--who", "second")
    assert "taken back before" in run_command("answers", "undo", 2)
    assert read_labels(workspace) == initial_labels
    assert "second" in run_command("answers", "list")
    with pytest.raises(UsageError, match="No answers have the number 3"):
        run_command("answers", "undo", 3)


def test_source_takes_precedence_over_queue(workspace):
    queued_digests = enqueue_images(workspace, [0, 1])
    write_images(workspace.root / "may", [0, 1])
    write_images(workspace.root / "data/june", [2])
    import_table(workspace, "id,label\n0.png,june\n", ["data/june"])
    assert list(read_labels(workspace).values()) == ["june"]
    assert not read_labels(workspace).keys() & set(queued_digests)
    with pytest.raises(InputError, match="none of its ids"):
        import_table(workspace, "id,label\n0.png,june\n", ["data"])
    import_table(workspace, f"id,label,source\n0.png,may,{workspace.root / 'may'}\n", ["data/june"])
    assert read_labels(workspace)[queued_digests[0]] == "may"


def test_overwritten_image_is_rejected(workspace):
    enqueue_images(workspace, [0, 1])
    write_images(workspace.root / "may", [0, 5])
    with pytest.raises(InputError, match="differs from the image that was queued"):
        import_table(workspace, "id,label\n1.png,may\n", ["may"])


def test_ecotaxa_and_ifcb_formats(workspace):
    write_files(workspace.root / "bins", make_ifcb_bin([draw_image(seed) for seed in (1, 2, 3, 6)]))
    import_table(workspace, f"id,label\n{BIN_NAME}_00003,NA\n", ["bins"])
    import_table(workspace, f"file_name,class_name\nclasses/{BIN_NAME}_00004.png,NA\n", ["bins"])
    columns = "object_id", "object_annotation_category", "object_annotation_status"
    rows = [(f"{BIN_NAME}_00001", "Écaille", "validated"), (f"{BIN_NAME}_00002", "wrong", "predicted")]
    table = format_tsv([dict(zip(columns, row, strict=True)) for row in rows]).encode("latin-1")
    import_table(workspace, table, ["bins"], filename="export.tsv")
    objects = {"x": (draw_image(4), "egg<other", "validated"), "y": (draw_image(5), "wrong", "dubious")}
    run_command("label", write_zip(workspace.root / "export.zip", make_ecotaxa_export(objects)))
    assert read_labels_by_id(workspace) == {
        f"{BIN_NAME}_00003": "NA",
        f"{BIN_NAME}_00004": "NA",
        f"{BIN_NAME}_00001": "Écaille",
        "x": "egg<other",
    }
