"""Reading and editing taxa.csv."""

import pytest

from planktosift.errors import InputError, UsageError
from planktosift.labels.editor import edit_taxa
from planktosift.labels.taxa import LSID_PREFIX, TaxonEntry, read_taxa
from planktosift.workspace.layout import Workspace

STORED_CLASSES = {"a": False, "b": False, "dirt": True}


def parse_taxa(root, text):
    (root / "taxa.csv").write_text(text, encoding="utf-8")
    return read_taxa(Workspace(root))


def test_missing_file_is_empty_table(tmp_path):
    taxa = read_taxa(Workspace(tmp_path))
    assert taxa.get_current_name("a") == "a"
    assert taxa.resolve_classes({"a": True}) == {"a": True}
    assert taxa.get_groups() == {}


def test_classes_and_groups_follow_renames(tmp_path):
    rows = "a,,,b\nb,,,c\nc,,old,\nold,,,genus\ngenus,,family,\nfluff,junk,,\ntypo,,,dirt\n"
    taxa = parse_taxa(tmp_path, f"label,kind,parent,same_as\n{rows}")
    stored_classes = {"a": False, "typo": False, "dirt": True, "fluff": False, "genus": False}
    assert taxa.resolve_classes(stored_classes) == {"c": False, "dirt": True, "fluff": True, "genus": False}
    assert taxa.get_groups() == {"genus": ["c"], "family": ["c", "genus"]}
    assert taxa.get_groups(stored_classes) == {"genus": ["genus", "c"], "family": ["c", "genus"]}
    assert taxa.describe_unmatched_rows(stored_classes) == []
    assert "Did you mean 'fluffs'" in taxa.describe_unmatched_rows(["a", "dirt", "fluffs"])[0]


def test_read_spreadsheet_export(tmp_path):
    header = "\ufeffOur taxa\r\nLabel;Kind;AphiaID;scientificName;Limit per l;Carbon;Note\r\n;;\r\n"
    taxa = parse_taxa(tmp_path, header + "É;Taxon;1080,0;Copepoda;1.500,5;Diatom;mine\r\nNA;;;;NA;12,5\r\n")
    first, second = taxa.entries.values()
    assert (first.kind, first.scientific_name_id, first.limit_per_l) == ("taxon", f"{LSID_PREFIX}1080", 1500.5)
    assert (first.carbon, first.extra_columns) == ("diatom", {"note": "mine"})
    assert (second.label, second.limit_per_l, second.carbon) == ("NA", None, 12.5)


@pytest.mark.parametrize(
    ("text", "expected_pattern"),
    [
        ("label,same_as\na,b\nb,a\n", r"taxa.csv: .*same_as .* circle \(a > b > a\)"),
        ("label,parent,same_as\na,b,\nb,,a\n", "parent .* circle"),
        ("label,kind\na,junks\n", "line 2: .*Did you mean 'junk'"),
        ("label,limit_per_l\na,100 cells\n", "line 2: .*without a unit"),
        ("label,limit_per_l\na,-1\n", "line 2: .*below 0"),
        ("label,kind\na,junk\na,taxon\n", "line 3: a is listed above"),
        ("label,scientificName\na,Copepoda\n", "needs both"),
    ],
)
def test_invalid_table_rejected(tmp_path, text, expected_pattern):
    with pytest.raises(InputError, match=expected_pattern):
        parse_taxa(tmp_path, text)


@pytest.fixture
def renamed_workspace(tmp_path):
    """A workspace in which `a` is renamed to `É`, `genus` to `Genus`, and `dirt` to `mud`."""
    workspace = Workspace(tmp_path)
    workspace.taxa.write_text("label,parent,limit_per_l,Note\na,genus,0.5,=mine\nb,genus,,\n")
    with edit_taxa(workspace, STORED_CLASSES) as editor:
        editor.rename_class("A", "É")
        editor.rename_class("genus", "Genus")
        editor.rename_class("dirt", "mud")
    return workspace


def test_rename_keeps_cells(renamed_workspace):
    taxa = read_taxa(renamed_workspace)
    assert taxa.resolve_classes(STORED_CLASSES) == {"É": False, "b": False, "mud": True}
    assert taxa.get_groups(STORED_CLASSES) == {"Genus": ["É", "b"]}
    assert taxa.get_entry("a").limit_per_l == 0.5
    assert taxa.get_entry("a").extra_columns == {"note": "=mine"}


def test_rename_to_existing_name_rejected(renamed_workspace):
    with edit_taxa(renamed_workspace, STORED_CLASSES) as editor, pytest.raises(UsageError, match="b is taken"):
        editor.rename_class("É", "B")
    assert read_taxa(renamed_workspace).get_current_name("a") == "É"


def test_merge_keeps_limit_and_is_reversible(renamed_workspace):
    with edit_taxa(renamed_workspace, STORED_CLASSES) as editor:
        editor.rename_class("É", "a")
        editor.merge_classes("a", "b")
    taxa = read_taxa(renamed_workspace)
    assert taxa.get_current_name("É") == "b"
    assert taxa.get_entry("b").limit_per_l == 0.5

    with edit_taxa(renamed_workspace, STORED_CLASSES) as editor:
        editor.separate_class("a")
    taxa = read_taxa(renamed_workspace)
    assert list(taxa.resolve_classes(STORED_CLASSES)) == ["a", "b", "mud"]
    assert taxa.get_ancestors("a") == ["Genus"]


def test_cyclic_edit_not_saved(renamed_workspace):
    with pytest.raises(InputError, match="circle"), edit_taxa(renamed_workspace, STORED_CLASSES) as editor:
        editor.update_entry(TaxonEntry("Genus", parent="a"))
    assert read_taxa(renamed_workspace).get_ancestors("a") == ["Genus"]
