"""Registering the newest bundle, and copying the champion to and from the directory that DVC backs up."""

import shutil
from contextlib import suppress
from functools import partial

from planktosift.config.params import Params
from planktosift.errors import PlanktosiftError
from planktosift.model.bundle import Bundle, read_bundle
from planktosift.model.filenames import MANIFEST_FILE
from planktosift.registry.promotion import (
    PROMOTED_TAG,
    assign_initial_alias,
    get_champion,
    set_champion,
    synchronize_champion,
)
from planktosift.registry.versions import SETTLED_TAG, Registry

# Tag of the registered model: the digest of the newest bundle that `register_bundle` has processed.
JUDGED_TAG = "judged"
# A file in the champion's directory: that digest and the digest of its network, separated by a space.
JUDGED_FILE = "judged"
# Tag of the registered model: the content of JUDGED_FILE when a clone restored its champion.
RESTORED_TAG = "restored"
# Only this many of the latest versions can share the newest network.
RECENT_VERSION_COUNT = 5


def register_bundle(registry: Registry, params: Params, bundle: Bundle) -> tuple[str | None, str]:
    """Register `bundle` and assign its alias, each at most once.

    Returns:
        Its version, or None if that was deleted in MLflow; and a message, which is empty if nothing changed.
    """
    directory = registry.workspace.champion
    if not synchronize_champion(registry) and (directory / MANIFEST_FILE).exists():
        _restore_champion(registry, bundle)

    version = registry.find_version(bundle)
    was_deleted = not version and registry.get_model_tags().get(JUDGED_TAG) == bundle.digest
    if was_deleted and (champion := get_champion(registry)):
        message = f"This model's version was deleted in MLflow. Version {champion} is the champion."
    else:
        version = version or registry.create_version(bundle, params)
        message = assign_initial_alias(registry, params, version, partial(_get_hold_reason, registry, bundle))
        registry.set_model_tag(JUDGED_TAG, bundle.digest)
    _copy_champion(registry)
    (directory / JUDGED_FILE).write_text(_format_digests(bundle))
    return version, message


def _restore_champion(registry: Registry, newest_bundle: Bundle) -> None:
    """Register the champion's directory in a registry that has no champion.

    A clone pulls its champion but not the registry, and a scoring-only install adopts a model without registering it.
    """
    directory = registry.workspace.champion
    champion = read_bundle(directory)
    if champion.digest == newest_bundle.digest:
        return
    version = registry.find_version(champion) or registry.create_version(champion, None)
    registry.set_tag(version, SETTLED_TAG, "true")
    judged_path = directory / JUDGED_FILE
    if not judged_path.exists() and champion.digest == newest_bundle.lineage.get("adopted"):
        set_champion(registry, version, "it was adopted")
        return
    # A backup of an earlier release has no JUDGED_FILE. The safe assumption is that the newest bundle was refused.
    judged_digests = judged_path.read_text() if judged_path.exists() else _format_digests(newest_bundle)
    registry.set_model_tag(RESTORED_TAG, judged_digests)
    set_champion(registry, version, "it was the champion in the backup")


def _format_digests(bundle: Bundle) -> str:
    return f"{bundle.digest} {bundle.network_digest}"


def _get_hold_reason(registry: Registry, bundle: Bundle) -> str:
    """Return why `bundle` must not be promoted automatically, or "".

    Refitting the detector gives a network a new bundle digest, so network digests are compared too.
    """
    is_other_network = registry.load_bundle("champion").network_digest != bundle.network_digest
    restored_digests = registry.get_model_tags().get(RESTORED_TAG, "").split()
    if bundle.digest in restored_digests or (is_other_network and bundle.network_digest in restored_digests):
        return "it was not the champion in the backup. `planktosift promote` puts it to the gate"
    former_champions = (
        registry.load_bundle(version)
        for version in reversed(registry.list_version_numbers()[-RECENT_VERSION_COUNT:])
        if PROMOTED_TAG in registry.get_tags(version)
    )
    if is_other_network and any(former.network_digest == bundle.network_digest for former in former_champions):
        return "its network has been champion before, and was replaced. `planktosift promote` puts it to the gate"
    return ""


def _copy_champion(registry: Registry) -> None:
    """Copy the champion's bundle to the directory that DVC tracks, so that a clone can pull it."""
    directory = registry.workspace.champion
    bundle = registry.load_bundle("champion")
    with suppress(PlanktosiftError):
        if read_bundle(directory).digest == bundle.digest:
            return
    shutil.rmtree(directory, ignore_errors=True)
    # The manifest is copied last, so that an interrupted copy is not a valid bundle.
    shutil.copytree(bundle.directory, directory, ignore=shutil.ignore_patterns(MANIFEST_FILE))
    shutil.copyfile(bundle.directory / MANIFEST_FILE, directory / MANIFEST_FILE)
