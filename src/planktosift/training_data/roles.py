"""Assign a role to each library image: train, calibration, test, particle, novel, auxiliary or unused."""

from collections.abc import Callable, Collection, Mapping

import pandas as pd

from planktosift.config.class_checks import check_named_classes, check_trainable
from planktosift.config.params import Params
from planktosift.errors import InputError
from planktosift.io.samples.groups import parse_capture_minute
from planktosift.io.tables.split_file import SplitAssignment
from planktosift.statistics.split import ANOMALY_ROLES, SPLITS, UNUSED_ROLE, assign_splits

# Roles that are trained on only if a parameter selects them.
OPTIONAL_ROLES = ("auxiliary", "spare_particle")
EVALUATION_SPLITS = SPLITS[1:]
# With fewer images, the fraction that the threshold keeps on new images is off by more than a few points.
MIN_RELIABLE_CALIBRATION_COUNT = 100
MAX_IDS_PER_NOTE = 5


def assign_roles(
    index: pd.DataFrame,
    params: Params,
    assignments: Mapping[str, SplitAssignment] | None,
    class_roles: Mapping[str, str],
    previous_splits: Mapping[str, str],
    *,
    extra_class_names: Collection[str] = (),
) -> tuple[pd.DataFrame, list[str]]:
    """Return the id, label, digest, group and role of each image in `index`, and notes for the report.

    Args:
        assignments: The user's split file by path, if there is one.
        class_roles: The roles that a built-in data set gives to whole classes.
        previous_splits: The split of each digest in earlier runs, which it keeps.
        extra_class_names: Classes that `params` may name although `index` lacks them.
    """
    notes: list[str] = []
    table = index[["id", "label", "digest"]].copy()
    table["group"] = compute_image_groups(index) if params.split.groups else ""
    if assignments is None:
        table["role"] = "train"
    else:
        _apply_split_file(table, assignments, params, notes)
    check_named_classes(params, {*table.label, *extra_class_names} - {""})

    role_by_class = {
        name: role for name, role in class_roles.items() if not assignments and name not in params.data.junk
    }
    for names, role in (
        (params.split.particles, "particle"),
        (params.split.novel, "novel"),
        (params.split.auxiliary, "auxiliary"),
        (params.split.ignore, UNUSED_ROLE),
    ):
        role_by_class |= dict.fromkeys(names, role)
    for name, role in role_by_class.items():
        table.loc[(table.label == name) & (table.role != UNUSED_ROLE), "role"] = role
    _exclude_duplicates(table, notes)

    # A split file lists the test images itself, and may list the calibration images.
    fractions = {
        "test": 0 if assignments else params.split.test,
        "calibration": 0 if (table.role == "calibration").any() else params.split.calibration,
    }
    pool = table[table.role == "train"]
    check_trainable(set(pool.label), params.data.junk, params.data.split or str(params.data.source))
    table.loc[pool.index, "role"] = assign_splits(
        pool.label.tolist(),
        pool.digest.tolist(),
        pool.group.tolist(),
        fractions=fractions,
        seed=params.split.seed,
        previous_splits={
            digest: split for digest, split in previous_splits.items() if split == "train" or fractions[split]
        },
    )
    is_leaked = table.index.isin(pool.index) & (table.role == UNUSED_ROLE)
    append_note(notes, is_leaked, "were held out, but now share a group with another side, and are not used", table)

    is_untrained = table.role.isin(EVALUATION_SPLITS) & ~table.label.isin(table.label[table.role == "train"])
    append_note(notes, is_untrained, "are of a class with no training image, and count as unseen taxa", table)
    table.loc[is_untrained, "role"] = "novel"
    _check_split(table, params, notes)
    return table, notes


def rename_classes(table: pd.DataFrame, get_current_name: Callable[[str], str]) -> pd.DataFrame:
    """Map labels to their current names. A novel class that is merged with a trained one becomes its test data."""
    labels = table.label.map({label: get_current_name(label) for label in table.label.unique()})
    is_merged = labels.isin(labels[labels != table.label]) & labels.isin(labels[table.role == "train"])
    return table.assign(label=labels, role=table.role.mask(is_merged & (table.role == "novel"), "test"))


def compute_image_groups(index: pd.DataFrame) -> list[str]:
    """Return each image's sample, or else the capture minute in its id, or else an empty string."""
    return [sample or parse_capture_minute(name) for sample, name in zip(index["sample"], index.id, strict=True)]


