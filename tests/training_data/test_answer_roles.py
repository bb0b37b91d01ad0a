"""The roles of answered images, tested through the stage `split`."""

import hashlib

import pandas as pd
import pytest

from planktosift.config.params import validate_params
from planktosift.imaging.image_statistics import IMAGE_STATISTICS
from planktosift.io.json_files import read_json
from planktosift.pipeline.stages import split
from planktosift.training_data.answer_roles import assign_answer_roles
from planktosift.workspace.layout import Workspace


def build_index(label, count, start=0, reason="strange", junk=False, sample="", name="{label}/{index}.png"):
    ids = [name.format(label=label, index=index) for index in range(start, start + count)]
    digests = [hashlib.sha256(image_id.encode()).hexdigest()[:32] for image_id in ids]
    columns = {"label": label, "sample": sample, "reason": reason, "junk": junk, "extent": 1.0}
    return pd.DataFrame({"id": ids, "digest": digests} | columns | dict.fromkeys(IMAGE_STATISTICS, 0.0))


LIBRARY = pd.concat([build_index(label, 40, name="{label}/2021-05-30_11-{index:02}-59.png") for label in "ab"])


@pytest.fixture
def workspace(tmp_path):
    workspace = Workspace(tmp_path)
    for path in (workspace.index, workspace.answer_index):
        path.parent.mkdir(parents=True)
    LIBRARY.to_parquet(workspace.index, index=False)
    return workspace


def run_split(workspace, *answers, **overrides):
    """Return the library rows and the answer rows of the roles table."""
    pd.concat([build_index("a", 0).astype({"id": str, "digest": str}), *answers]).to_parquet(
        workspace.answer_index, index=False
    )
    split.run(workspace, validate_params({key.replace("_", ".", 1): value for key, value in overrides.items()}))
    table = pd.read_parquet(workspace.roles)
    return table[: len(LIBRARY)], table[len(LIBRARY) :]


@pytest.mark.parametrize(
    ("reason", "rule", "role"),
    [
        ("audit", "mixed", "audit"),
        ("random", "mixed", "audit"),
        ("audit", "random", "audit"),
        ("random", "random", "train"),
    ],
)
def test_audit_answers_never_train_or_calibrate(workspace, reason, rule, role):
    _, answers = run_split(
        workspace, build_index("a", 30, 100, reason), build_index("new", 5, 0, reason), ask_rule=rule
    )
    assert set(answers.role) == {role}


def test_new_class_split_is_stable(workspace):
    previous_roles = {}
    for count in (3, 12, 13, 40):
        _, answers = run_split(workspace, build_index("new", count, sample="one haul"), build_index("a", count, 100))
        current_roles = dict(zip(answers.id, answers.role, strict=True))
        assert previous_roles.items() <= current_roles.items()
        assert set(answers.role[answers.label == "a"]) == {"train"}
        previous_roles = current_roles
    assert answers.role[answers.label == "new"].value_counts().to_dict() == {"train": 30, "test": 6, "calibration": 4}
    run_split(workspace)
    assert run_split(workspace, build_index("new", 40, sample="one haul"), build_index("a", 40, 100))[1].role.equals(
        answers.role
    )


def test_previously_trained_answers_stay_in_training(workspace):
    library, _ = run_split(workspace)
    test_row = library[library.role == "test"].iloc[0]
    trained_answers = [
        build_index("new", 30),
        build_index("a", 9, 100, "random"),
        build_index(test_row.label, 1, name=f"x/{test_row.id}", sample="x"),
    ]
    pd.concat([library, pd.concat(trained_answers).assign(role="train")])[library.columns].to_parquet(workspace.roles)
    for _ in range(2):
        new_library, answers = run_split(workspace, *trained_answers)
        assert set(answers.role) == {"train"}
        assert new_library.role.equals(library.role)


@pytest.mark.parametrize(("seconds", "role"), [(1, "unused"), (-1, "unused"), (7200, "train")])
def test_frame_near_test_image_is_excluded(workspace, seconds, role):
    library, _ = run_split(workspace)
    test_row = library[library.role == "test"].iloc[0]
    time = pd.to_datetime(test_row.id[2:-4], format="%Y-%m-%d_%H-%M-%S") + pd.Timedelta(seconds=seconds)
    frame = build_index(test_row.label, 1, sample="watched folder", name=f"watched/{time:%Y-%m-%d_%H-%M-%S}.png")
    assert run_split(workspace, frame)[1].role.tolist() == [role]


def test_audit_image_added_to_library_is_excluded(workspace):
    audit = build_index("a", 1, 100, "audit")
    run_split(workspace, audit)
    pd.concat([LIBRARY, audit]).to_parquet(workspace.index, index=False)
    assert run_split(workspace, audit)[1].role.tolist() == ["unused", "audit"]


def test_labels_follow_taxa_csv(workspace):
    answers = (
        build_index("a", 3, 100),
        build_index("Alpha", 3),
        build_index("Bb", 2),
        build_index("fluff", 3),
        build_index("egg", 3, junk=True),
    )
    original_library, _ = run_split(workspace, *answers)
    workspace.taxa.write_text("label,kind,same_as\na,,Alpha\nBb,,b\nfluff,junk,\negg,taxon,\n")
    library, answered = run_split(workspace, *answers)
    assert {*library.label, *answered.label} == {"Alpha", "b", "fluff", "egg"}
    assert read_json(workspace.junk) == ["fluff"]
    assert library.role.equals(original_library.role)
    workspace.taxa.write_text("label,same_as\na,Dirt\n")
    run_split(workspace, data_junk=["a"])
    assert read_json(workspace.junk) == ["Dirt"]


def test_answers_do_not_leak_into_held_out_data():
    library = pd.DataFrame(
        [
            ("held", "a", "1", "haul", "test"),
            ("corrected", "a", "2", "", "train"),
            ("picked", "new", "3", "", "novel"),
            ("not picked", "new", "4", "", "novel"),
            ("same animal", "new", "5", "cast", "novel"),
            ("dirt", "dirt", "6", "", "particle"),
            ("other", "a", "10", "", "train"),
        ],
        columns=["id", "label", "digest", "group", "role"],
    )
    rows = [
        ("a", "1", ""),
        ("b", "2", ""),
        ("new", "3", "cast"),
        ("a", "7", "haul"),
        ("b", "8", "haul"),
        ("dirt", "9", ""),
    ]
    answers = pd.DataFrame(rows, columns=["label", "digest", "sample"]).assign(id="x", reason="strange")
    table = assign_answer_roles(
        library, answers, ["dirt"], validate_params({}), previous_roles={}, previously_trained=(), notes=[]
    )
    assert table.role[:7].tolist() == ["test", "unused", "unused", "test", "unused", "particle", "train"]
    assert table.role[7:].tolist() == ["unused", "train", "train", "unused", "train", "train"]
