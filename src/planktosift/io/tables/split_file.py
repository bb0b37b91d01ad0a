"""Reader for a user-defined split: a table of path, label and role."""

from typing import NamedTuple

from planktosift.errors import InputError, suggest_name
from planktosift.io.class_names import LabelCanonicalizer
from planktosift.io.tables.reader import normalize_column_name, read_table

ROLES = ("train", "calibration", "test", "particle", "novel", "auxiliary", "spare_particle")
COLUMNS = {"path": ("id", "file", "file_name", "image"), "label": ("class", "taxon"), "role": ("split", "set")}


class SplitAssignment(NamedTuple):
    label: str
    role: str


def read_split(location: str) -> dict[str, SplitAssignment]:
    """Read the split table at `location`, and return the assignment of each image path."""
    assignments: dict[str, SplitAssignment] = {}
    canonicalizer = LabelCanonicalizer()
    for row in read_table(location, COLUMNS):
        path = row["path"].replace("\\", "/").removeprefix("./")
        label = canonicalizer.canonicalize_label(row["label"])
        role = normalize_column_name(row["role"])
        if not (path and label):
            raise InputError(f"{row.location}: the path or the label is empty. Fill it in or delete the row.")
        if role not in ROLES:
            raise InputError(f"{row.location}: '{row['role']}' is not a role. {suggest_name(role, ROLES)}")
        assignment = SplitAssignment(label, role)
        if assignments.setdefault(path, assignment) != assignment:
            raise InputError(f"{row.location}: {path} is listed above with another label or role. Keep one row.")
    if not assignments:
        raise InputError(f"{location}: has a header and no rows. List each image's path, label and role.")
    return assignments
