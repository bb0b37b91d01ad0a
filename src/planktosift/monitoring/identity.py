"""Match crops to recorded objects, by pixel digest or by the name that an instrument assigned."""

import sqlite3

from planktosift.history.objects import (
    DeclaredAttributes,
    ObjectRecord,
    Observation,
    delete_predictions,
    find_object_by_digest,
    find_object_by_name,
    is_global_name,
    make_scoped_name,
    restore_object,
    update_attributes,
    update_measurements,
)
from planktosift.history.occurrences import has_occurrence, is_object_present
from planktosift.io.records import Crop
from planktosift.io.samples.ifcb_ids import OBJECT_ID_REGEX


def get_object_name(crop: Crop, sample_id: int) -> str | None:
    """Return the instrument's name for `crop`. IFCB names are global; EcoTaxa ids are unique only within a sample."""
    if match := OBJECT_ID_REGEX.match(crop.id.rpartition("/")[2]):
        return match[0]
    return make_scoped_name(sample_id, crop.id) if crop.ecotaxa and crop.ecotaxa.cells.get("sample_id") else None


def get_declared_attributes(crop: Crop) -> DeclaredAttributes:
    return DeclaredAttributes(
        validated_label=crop.ecotaxa.validated_label if crop.ecotaxa else None,
        pixel_um=crop.pixel_um,
        weight=crop.weight if crop.ecotaxa or crop.weight != 1 else None,
    )


def match_object(connection: sqlite3.Connection, observation: Observation) -> ObjectRecord | None:
    """Return the recorded object that `observation` shows, or None if it is new.

    A global name takes precedence over the digest, and the digest over a sample-scoped name. Two objects that an
    instrument lists separately stay distinct, even if their pixels are equal.
    """
    name = observation.name
    has_global_name = is_global_name(name)
    if name and has_global_name and (record := find_object_by_name(connection, name)):
        return record
    record = find_object_by_digest(
        connection,
        observation.digest,
        exclude_siblings_of=observation.occurrence if observation.is_listed else None,
        exclude_global_names=has_global_name,
    )
    if not record and name and not has_global_name:
        return find_object_by_name(connection, name)
    return record


def update_object(connection: sqlite3.Connection, record: ObjectRecord, observation: Observation) -> bool:
    """Update `record` from the matching `observation`, and return whether the object now has the observed image.

    A different image with the same name replaces the stored one, unless it comes from a new location while the stored
    image is still present.
    """
    object_id = record.object_id
    occurrence = observation.occurrence
    is_known_location = has_occurrence(connection, occurrence.make_key(object_id))
    if record.is_withdrawn and not is_known_location and record.sample_id == occurrence.sample_id:
        restore_object(connection, object_id)
    update_attributes(connection, [(observation.attributes, object_id)])
    if record.digest != observation.digest:
        if not is_known_location and is_object_present(connection, object_id):
            return False
        delete_predictions(connection, object_id)
    if not observation.name or is_global_name(record.name):
        observation = observation._replace(name=record.name)
    update_measurements(connection, object_id, observation)
    return True
