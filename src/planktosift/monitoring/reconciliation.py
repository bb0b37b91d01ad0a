"""Assign each object to exactly one sample, after a run has recorded the objects' current locations.

An object stays in the sample where it was first recorded, whatever happens to its files, with two exceptions:
- A sample that has moved entirely to an unused location is renamed.
- An object is reassigned to a location whose sample key has a higher rank than that of its own sample.
"""

import sqlite3
from collections import Counter
from collections.abc import Collection
from itertools import count

from planktosift.history.assignments import AssignmentStore, SampleOverlap
from planktosift.history.objects import count_objects
from planktosift.history.occurrences import has_remaining_objects, has_reused_locations, is_partially_read
from planktosift.history.sample_rows import (
    SampleMetadata,
    SampleRecord,
    encode_sample,
    get_sample_record,
    has_sample_name,
    insert_successor,
    mark_sample_unreconciled,
    transfer_sample,
    update_renamed_sample,
    update_sample_metadata,
)
from planktosift.io.records import Diagnostic
from planktosift.io.samples.sample_keys import KeyRank
from planktosift.monitoring.recorder import Recorder


def reconcile_samples(recorder: Recorder, active_sources: Collection[str]) -> None:
    """Finish the run of `recorder`. `active_sources` are those being watched. Call this inside a transaction."""
    previous_metadata = _store_sample_metadata(recorder)
    store = AssignmentStore(recorder.connection, recorder.source, active_sources)
    if not store.has_unreconciled_samples():
        return
    _reassign_moved_objects(recorder.connection, store)
    for sample in store.list_unreconciled_samples():
        _assign_new_objects(recorder, store, sample, previous_metadata.get(sample.sample_id))
    store.mark_all_reconciled()


def _store_sample_metadata(recorder: Recorder) -> dict[int, SampleMetadata]:
    """Store the metadata that the run read, and return the previous metadata by sample id.

    A run that read only part of a sample merges its metadata into the stored metadata.
    """
    connection = recorder.connection
    read_metadata: dict[int, SampleMetadata] = {}
    for sample_id, sample in recorder.iter_read_samples():
        accumulated = read_metadata.get(sample_id, {})
        unreadable_count = accumulated.get("unreadable", 0) + sample.unreadable
        read_metadata[sample_id] = accumulated | encode_sample(sample) | {"unreadable": unreadable_count}

    previous_metadata = {}
    for sample_id, metadata in read_metadata.items():
        record = get_sample_record(connection, sample_id)
        stored = previous_metadata[sample_id] = record.metadata
        is_bin = record.rank == KeyRank.BIN
        if is_bin and not metadata.get("time"):
            # The run read only images that were extracted from the bin.
            metadata = stored if stored.get("time") else metadata
        elif is_partially_read(connection, sample_id, recorder.run_id):
            lacks_bin_volume = is_bin and stored.get("volume_ml") and not metadata.get("volume_ml")
            metadata = stored if lacks_bin_volume else stored | metadata
        counts_when_empty = is_bin and not metadata.get("unreadable")
        update_sample_metadata(connection, sample_id, metadata, counts_when_empty=counts_when_empty)
    return previous_metadata


def _reassign_moved_objects(connection: sqlite3.Connection, store: AssignmentStore) -> None:
    overlaps = store.list_overlaps()
    origin_counts = Counter(overlap.destination_id for overlap in overlaps)
    for overlap in overlaps:
        origin = get_sample_record(connection, overlap.origin_id)
        destination = get_sample_record(connection, overlap.destination_id)
        is_unused = origin_counts[destination.sample_id] == 1 and not count_objects(connection, destination.sample_id)
        min_rename_rank = origin.rank if origin.rank >= KeyRank.DECLARED else KeyRank.DIRECTORY
        are_both_declared = destination.rank == origin.rank == KeyRank.DECLARED
        if is_unused and destination.rank >= min_rename_rank and _has_moved_entirely(connection, store, overlap):
            _rename_sample(connection, origin, destination)
        elif destination.rank > max(origin.rank, KeyRank.DATED):
            store.reassign_objects(overlap, include_copies=True)
        elif destination.rank > max(origin.rank, KeyRank.DIRECTORY) or are_both_declared:
            store.reassign_objects(overlap, include_copies=False)
        mark_sample_unreconciled(connection, origin.sample_id)
        mark_sample_unreconciled(connection, destination.sample_id)


def _has_moved_entirely(connection: sqlite3.Connection, store: AssignmentStore, overlap: SampleOverlap) -> bool:
    """Return whether most objects are at the destination, none is at the origin, and the rest are archived."""
    origin_size = count_objects(connection, overlap.origin_id)
    return 0 < origin_size < 2 * overlap.object_count and not store.has_unmoved_objects(overlap)


def _rename_sample(connection: sqlite3.Connection, origin: SampleRecord, destination: SampleRecord) -> None:
    """Move `origin` to `destination`. A directory inherits the metadata; a sample with a corrected id does not."""
    transfer_sample(connection, origin, destination.sample_id)
    if destination.rank < KeyRank.DECLARED:
        former_name = origin.name if origin.rank == KeyRank.DATED else origin.former_name or origin.name
        update_renamed_sample(connection, destination.sample_id, origin.metadata | destination.metadata, former_name)


def _assign_new_objects(
    recorder: Recorder, store: AssignmentStore, sample: SampleRecord, previous_metadata: SampleMetadata | None
) -> None:
    """Assign a sample to the new objects at the location of `sample`.

    That is `sample` itself, unless the location is a copy of another sample or has been reused for new images.
    """
    connection = recorder.connection
    object_counts = store.count_objects_by_assignment(sample.sample_id)
    if None not in object_counts:
        return
    location_id = assigned_id = sample.sample_id
    majority_id, majority_count = next(iter(object_counts.items()))
    if (
        majority_id
        and 2 * majority_count > max(sum(object_counts.values()), count_objects(connection, majority_id))
        and sample.rank < KeyRank.DECLARED
        and not count_objects(connection, sample.sample_id)
    ):
        assigned_id = majority_id
    elif sample.rank < KeyRank.BIN and _is_location_reused(connection, sample.sample_id):
        location_id = assigned_id = _create_successor(recorder, sample, previous_metadata)
    store.assign_new_objects(location_id, assigned_id)
    mark_sample_unreconciled(connection, assigned_id)


def _is_location_reused(connection: sqlite3.Connection, sample_id: int) -> bool:
    """Return whether all of the sample's objects are archived, and new objects have their file names."""
    return not has_remaining_objects(connection, sample_id) and has_reused_locations(connection, sample_id)


def _create_successor(recorder: Recorder, sample: SampleRecord, previous_metadata: SampleMetadata | None) -> int:
    """Create a sample such as "june (2)" at the location of the archived `sample`, and return its id."""
    candidate_names = (f"{sample.key_name} ({ordinal})" for ordinal in count(2))
    name = next(name for name in candidate_names if not has_sample_name(recorder.connection, sample.source, name))
    reason = f"new images have the names of archived ones, and count as the sample '{name}'"
    recorder.read_report.warnings.append(Diagnostic(sample.source, sample.key_name, reason))
    return insert_successor(recorder.connection, sample, name, previous_metadata)