def append_note(notes: list[str], mask: pd.Series, description: str, table: pd.DataFrame) -> None:
    """Append the count, `description` and first ids of the rows of `table` that `mask` selects, if there are any."""
    if row_count := int(mask.sum()):
        ids = ", ".join(table.id[mask][:MAX_IDS_PER_NOTE])
        notes.append(f"{row_count:,} image(s) {description}: {ids}{', ...' if row_count > MAX_IDS_PER_NOTE else '.'}")


def append_calibration_note(notes: list[str], calibration_count: int) -> None:
    if calibration_count < MIN_RELIABLE_CALIBRATION_COUNT:
        notes.append(
            f"The threshold rests on only {calibration_count} image(s), so the share that it keeps is uncertain."
        )


def _apply_split_file(
    table: pd.DataFrame, assignments: Mapping[str, SplitAssignment], params: Params, notes: list[str]
) -> None:
    # The file's paths may omit a top-level directory that contains the whole source.
    paths = table.id
    if not paths.isin(assignments.keys()).any() and paths.str.partition("/")[0].nunique() == 1:
        paths = paths.str.partition("/")[2]
    is_listed = paths.isin(assignments.keys())
    if not is_listed.any():
        raise InputError(
            f"{params.data.split}: none of its paths is in the source. It has '{next(iter(assignments))}', "
            f"where the source has '{table.id.iloc[0]}'. Give each image's path inside the source."
        )
    if missing_paths := sorted(assignments.keys() - set(paths)):
        notes.append(
            f"{len(missing_paths):,} path(s) of the split file have no readable image, such as {missing_paths[0]}."
        )
    append_note(notes, ~is_listed, "are not in the split file and are not used", table)
    table[["label", "role"]] = [assignments.get(path, ("", UNUSED_ROLE)) for path in paths]
    table.loc[(table.role == "spare_particle") & table.label.isin(params.data.junk), "role"] = "train"


def _exclude_duplicates(table: pd.DataFrame, notes: list[str]) -> None:
    """Leave one role for each digest. A held-out copy takes precedence over a training copy."""
    used = table[table.role != UNUSED_ROLE]
    has_conflict = table.index.isin(used.index[used.groupby("digest").label.transform("nunique") > 1])
    description = "are filed under two labels, and are neither trained on nor evaluated"
    append_note(notes, pd.Series(has_conflict), description, table)
    table.loc[has_conflict, "role"] = UNUSED_ROLE

    used = table[table.role != UNUSED_ROLE]
    priority = used.role.map({role: index for index, role in enumerate(OPTIONAL_ROLES + SPLITS + ANOMALY_ROLES)})
    by_priority = used.loc[priority.sort_values(ascending=False, kind="stable").index]
    is_outranked = priority < priority.groupby(used.digest).transform("max")
    # Copies in different groups are kept, because they link those groups.
    is_repeated = by_priority.duplicated(["digest", "group"]).sort_index()
    is_duplicate = table.index.isin(used.index[is_outranked | is_repeated])
    append_note(notes, pd.Series(is_duplicate), "are copies of others and are not used", table)
    table.loc[is_duplicate, "role"] = UNUSED_ROLE


def _check_split(table: pd.DataFrame, params: Params, notes: list[str]) -> None:
    """Raise `InputError` if no taxon has a calibration image, and append a note for each weakness of the split."""
    calibration_count = int(((table.role == "calibration") & ~table.label.isin(params.data.junk)).sum())
    if not calibration_count:
        groups = table.group[table.role.isin(SPLITS)]
        remedy = (
            f"The images come from {groups.nunique()} sample(s) or minute(s), and one cannot be divided. Add images "
            "from others, or set split.groups to false in params.yaml."
            if groups.any()
            else "Add more images of each taxon."
        )
        raise InputError(f"No image of a taxon can be held out to set the threshold on. {remedy}")
    append_calibration_note(notes, calibration_count)
    if params.data.split is None and (table.role == "train").sum() < table.role.isin(SPLITS).sum() / 2:
        notes.append("Under half of the images train, as they come in a few large groups. See split.groups.")
    is_leaked = (table.role == "test") & (table.group != "") & table.group.isin(table.group[table.role == "train"])
    description = "are test images by the split file, yet share a sample or minute with training"
    append_note(notes, is_leaked, description, table)
