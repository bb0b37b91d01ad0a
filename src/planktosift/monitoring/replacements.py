"""Handle recorded objects that are missing from a file that was read again.

If the new file is a correction, the object is withdrawn. If only the file name was reused, the object was imaged, and
still counts like any archived object.
"""

import sqlite3
from collections import defaultdict
from statistics import median

from planktosift.history.files import FileSelection, MissingOccurrence
from planktosift.history.objects import count_objects, delete_object_if_orphaned, get_object_length, withdraw_object
from planktosift.history.occurrences import (
    delete_occurrence,
    has_remaining_objects,
    mark_occurrences_absent,
    was_read_in_run,
)
from planktosift.history.sample_rows import mark_sample_unreconciled
from planktosift.io.samples.sample_keys import KeyRank
from planktosift.monitoring.recorder import Recorder

# Reprocessing an image changes its object's length by less than this fraction. Unrelated objects differ by more.
MAX_RELATIVE_LENGTH_CHANGE = 0.05


def reconcile_missing_objects(recorder: Recorder, selection: FileSelection) -> None:
    """Withdraw or archive the objects that the run did not find in `selection`. Call this inside a transaction."""
    connection = recorder.connection
    read_samples = list(recorder.iter_read_samples())
    read_sample_ids = {sample_id for sample_id, _ in read_samples}
    damaged_sample_ids = {sample_id for sample_id, sample in read_samples if sample.unreadable}
    failed_paths = {diagnostic.path for diagnostic in recorder.read_report.skipped}

    # By sample id and container path. The loose image files of a sample form one group, with an empty path.
    groups: dict[tuple[int, str], list[MissingOccurrence]] = defaultdict(list)
    for missing in selection.list_missing_occurrences(recorder.run_id):
        key = missing.key
        is_loose_file = key.container_path == key.crop_id
        is_damaged = missing.sample_id in damaged_sample_ids
        if missing.successor_id or (missing.is_file_modified and not is_damaged and not is_loose_file):
            groups[missing.sample_id, "" if is_loose_file else key.container_path].append(missing)
        elif is_loose_file and not (key.crop_id in failed_paths and is_damaged):
            # A table now identifies the file as a collage, a mask, or an object with another id.
            delete_occurrence(connection, key)
            mark_sample_unreconciled(connection, missing.sample_id)
            delete_object_if_orphaned(connection, key.object_id)

    mark_occurrences_absent(connection, (missing.key for group in groups.values() for missing in group))
    for (sample_id, container_path), group in groups.items():
        mark_sample_unreconciled(connection, sample_id)
        is_reread_bin = group[0].sample_rank == KeyRank.BIN and sample_id in read_sample_ids
        if is_reread_bin or _is_correction(connection, sample_id, container_path, group):
            for missing in group:
                if not was_read_in_run(connection, missing.key.object_id, recorder.run_id):
                    withdraw_object(connection, missing.key.object_id, sample_id)
                delete_occurrence(connection, missing.key)


def _is_correction(
    connection: sqlite3.Connection, sample_id: int, container_path: str, group: list[MissingOccurrence]
) -> bool:
    """Return whether `group` is missing because of a correction, as opposed to the reuse of file names.

    Images that replace more than half of a sample's objects are new objects, unless their lengths are similar.
    """
    replacements = [(missing.length, missing.successor_id) for missing in group if missing.successor_id]
    if len(replacements) == len(group) == 1 or 2 * len(replacements) <= count_objects(connection, sample_id):
        return len(replacements) == len(group) or has_remaining_objects(connection, sample_id, container_path)
    relative_changes = []
    for old_length, successor_id in replacements:
        new_length = get_object_length(connection, successor_id) or 0
        relative_changes.append(abs(old_length - new_length) / max(old_length, new_length) if old_length else 1)
    return median(relative_changes) < MAX_RELATIVE_LENGTH_CHANGE
