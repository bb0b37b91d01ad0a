"""Backing up with DVC and git, and restoring in a clone."""

import shutil

import pytest
from helpers import get_aliases, run_cli, run_dvc, run_git
from variants import create_variant, register_variant, write_history

from planktosift.errors import WorkspaceError
from planktosift.history.backup import back_up_history, get_backup_path, read_model_digests, restore_history
from planktosift.pipeline.backup import back_up_workspace
from planktosift.pipeline.dvc.garbage_collection import prune_cache
from planktosift.registry.lookup import find_bundle, find_bundle_by_digest
from planktosift.registry.promotion import promote_version
from planktosift.registry.versions import Registry
from planktosift.workspace.layout import Workspace


def commit_all(root):
    run_git("add", ".", cwd=root)
    run_git("-c", "user.name=Test", "-c", "user.email=test@example.org", "commit", "-m", "Back up", cwd=root)


def test_clone_restores_champion_and_history(workspace, tmp_path):
    original = Workspace(workspace)
    clone = Workspace(tmp_path / "clone")
    registry = Registry(original)
    # The newest bundle would pass the gate against this champion, which rejects every image.
    promote_version(
        registry, None, register_variant(registry, 2, threshold=-1e9, labels_hash="", data_hash=""), True, ""
    )
    register_variant(registry, 3)
    champion_digest = registry.load_bundle("2").digest
    counted_digest = create_variant(original, 3).digest
    write_history(original, counted_digest)
    original.taxa.write_text("label,limit_per_l\nNA,100\n")
    run_dvc(workspace, "remote", "add", "--default", "backup", tmp_path / "remote")
    run_dvc(workspace, "repro")
    run_dvc(workspace, "push")
    commit_all(workspace)

    run_git("clone", workspace, clone.root)
    with pytest.raises(WorkspaceError, match="Run `dvc pull` first"):
        back_up_workspace(clone)
    run_dvc(clone.root, "pull")
    assert "it was not the champion in the backup" in run_dvc(clone.root, "repro").output
    assert get_aliases(clone.root) == {"1": ["champion"], "2": ["challenger"]}
    assert find_bundle("champion", clone.root)[0].digest == champion_digest
    run_cli("classify", "reports/outliers.png", "--out", "out.csv", cwd=clone.root)
    assert read_model_digests(clone.history) == [counted_digest]
    assert find_bundle_by_digest(clone, counted_digest).digest == counted_digest
    assert clone.taxa.read_text() == original.taxa.read_text()


def test_only_descendant_history_replaces_backup(tmp_path, capsys):
    original = Workspace(tmp_path)
    backup_path = get_backup_path(original)
    write_history(original, "first")
    back_up_history(original)
    older_history = shutil.copy(original.history, tmp_path / "older.db")
    backup_mtime = backup_path.stat().st_mtime_ns
    back_up_history(original)
    assert backup_path.stat().st_mtime_ns == backup_mtime
    write_history(original, "second")
    back_up_history(original)

    for other_content in (older_history.read_bytes(), b""):
        original.history.write_bytes(other_content)
        write_history(original, "other")
        restore_history(original)
        back_up_history(original)
        assert "was not backed up" in capsys.readouterr().err
        assert "other" in read_model_digests(original.history)
        assert read_model_digests(backup_path) == ["first", "second"]

    original.history.unlink()
    restore_history(original)
    write_history(original, "third")
    back_up_history(original)
    assert read_model_digests(backup_path) == ["first", "second", "third"]


@pytest.mark.parametrize("is_shared", [False, True])
def test_prune_cache_keeps_referenced_and_shared_objects(tmp_path, is_shared, capsys):
    from dvc.repo import Repo

    root = tmp_path / "workspace"
    run_git("init", root)
    with Repo.init(str(root)) as repo, repo.config.edit() as config:
        config["cache"]["dir"] = str(cache := tmp_path / "cache" if is_shared else root / ".dvc/cache")
    for content in ("committed", "superseded", "current"):
        (root / "data").write_text(content)
        with Repo(str(root)) as repo:
            repo.add(str(root / "data"))
        if content == "committed":
            commit_all(root)
    prune_cache(Workspace(root))
    assert "not cleared" not in capsys.readouterr().err
    cached_contents = {file.read_text() for file in cache.glob("files/md5/*/*")}
    assert cached_contents == {"committed", "current", *(["superseded"] if is_shared else [])}
