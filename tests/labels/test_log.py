"""The answer log."""

import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st

from planktosift.imaging.stored_image import StoredImage
from planktosift.io.database import insert_rows, open_database
from planktosift.labels.actions import IMPORT_ORIGINS, list_actions
from planktosift.labels.log import Answer, ConflictError, ImageRecord, SignOff, open_log, open_log_file
from planktosift.labels.migrations import MIGRATIONS
from planktosift.workspace.layout import Workspace

# A step is either the index of an action to undo, or the labels of a new action by digest.
STEPS = st.lists(st.integers(0, 9) | st.dictionaries(st.sampled_from("abc"), st.sampled_from(["x", "y", None])))


def make_answer(digest, label):
    return Answer(ImageRecord(digest, "source", digest, "", "", "predicted", StoredImage(b"", 1, 1)), label)


@pytest.fixture
def log(tmp_path):
    with open_log_file(tmp_path / "log.db") as log:
        yield log


@given(STEPS)
def test_current_label_is_latest_not_undone(tmp_path_factory, steps):
    with open_log_file(tmp_path_factory.mktemp("log") / "log.db") as log:
        log.database.execute("PRAGMA synchronous = OFF")
        labels_by_action = {}
        undone_actions = set()
        for step in steps:
            if isinstance(step, dict):
                action = log.add_answers([make_answer(digest, label) for digest, label in step.items()], "tester")
                labels_by_action[action] = step
            elif step < len(labels_by_action):
                action = list(labels_by_action)[step]
                assert log.undo_action(action, "tester") == (action not in undone_actions)
                undone_actions.add(action)
        active_labels = (labels for action, labels in labels_by_action.items() if action not in undone_actions)
        expected = {digest: label for labels in active_labels for digest, label in labels.items() if label}
        assert log.get_labels() == expected
        assert log.get_classes().keys() == set(expected.values())


def test_undo_reverts_sign_off(log):
    log.add_answers([make_answer("a", "x")], "tester")
    action = log.add_answers([make_answer("a", "y")], "tester", "sign-off", sign_off=SignOff("source", "june", None))
    assert [sign_off[:4] for sign_off in log.list_sign_offs()] == [("source", "june", None, "tester")]
    assert log.count_labels_since(0) == 1
    log.undo_action(action, "tester")
    assert log.get_labels() == {"a": "x"}
    assert log.count_labels_since(1) == 0
    assert log.count_labels_since(2) == 1
    assert log.list_sign_offs() == []


@pytest.mark.parametrize("statement", ["DELETE FROM answers", "UPDATE actions SET who = ''", "DELETE FROM sign_offs"])
def test_log_is_append_only(log, statement):
    log.add_answers([make_answer("a", "x")], "tester", "sign-off", sign_off=SignOff("source", "june", None))
    with pytest.raises(sqlite3.IntegrityError, match="append-only"):
        log.database.execute(statement)


def test_named_action_is_idempotent(log):
    for _ in range(2):
        log.add_answers([make_answer("a", "x")], "tester", action="once", expected_head=0)
    assert log.get_head() == 1


def test_stale_head_raises_conflict(log):
    log.add_answers([make_answer("a", "x")], "first", expected_head=0)
    with pytest.raises(ConflictError, match="first labelled 1 of these as x"):
        log.add_answers([make_answer("b", "y"), make_answer("a", "y")], "second", expected_head=0)
    assert log.get_head() == 1
    assert log.get_labels() == {"a": "x"}
    log.add_answers([make_answer("a", "y")], "second", expected_head=1)
    assert log.get_labels() == {"a": "y"}


@pytest.mark.parametrize(
    ("filters", "expected_numbers"),
    [
        ({}, [3, 2, 1]),
        ({"limit": 1}, [3]),
        ({"origins": IMPORT_ORIGINS}, [2]),
        ({"number": 2}, [2]),
        ({"number": 2**70}, []),
        ({"before": 3}, [2, 1]),
        ({"action": "first"}, [1]),
        ({"day": "2000-01-01"}, []),
        ({"who": "ann", "labels": ["x", "y"]}, [1]),
    ],
)
def test_list_actions_filters(log, filters, expected_numbers):
    log.add_answers([make_answer("a", "x")], "ann", action="first")
    log.add_answers([make_answer("b", "y")], "bob", "file")
    log.add_answers([make_answer("c", "z")], "ann")
    log.undo_action("first", "bob")
    assert [action.number for action in list_actions(log, **filters)] == expected_numbers


def test_merge_format_1_logs(tmp_path):
    workspace = Workspace(tmp_path)
    for path, name in ((workspace.log, "local"), (workspace.log_copy, "pulled")):
        with open_database(path, MIGRATIONS[:1]) as connection:
            insert_rows(connection, "objects", [make_answer(name, "predicted").record.to_row()])
            insert_rows(connection, "answers", [{"action": name, "digest": name, "label": "predicted", "junk": False}])
            insert_rows(connection, "actions", [{"action": name, "time": "2024-06-01T12:00:00+00:00", "who": "tester"}])
    original_bytes = workspace.log_copy.read_bytes()
    with open_log(workspace) as log:
        assert log.get_labels() == {"local": "predicted", "pulled": "predicted"}
        actions = list_actions(log)
        assert [(action.origin, action.model_agreement_count) for action in actions] == [("review or import", 1)] * 2
        log.undo_action("pulled", "tester")

    clone = Workspace(tmp_path / "clone")
    with open_log(workspace) as log:
        assert log.get_labels() == {"local": "predicted"}
        assert workspace.log_copy.read_bytes() == original_bytes
        log.add_answers([], "tester", "sign-off", sign_off=SignOff("source", "june", "x"))
        log.copy_to(clone.log_copy)
    with open_log(clone) as log:
        assert log.get_labels() == {"local": "predicted"}
        assert len(log.list_sign_offs()) == 1
