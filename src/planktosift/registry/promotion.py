"""Changing the champion.

The `champion` alias moves in one atomic call. `synchronize_champion` completes the tags after a kill, and records
changes made in MLflow's UI. `list_champions`, `get_champion` and `get_anchor` allow for both without writing.
"""

import getpass
import json
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from planktosift.config.params import Params
from planktosift.errors import ModelError
from planktosift.registry.gate import GateResult, apply_gate
from planktosift.registry.tracking import relocate_artifacts
from planktosift.registry.versions import SETTLED_TAG, Registry

# Tag of the registered model: a JSON list of the champions so far, oldest first.
CHAMPIONS_TAG = "champions"
MAX_CHAMPION_HISTORY = 100
# Tag of the registered model: the version to which `set_champion` is moving the alias, or "none".
PROMOTING_TAG = "promoting"
# Tag of each champion: the version that is the baseline for its challengers.
ANCHOR_TAG = "anchor"
# Tag of each champion: "true" if it has ever been promoted without the gate, otherwise "false".
FORCED_TAG = "forced"
# Tags of a version that log its events for a reader, the latest first.
GATE_TAG = "gate"
PROMOTED_TAG = "promoted"
ROLLED_BACK_TAG = "rolled_back"
MAX_TAG_LENGTH = 5000


def list_champions(registry: Registry) -> list[str]:
    """Return the existing versions that have been champion, oldest first."""
    champions = _read_champion_history(registry)
    if not (latest := _find_unrecorded_champion(registry)):
        return champions
    return [*(version for version in champions[-MAX_CHAMPION_HISTORY:] if version != latest), latest]


def get_champion(registry: Registry) -> str | None:
    """Return the champion or, if its alias or version was deleted in MLflow, the latest remaining champion."""
    champions = list_champions(registry)
    return champions[-1] if champions else None


def get_anchor(registry: Registry, champion: str) -> str:
    """Return the anchor of `champion`: the first champion, unless a later one was chosen manually or more accurate."""
    if champion == _find_unrecorded_champion(registry) and _was_moved_externally(registry, champion):
        return champion
    anchor = registry.get_tags(champion).get(ANCHOR_TAG)
    if anchor is not None and anchor in registry.list_version_numbers():
        return anchor
    champions = list_champions(registry)
    return next((version for version in reversed(champions) if _was_forced(registry.get_tags(version))), champions[0])


def synchronize_champion(registry: Registry) -> str | None:
    """Repair the registry before a change, and return the champion. The caller must hold the workspace lock.

    This updates the paths of a moved workspace, records a move of the alias, and restores a deleted alias.
    """
    relocate_artifacts(registry.workspace)
    _record_alias_move(registry)
    champion = get_champion(registry)
    if champion and "champion" not in registry.get_aliases():
        _log_event(registry, champion, PROMOTED_TAG, "the champion or its alias was deleted in MLflow")
        _move_champion_alias(registry, champion)
    return champion


def set_champion(
    registry: Registry, version: str, reason: str, anchor: str | None = None, *, is_forced: bool = False
) -> str:
    """Assign the `champion` alias to `version`, and return a message for the user.

    `anchor` is the baseline for later gate checks, and defaults to `version`. `is_forced` records a skipped gate.
    """
    _record_alias_move(registry)
    registry.set_tag(version, FORCED_TAG, json.dumps(is_forced or _was_forced(registry.get_tags(version))))
    _log_event(registry, version, PROMOTED_TAG, reason)
    registry.set_tag(version, ANCHOR_TAG, anchor or version)
    registry.set_model_tag(PROMOTING_TAG, version)
    _move_champion_alias(registry, version)
    _record_alias_move(registry)
    return f"Version {version} is now the champion: {reason}."


def assign_initial_alias(
    registry: Registry, params: Params, version: str, get_hold_reason: Callable[[], str] = str
) -> str:
    """Make a new `version` the champion or the challenger, and return a message for the user.

    This happens once for each version, so a later rollback is not undone; further calls return "". If
    `get_hold_reason` returns a reason, the version stays challenger without being put to the gate.
    """
    champion = synchronize_champion(registry)
    if SETTLED_TAG in registry.get_tags(version) and champion:
        return ""
    if champion == version:
        message = f"Version {version} is the champion."
    elif champion is None:
        is_first = len(registry.list_versions()) == 1
        message = set_champion(registry, version, "it is the first version" if is_first else "no champion is left")
    elif hold_reason := get_hold_reason():
        registry.set_alias("challenger", version)
        message = f"Version {version} stays challenger: {hold_reason}. Version {champion} is still the champion."
    else:
        registry.set_alias("challenger", version)
        result = _run_gate(registry, params, champion, version)
        if not result.passed:
            message = f"Version {version} stays challenger: {result.reason}. Version {champion} is still the champion."
        elif params.promotion.automatic:
            message = set_champion(registry, version, result.reason, _select_next_anchor(registry, champion, result))
        else:
            message = f"Version {version} passes the gate: {result.reason}. It waits for `planktosift promote`."
        message = f"{message}\n{result.format_table()}".rstrip()
    registry.set_tag(version, SETTLED_TAG, "true")
    return message


