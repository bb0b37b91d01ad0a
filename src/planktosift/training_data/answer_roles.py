"""Assign a role to each image that was answered in review."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from planktosift.config.params import Params
from planktosift.errors import WorkspaceError
from planktosift.io.samples.groups import parse_capture_minute, parse_capture_time
from planktosift.statistics.split import ANOMALY_ROLES, AUDIT_ROLE, SPLITS, UNUSED_ROLE, assign_splits
from planktosift.training_data.roles import (
    EVALUATION_SPLITS,
    append_calibration_note,
    append_note,
    compute_image_groups,
)
from planktosift.workspace.next_steps import LABELLING_HINT

# Frames within this interval may show the same organism, whatever their directory or sample.
SAME_ORGANISM_SECONDS = 60
# The following apply to a workspace without a library.
MIN_TAXON_ANSWERS = 10
# A threshold that keeps 95% needs 19 calibration images.
TARGET_CALIBRATION_COUNT = 20
MAX_CALIBRATION_FRACTION = 0.2


def assign_answer_roles(
    table: pd.DataFrame,
    answers: pd.DataFrame,
    junk: Collection[str],
    params: Params,
    *,
    previous_roles: Mapping[str, str],
    previously_trained: Collection[str],
    notes: list[str],
) -> pd.DataFrame:
    """Return the library's `table` with a row appended for each of `answers`, and roles that prevent leakage.

    Args:
        previous_roles: The role of each answered digest in earlier runs, which it keeps.
        previously_trained: Digests that were trained on before they had a recorded role. They stay in training.
        notes: Receives messages for the report.
    """
    use_groups = params.split.groups
    table = table.assign(time=table.id.map(parse_capture_time) if use_groups and len(answers) else np.nan)
    answered = answers[["id", "label", "digest"]].assign(group=compute_image_groups(answers) if use_groups else "")
    was_trained = answered.digest.isin(previously_trained)
    answered["time"] = answered.id.map(parse_capture_time).mask(was_trained) if use_groups else np.nan

    # With ask.rule "random", every question has that reason, and its answers are the training data.
    is_audit = answers.reason.isin([AUDIT_ROLE] if params.ask.rule == "random" else [AUDIT_ROLE, "random"])
    fixed_roles = (
        dict.fromkeys(answered.digest[is_audit], AUDIT_ROLE)
        | dict.fromkeys(previously_trained, "train")
        | dict(previous_roles)
    )
    answered["role"] = [fixed_roles.get(digest, "train") for digest in answered.digest]

    held_out = table[table.role.isin(EVALUATION_SPLITS)]
    would_leak = answered.digest.isin(held_out.digest)
    would_leak |= (answered.role == "train") & _match_organisms(answered, held_out)
    append_note(
        notes, would_leak, "were answered, but are held out or share a class and group with some that are", answered
    )
    answered.loc[would_leak, "role"] = UNUSED_ROLE
    _split_new_classes(answered, table, junk, params, fixed_roles)

    train_answers = answered[answered.role == "train"]
    table.loc[table.digest.isin(answered.digest[~would_leak]), "role"] = UNUSED_ROLE
    # Once answers train a class that was withheld, its remaining library images become test data.
    is_now_known = table.role.isin(ANOMALY_ROLES) & table.label.isin(train_answers.label)
    table.loc[is_now_known, "role"] = table.label.isin(junk).map({True: "particle", False: "test"})
    table.loc[is_now_known & _match_organisms(table, train_answers), "role"] = UNUSED_ROLE

    table = pd.concat([table, answered], ignore_index=True).drop(columns="time")
    # Corrections can remove all of a class's training images.
    is_untrained = table.role.isin(EVALUATION_SPLITS) & ~table.label.isin(table.label[table.role == "train"])
    table.loc[is_untrained, "role"] = UNUSED_ROLE
    return table


def _split_new_classes(
    answered: pd.DataFrame, table: pd.DataFrame, junk: Collection[str], params: Params, fixed_roles: Mapping[str, str]
) -> None:
    """Hold out some rows of `answered`, in place, for the classes that have no calibration image in `table`.

    Answers are a biased sample, so other classes do not use them for evaluation. They are grouped by minute and not
    by sample, because a new class often comes from a single sample.
    """
    pool = answered[answered.role.isin(SPLITS) & ~answered.label.isin(table.label[table.role == "calibration"])]
    if pool.empty:
        return
    minutes = pool.id.map(parse_capture_minute) if params.split.groups else pd.Series("", pool.index)
    groups = [minute and f"{minute} {label}" for minute, label in zip(minutes, pool.label, strict=True)]
    fractions = {"test": params.split.test, "calibration": params.split.calibration}

    def split_pool(strata: list[str], previous_splits: Mapping[str, str]) -> list[str]:
        return assign_splits(
            strata,
            pool.digest.tolist(),
            groups,
            fractions=fractions,
            seed=params.split.seed,
            previous_splits=previous_splits,
            fill_every_split=False,
        )

    roles = pd.Series(split_pool(pool.label.tolist(), fixed_roles), pool.index)
    if table.empty:
        # After the first few hundred answers, most classes are too small to hold out an image. So they are split again
        # as two strata, junk and taxon, with one training image of each class pinned.
        pinned = roles[(roles != "train") | ~pool.label.where(roles == "train").duplicated()]
        pinned_roles = dict(zip(pool.digest[pinned.index], pinned, strict=True)) | dict(fixed_roles)
        kinds = np.where(pool.label.isin(junk), "junk", "taxon")
        target_fraction = 0 if params.data.model else TARGET_CALIBRATION_COUNT / max((kinds == "taxon").sum(), 1)
        fractions["calibration"] = max(fractions["calibration"], min(target_fraction, MAX_CALIBRATION_FRACTION))
        pinned_splits = {digest: role for digest, role in pinned_roles.items() if role in SPLITS}
        roles = roles.where(roles != "train", split_pool(kinds.tolist(), pinned_splits))
    answered.loc[pool.index, "role"] = roles


def check_answers(table: pd.DataFrame, junk: Collection[str], notes: list[str]) -> None:
    """Raise `WorkspaceError` unless the answers in `table` suffice to train a first model."""
    classes = set(table.label[table.role == "train"])
    taxon_rows = table[table.role.isin(SPLITS) & ~table.label.isin(junk)]
    if len(classes) < 2 or len(taxon_rows) < MIN_TAXON_ANSWERS:
        raise WorkspaceError(
            f"A first model needs 2 classes (there are {len(classes)}), and {MIN_TAXON_ANSWERS} answers that name a "
            f"taxon (there are {len(taxon_rows)}). {LABELLING_HINT} Then run `planktosift learn`."
        )
    if not (calibration_count := int((taxon_rows.role == "calibration").sum())):
        raise WorkspaceError(
            "No answer can be held out to set the threshold on, as each taxon's are too few or all from one minute. "
            "Answer images of other samples, or set split.groups to false in params.yaml."
        )
    append_calibration_note(notes, calibration_count)


def _match_organisms(rows: pd.DataFrame, others: pd.DataFrame) -> pd.Series:
    """Return a mask of the `rows` that share a label with one of `others`, and also its group or capture time."""
    other_pairs = set(zip(others.group, others.label, strict=True))
    in_same_group = [
        bool(group) and (group, label) in other_pairs for group, label in zip(rows.group, rows.label, strict=True)
    ]
    is_match = pd.Series(in_same_group, rows.index, bool)
    for label, timed_others in others.dropna(subset="time").groupby("label"):
        other_times = np.sort(timed_others.time.to_numpy(float))
        times = rows.time[rows.label == label].dropna().astype(float)
        window_start = np.searchsorted(other_times, times - SAME_ORGANISM_SECONDS)
        window_end = np.searchsorted(other_times, times + SAME_ORGANISM_SECONDS, "right")
        is_match[times.index[window_start < window_end]] = True
    return is_match
