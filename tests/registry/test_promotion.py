import sqlite3
from contextlib import closing
from functools import partial

import pytest
from helpers import get_aliases, run_cli, run_dvc
from variants import create_variant, register_variant, write_history

from planktosift.config.params_file import read_params, set_params
from planktosift.errors import ModelError
from planktosift.model.bundle import Bundle, read_bundle
from planktosift.pipeline.dvc.garbage_collection import prune_versions
from planktosift.registry import promotion
from planktosift.registry.gate import ACCURACY, GateResult
from planktosift.registry.lookup import find_bundle
from planktosift.registry.promotion import (
    FORCED_TAG,
    assign_initial_alias,
    get_anchor,
    get_champion,
    list_champions,
    promote_version,
    roll_back_champion,
    set_champion,
)
from planktosift.registry.registration import register_bundle
from planktosift.registry.versions import Registry, name_test_sets
from planktosift.statistics.comparison import Comparison
from planktosift.workspace.layout import MODEL_NAME, Workspace


@pytest.fixture
def registry(workspace):
    """A copy of the trained workspace's registry, in which version 1 is the champion."""
    return Registry(Workspace(workspace))


@pytest.fixture
def four_champions(registry):
    """`registry`, after forced promotions of versions 2, 3 and 4."""
    for number in (2, 3, 4):
        force_promotion(registry, register_variant(registry, number))
    return registry


def force_promotion(registry, version):
    promote_version(registry, None, version, force=True, note="")


def dump_database(workspace):
    with closing(sqlite3.connect(workspace.database)) as connection:
        return list(connection.iterdump())


def test_refuse_force_promote_and_roll_back(workspace, registry):
    # The challenger's preprocessing differs, so the champion must read the test images from the source.
    set_params(registry.workspace.params, ["image.size=24", "train.min_steps=2", "train.learning_rate=0.00001"])
    params = read_params(registry.workspace.params)
    assert "Version 2 stays challenger: it is worse in accuracy" in run_dvc(workspace, "repro").output
    assert "does not pass the gate" in run_cli("promote", cwd=workspace, ok=False).stderr
    assert get_aliases(workspace) == {"1": ["champion"], "2": ["challenger"]}
    with pytest.raises(ModelError, match="No version was champion before version 1"):
        roll_back_champion(registry, "")

    run_cli("promote", "--force", "--reason", "a trial", cwd=workspace)
    assert get_aliases(workspace) == {"1": [], "2": ["champion"]}
    assert "(a trial)" in registry.get_tags("2")["promoted"]

    assert "is better in accuracy" in promote_version(registry, params, "1", force=False, note="")
    assert "Version 2 is the champion again" in run_cli("rollback", "--reason", "to see", cwd=workspace).stdout
    assert "(to see)" in registry.get_tags("1")["rolled_back"]
    assert "passed against" in registry.get_tags("1")["gate"]
    assert assign_initial_alias(registry, params, "1") == ""
    assert get_aliases(workspace)["2"] == ["champion"]

    registry.set_alias("champion", "1")
    assert "Version 2 is the champion again" in roll_back_champion(registry, "")


@pytest.mark.parametrize(("moved_to", "expected_champions"), [("1", ["4", "3", "2"]), ("3", ["4", "2", "1"])])
def test_rollback_after_external_alias_move(four_champions, moved_to, expected_champions):
    four_champions.client.set_registered_model_alias(MODEL_NAME, "champion", moved_to)
    for version in expected_champions:
        assert roll_back_champion(four_champions, "").startswith(f"Version {version} is the champion again")
    assert "moved in MLflow" in four_champions.get_tags(moved_to)["promoted"]


def test_deleted_champion_falls_back(four_champions):
    registry = four_champions
    workspace = registry.workspace
    params = read_params(workspace.params)
    delete_version = partial(registry.client.delete_model_version, MODEL_NAME)
    delete_version("4")
    with pytest.raises(ModelError, match="`planktosift rollback` gives"):
        find_bundle("champion", workspace.root)
    assert "Version 3 is the champion again" in roll_back_champion(registry, "")

    delete_version("3")
    message = assign_initial_alias(registry, params, register_variant(registry, 5, threshold=1e9))
    assert "Version 2 is still the champion" in message

    delete_version("1")
    version, message = register_bundle(registry, params, read_bundle(workspace.bundle))
    assert version is None
    assert "was deleted in MLflow" in message

    # With every champion deleted, the copy that DVC tracks is registered again.
    delete_version("2")
    _, message = register_bundle(registry, params, create_variant(workspace, 6, threshold=1e8))
    assert "stays challenger: it is worse in" in message
    assert registry.load_bundle("champion").digest == create_variant(workspace, 2).digest


