"""The roles of library images."""

from collections import Counter

import pandas as pd
import pytest

from planktosift.config.params import validate_params
from planktosift.errors import ConfigurationError, InputError
from planktosift.io.tables.split_file import SplitAssignment
from planktosift.training_data.roles import assign_roles


def compute_roles(rows, assignments=None, **settings):
    table = pd.DataFrame(rows, columns=["id", "label", "digest", "sample"])
    params = validate_params({key.replace("_", ".", 1): value for key, value in settings.items()})
    table, warnings = assign_roles(
        table, params, assignments and {path: SplitAssignment(*values) for path, values in assignments.items()}, {}, {}
    )
    return dict(zip(table.id, table.role, strict=True)), " ".join(warnings)


ROWS = [(f"{label}/{index}", label, f"{label}{index}", "") for label in "ab" for index in range(20)]
ALL_TRAIN = {row[0]: (row[1], "train") for row in ROWS}


def test_conflicting_labels_are_unused():
    roles, warnings = compute_roles([*ROWS, ("b/copy", "b", "a3", "")])
    assert roles["a/3"] == roles["b/copy"] == "unused"
    assert "filed under two labels" in warnings and "a/3, b/copy" in warnings


def test_split_file_without_test_leakage():
    extra = {
        "a/copy": ("a", "test"),
        "j/1": ("j", "spare_particle"),
        "j/2": ("j", "particle"),
        "k/1": ("k", "spare_particle"),
    }
    rows = [*ROWS, ("a/copy", "a", "a3", ""), *((name, name[0], name, "") for name in ("j/1", "j/2", "k/1", "z/1"))]
    roles, warnings = compute_roles(rows, ALL_TRAIN | extra, data_junk=["j"])
    expected = {
        "a/3": "unused",
        "a/copy": "test",
        "j/1": "train",
        "j/2": "particle",
        "k/1": "spare_particle",
        "z/1": "unused",
    }
    assert {name: roles[name] for name in expected} == expected
    assert Counter(roles.values())["test"] == 1 and Counter(roles.values())["calibration"] == 3
    assert "not in the split file" in warnings


def test_split_file_without_top_directory():
    roles, _ = compute_roles([(f"set/{row[0]}", *row[1:]) for row in ROWS], ALL_TRAIN | {"a/0": ("a", "test")})
    assert roles["set/a/0"] == "test"


def test_evaluation_only_classes():
    roles, _ = compute_roles(
        [*ROWS, *((name, name, name, "") for name in "pni")], split_particles="p", split_novel="n", split_ignore="i"
    )
    assert [roles[name] for name in "pni"] == ["particle", "novel", "unused"]


@pytest.mark.parametrize(
    ("rows", "settings", "error_type", "message"),
    [
        (ROWS[:20], {}, InputError, r"only one class to train on \('a'\)"),
        (ROWS, {"split_novel": "b"}, InputError, "only one class"),
        (ROWS, {"data_junk": "A"}, ConfigurationError, "data.junk: the data has no class 'A'. Did you mean 'a'"),
        (ROWS, {"data_junk": ["a", "b"]}, ConfigurationError, "names every class"),
        ([(*row[:3], "one haul") for row in ROWS], {}, InputError, "split.groups to false"),
        ([ROWS[0], ROWS[-1]], {}, InputError, "Add more images"),
        (ROWS, {"assignments": {"x/y": ("a", "train")}}, InputError, "none of its paths is in the source"),
    ],
)
def test_unsplittable_data(rows, settings, error_type, message):
    with pytest.raises(error_type, match=message):
        compute_roles(rows, **settings)
