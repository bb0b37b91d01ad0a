"""Normalization and resolution of class names."""

import pytest
from helpers import read_csv

from planktosift.errors import UsageError
from planktosift.labels.catalogue import find_typo_match, load_catalogue, normalize_name, tokenize_name
from planktosift.workspace.layout import Workspace


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "taxa.csv").write_text("label,kind,same_as\nFibres,junk,\nCeratium_fusus,,Tripos_fusus\n")
    return Workspace(tmp_path)


def test_catalogue_combines_class_maps(workspace):
    catalogue = load_catalogue(workspace, {"Ceratium_fusus": False, "dirt": False}, {"dirt": True})
    assert catalogue.sorted_names == ["dirt", "Fibres", "Tripos_fusus"]
    assert catalogue.taxon_names == ["Tripos_fusus"]
    assert catalogue.junk_names == ["Fibres", "dirt"]


def test_catalogue_without_listed_classes(workspace):
    assert "Fibres" not in load_catalogue(workspace, {"dirt": True}, include_listed=False)


@pytest.mark.parametrize(
    ("user_input", "expected_name"),
    [("ceratium  fusus", "Tripos_fusus"), ("TRIPOS-FUSUS", "Tripos_fusus"), (" new  class", "new class")],
)
def test_resolve_name(workspace, user_input, expected_name):
    assert load_catalogue(workspace, {"Ceratium_fusus": False}).resolve_name(user_input) == expected_name


@pytest.mark.parametrize("user_input", [" ", "a" * 201, "a\0b"], ids=["blank", "long", "control"])
def test_invalid_name_rejected(user_input):
    with pytest.raises(UsageError):
        normalize_name(user_input)


@pytest.mark.parametrize(
    ("name", "expected_match"),
    [("Detritsu", "Detritus"), ("Detrius", "Detritus"), ("Detrittus", "Detritus"), ("triposfusus", "Tripos_fusus"),
     ("Tripos fuzus", "Tripos_fusus"), ("Tripos", None), ("Tripos furca", None), ("Navicula sp. B", None),
     ("medusa_typeF", None), ("medusa_typed", None), ("stageIV", None), ("stageVI", None), ("morph2", None)],
)  # fmt: skip
def test_find_typo_match(name, expected_match):
    candidates = ["Detritus", "Tripos_fusus", "Navicula sp. A", "medusa_typeE", "medusa_typec", "stageV", "morph1"]
    assert find_typo_match(name, candidates) == expected_match


def test_real_class_names_are_distinct(samples):
    for table_path in (samples / "data").glob("*.csv"):
        names = set(read_csv(table_path).get("label", []))
        assert len({tuple(tokenize_name(name)) for name in names}) == len(names)
        assert [(name, match) for name in names if (match := find_typo_match(name, names - {name}))] == []