def promote_version(registry: Registry, params: Params, ref: str, force: bool, note: str) -> str:
    """Make the alias or version `ref` the champion, and return a message for the user. `note` is logged with it.

    Raises:
        ModelError: `ref` does not exist, or it fails the gate and `force` is false.
    """
    version = registry.resolve_version(ref)
    champion = synchronize_champion(registry)
    if version == champion:
        return f"Version {version} is the champion already."
    if force or champion is None:
        return set_champion(registry, version, f"forced {_format_author(note)}", is_forced=True)
    result = _run_gate(registry, params, champion, version)
    if not result.passed:
        raise ModelError(
            f"Version {version} does not pass the gate: {result.reason}.\n{result.format_table()}\n"
            f"To promote it all the same: planktosift promote {version} --force --reason TEXT"
        )
    reason = f"{result.reason}; promoted {_format_author(note)}"
    message = set_champion(registry, version, reason, _select_next_anchor(registry, champion, result))
    return f"{message}\n{result.format_table()}"


def roll_back_champion(registry: Registry, note: str) -> str:
    """Restore the previous champion, or a deleted alias, and return a message for the user."""
    had_alias = "champion" in registry.get_aliases()
    champion = synchronize_champion(registry)
    if champion is None:
        raise ModelError("No version that has been champion is left. Use `planktosift promote VERSION`.")
    if not had_alias:
        return f"No version was champion. Version {champion} is the champion again."
    earlier_champions = list_champions(registry)[:-1]
    if not earlier_champions:
        raise ModelError(f"No version was champion before version {champion}. Use `planktosift promote VERSION`.")
    previous = earlier_champions[-1]
    _log_event(registry, champion, ROLLED_BACK_TAG, _format_author(note))
    _log_event(registry, previous, PROMOTED_TAG, f"version {champion} was rolled back {_format_author(note)}")
    registry.set_model_tag(CHAMPIONS_TAG, json.dumps(earlier_champions))
    _move_champion_alias(registry, previous)
    return f"Version {previous} is the champion again, in place of version {champion}."


def _read_champion_history(registry: Registry) -> list[str]:
    existing_versions = registry.list_version_numbers()
    history = json.loads(registry.get_model_tags().get(CHAMPIONS_TAG, "[]"))
    return [version for version in history if version in existing_versions]


def _find_unrecorded_champion(registry: Registry) -> str | None:
    """Return the version with the `champion` alias, unless CHAMPIONS_TAG already ends with it."""
    champion = registry.get_aliases().get("champion")
    return None if _read_champion_history(registry)[-1:] == [champion] else champion


def _was_moved_externally(registry: Registry, unrecorded_champion: str) -> bool:
    return registry.get_model_tags().get(PROMOTING_TAG) != unrecorded_champion


def _was_forced(tags: Mapping[str, str]) -> bool:
    if FORCED_TAG in tags:
        return tags[FORCED_TAG] == "true"
    # Releases without FORCED_TAG recorded this only in the event log. This is their wording, so it must not change.
    return " UTC: forced by" in tags.get(PROMOTED_TAG, "")


def _record_alias_move(registry: Registry) -> None:
    """Append the version with the alias to CHAMPIONS_TAG. MLflow's UI keeps no record when it moves an alias."""
    if not (champion := _find_unrecorded_champion(registry)):
        return
    if _was_moved_externally(registry, champion):
        _log_event(registry, champion, PROMOTED_TAG, "the alias was moved in MLflow")
        registry.set_tag(champion, ANCHOR_TAG, champion)
    registry.set_model_tag(CHAMPIONS_TAG, json.dumps(list_champions(registry)))
    registry.set_model_tag(PROMOTING_TAG, "none")


def _select_next_anchor(registry: Registry, champion: str, result: GateResult) -> str | None:
    return None if result.beats_anchor else get_anchor(registry, champion)


def _run_gate(registry: Registry, params: Params, champion: str, challenger: str) -> GateResult:
    anchor = get_anchor(registry, champion)
    result = apply_gate(registry.workspace, params, *map(registry.load_bundle, (champion, challenger, anchor)))
    summary = f"{'passed' if result.passed else 'failed'} against version {champion}, with version {anchor} as anchor"
    _log_event(registry, challenger, GATE_TAG, f"{summary}: {result.reason}\n{result.format_table()}")
    return result


def _format_author(note: str) -> str:
    return f"by {getpass.getuser()}{f' ({note})' if note else ''}"


def _move_champion_alias(registry: Registry, version: str) -> None:
    registry.set_alias("champion", version)
    if registry.get_aliases().get("challenger") == version:
        registry.delete_alias("challenger")


def _log_event(registry: Registry, version: str, tag: str, text: str) -> None:
    """Prepend a timestamped entry to `tag` of `version`."""
    entry = f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC: {text}"
    earlier_entries = registry.get_tags(version).get(tag, "")
    registry.set_tag(version, tag, f"{entry}\n{earlier_entries}".strip()[:MAX_TAG_LENGTH])
