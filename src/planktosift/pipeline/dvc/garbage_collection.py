"""Free the disk space of earlier rounds."""

import logging
from pathlib import Path

from planktosift.history.backup import get_backup_path, read_model_digests
from planktosift.registry.local_store import DIGEST_TAG, read_local_versions
from planktosift.workspace.git import run_git
from planktosift.workspace.layout import Workspace

logger = logging.getLogger(__name__)

# The number of newest never-promoted rounds that remain available for manual promotion.
RETAINED_CHALLENGER_COUNT = 3


def collect_garbage(workspace: Workspace) -> None:
    """Prune the registry and DVC's cache. Call this inside `lock_workspace`."""
    if versions := prune_versions(workspace):
        logger.info(f"Deleted version {', '.join(versions)}: a round that never became champion.")
    prune_cache(workspace)


def prune_versions(workspace: Workspace) -> list[str]:
    """Delete the versions of old rounds that were never promoted, and return their numbers.

    Their runs remain, with parameters, metrics and reports. A registry on a server is never pruned.
    """
    # Return before importing MLflow, which takes seconds.
    if len({version for version, _ in read_local_versions(workspace).values()}) <= RETAINED_CHALLENGER_COUNT:
        return []
    from planktosift.registry.promotion import PROMOTED_TAG, list_champions
    from planktosift.registry.versions import Registry

    registry = Registry(workspace)
    if not registry.is_local:
        return []
    protected_versions = {*list_champions(registry), *registry.get_aliases().values()}
    digests_in_use = {*read_model_digests(workspace.history), *read_model_digests(get_backup_path(workspace))}
    tags_by_version = {version: registry.get_tags(version) for version in registry.list_version_numbers()}
    unpromoted_rounds = [
        version for version, tags in tags_by_version.items() if "started_from" in tags and PROMOTED_TAG not in tags
    ]
    deleted_versions = [
        version
        for version in unpromoted_rounds[:-RETAINED_CHALLENGER_COUNT]
        if version not in protected_versions and tags_by_version[version][DIGEST_TAG] not in digests_in_use
    ]
    for version in deleted_versions:
        registry.delete_version(version)
    return deleted_versions


def prune_cache(workspace: Workspace) -> None:
    """Delete the objects in DVC's cache to which neither the workspace nor any commit or experiment refers."""
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    # DVC would warn about every output that has no hash in the workspace's first commit.
    logging.getLogger("dvc").setLevel(logging.ERROR)
    has_commits = bool(run_git(workspace.root, "rev-list", "--all", "--max-count=1"))
    try:
        with Repo(str(workspace.root)) as repo:
            # A cache outside the workspace may also hold other projects' data.
            if Path(repo.cache.local.path).resolve().is_relative_to(workspace.root.resolve() / ".dvc"):
                keep_commits = has_commits and not repo.config["core"].get("no_scm")
                repo.gc(workspace=True, all_commits=keep_commits, all_experiments=keep_commits, force=True)
    except DvcException as error:
        logger.warning(f"DVC's cache was not cleared of earlier rounds: {error}")
