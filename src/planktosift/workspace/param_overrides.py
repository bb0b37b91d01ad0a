"""Edits to params.yaml that are applied for a training run, and reverted unless it succeeds."""

import logging
import shutil
import tempfile
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from pathlib import Path

from planktosift.config.params import validate_params
from planktosift.config.params_file import normalize_params_file, read_raw_params, set_params, write_params
from planktosift.errors import ConfigurationError
from planktosift.io.json_files import read_json, write_json
from planktosift.workspace.layout import Workspace

logger = logging.getLogger(__name__)


def validate_overrides(workspace: Workspace, overrides: Sequence[str]) -> dict[str, object]:
    """Return the raw parameters that would result from the KEY=VALUE `overrides`, without editing params.yaml."""
    with tempfile.TemporaryDirectory() as directory:
        params_copy = Path(shutil.copy(workspace.params, directory))
        set_params(params_copy, overrides)
        normalize_params_file(params_copy)
        return read_raw_params(params_copy)


@contextmanager
def apply_overrides(workspace: Workspace, overrides: Sequence[str]) -> Generator[None]:
    """Apply the KEY=VALUE `overrides`, and revert them if the block raises. Call this inside `lock_workspace`.

    The old values are journalled first, so that the next command reverts them after a kill.
    """
    if overrides:
        new_values = validate_overrides(workspace, overrides)
        old_values = read_raw_params(workspace.params)
        keys = new_values.keys() & {override.partition("=")[0].strip().lower() for override in overrides}
        journal = {
            key: {"old": old_values.get(key), "new": new_values[key]}
            for key in sorted(keys)
            if old_values.get(key) != new_values[key]
        }
        write_json(workspace.pending_overrides, journal)
    try:
        set_params(workspace.params, overrides)
        normalize_params_file(workspace.params)
        yield
    except BaseException:
        revert_overrides(workspace)
        raise
    workspace.pending_overrides.unlink(missing_ok=True)


def revert_overrides(workspace: Workspace) -> None:
    """Restore the journalled values, except those of parameters that have been edited again since."""
    if not workspace.pending_overrides.exists():
        return
    journal = read_json(workspace.pending_overrides)
    current_values = read_raw_params(workspace.params)
    old_values = {key: entry["old"] for key, entry in journal.items() if current_values.get(key) == entry["new"]}
    restored_values = {key: value for key, value in (current_values | old_values).items() if value is not None}
    key_list = ", ".join(old_values)
    try:
        restored_params = validate_params(restored_values)
    except ConfigurationError:
        # An override corrected an invalid value, or a later edit depends on it.
        logger.warning(f"A training did not end. Its changes to params.yaml are needed, so they stay: {key_list}.")
    else:
        if old_values:
            write_params(workspace.params, restored_params)
            logger.warning(f"A training did not end, so its changes to params.yaml are undone: {key_list}.")
    workspace.pending_overrides.unlink()