def test_reads_do_not_write(registry):
    def read_state():
        database_before = dump_database(registry.workspace)
        reader = Registry(registry.workspace)
        reader.list_versions()
        champion = get_champion(reader)
        reader.load_bundle(champion)
        state = champion, list_champions(reader), get_anchor(reader, champion)
        assert dump_database(registry.workspace) == database_before
        return state

    # The workspace is a copy, so its stored paths are stale at this point.
    assert read_state() == ("1", ["1"], "1")
    registry.set_alias("champion", register_variant(registry, 2))
    assert read_state() == ("2", ["1", "2"], "2")
    registry.delete_alias("champion")
    assert read_state() == ("1", ["1"], "1")


def test_reads_do_not_create_store(tmp_path):
    registry = Registry(Workspace(tmp_path))
    assert registry.list_versions() == []
    assert get_champion(registry) is None
    assert not any(tmp_path.iterdir())


def test_anchor_changes_when_beaten_or_forced(registry, monkeypatch):
    params = read_params(registry.workspace.params)
    anchors = []

    def apply_passing_gate(workspace, params, champion, challenger, anchor):
        anchors.append(registry.find_version(anchor))
        outcome = "better" if registry.find_version(challenger) == "4" else "level"
        return GateResult(True, "", anchor_comparisons=[Comparison(ACCURACY, 1, 0, 0, outcome)])

    monkeypatch.setattr(promotion, "apply_gate", apply_passing_gate)
    for number in range(2, 6):
        assign_initial_alias(registry, params, register_variant(registry, number))
    assert anchors == ["1", "1", "1", "4"]
    for _ in range(2):
        roll_back_champion(registry, "")
    assert get_anchor(registry, "3") == "1"
    force_promotion(registry, "2")
    assert get_anchor(registry, "2") == "2"


def test_missing_anchor_falls_back_to_forced_version(registry):
    force_promotion(registry, register_variant(registry, 2))
    set_champion(registry, register_variant(registry, 3), "a note that quotes ' UTC: forced by'", anchor="99")
    assert get_anchor(registry, "3") == "2"
    # An earlier release recorded a forced promotion only in the text of the `promoted` tag.
    registry.client.delete_model_version_tag(MODEL_NAME, "2", FORCED_TAG)
    assert get_anchor(registry, "3") == "2"


def test_refitted_former_network_is_held(registry, monkeypatch):
    workspace = registry.workspace
    second_digest = create_variant(workspace, 2).digest
    force_promotion(registry, register_variant(registry, 2))
    # Only version 2 has a different network.
    monkeypatch.setattr(Bundle, "network_digest", property(lambda bundle: str(bundle.digest == second_digest)))
    _, message = register_bundle(registry, read_params(workspace.params), create_variant(workspace, 3))
    assert "its network has been champion before" in message
    assert registry.get_aliases()["champion"] == "2"


def test_name_test_sets():
    version_tags = [
        {"data_hash": "1"},
        {"data_hash": "1", "test_hash": "x"},
        {"data_hash": "2", "test_hash": "x"},
        {"data_hash": "3", "test_hash": "y"},
        {"data_hash": "4"},
        {"data_hash": "1"},
    ]
    assert name_test_sets(version_tags) == list("AAABCA")


def test_prune_keeps_champions_and_used_models(registry):
    workspace = registry.workspace
    for number in range(2, 9):
        register_variant(registry, number, started_from="a champion")
    force_promotion(registry, "2")
    roll_back_champion(registry, "")
    write_history(workspace, create_variant(workspace, 3).digest)
    pruned_directory = registry.load_bundle("4").directory
    assert prune_versions(workspace) == ["4", "5"]
    assert not pruned_directory.exists()
    for number in (2, 3, 6, 7, 8):
        assert registry.load_bundle(str(number)).digest == create_variant(workspace, number).digest
    assert prune_versions(workspace) == []
