"""Assign a role to each image, and record it in a ledger so that later runs keep it."""

import logging

import numpy as np
import pandas as pd
from safetensors.numpy import load_file

from planktosift.config.params import Params
from planktosift.datasets import DATASETS
from planktosift.imaging.digests import truncate_digests
from planktosift.imaging.image_statistics import IMAGE_STATISTICS
from planktosift.io.image_store import compute_file_digest
from planktosift.io.json_files import write_json
from planktosift.io.tables.split_file import read_split
from planktosift.labels.taxa import read_taxa
from planktosift.model.filenames import MANIFEST_FILE, REFERENCE_FILE
from planktosift.pipeline.adopted_bundle import read_adopted_bundle
from planktosift.statistics.split import AUDIT_ROLE, SPLITS
from planktosift.training_data.answer_roles import assign_answer_roles, check_answers
from planktosift.training_data.artifacts import get_split_answers_digest_path, write_table_if_changed
from planktosift.training_data.roles import assign_roles, rename_classes
from planktosift.workspace.layout import Workspace

logger = logging.getLogger(__name__)

# The ledger's column `settings` holds the split parameters for library images, and one of these keys for answers.
ANSWERS_KEY = "answers"
# Answers that were trained on before the ledger recorded their role.
PREVIOUSLY_TRAINED_KEY = "trained before"


def run(workspace: Workspace, params: Params) -> None:
    index = pd.read_parquet(workspace.index)
    answers = pd.read_parquet(workspace.answer_index)
    assignments = read_split(workspace.resolve_location(params.data.split)) if params.data.split else None

    # The ledger holds the split of every image that was ever assigned, for each combination of parameters.
    split_params = params.split.model_dump_json(include={"seed", "test", "calibration", "groups"})
    library_key = f"{split_params} {assignments is None}"
    ledger = _read_ledger(workspace, answers)

    def get_recorded_roles(key: str) -> dict[str, str]:
        rows = ledger[ledger.settings == key]
        return dict(zip(rows.digest, rows.role, strict=True))

    # Every reader maps a model's classes through taxa.csv, so DVC does not track it: an edit waits for the next split.
    taxa = read_taxa(workspace)
    notes: list[str] = []
    if params.data.source:
        # An image that was selected for review is a biased sample, so it stays in training if it joins the library.
        previous_splits = dict.fromkeys(answers.digest, "train") | get_recorded_roles(library_key)
        class_roles = DATASETS[params.data.source].roles if params.data.source in DATASETS else {}
        extra_class_names = {*answers.label, *taxa.entries, *map(taxa.get_current_name, taxa.entries)}
        table, notes = assign_roles(
            index, params, assignments, class_roles, previous_splits, extra_class_names=extra_class_names
        )
    else:
        table = index[["id", "label", "digest"]].assign(group="", role="").astype(str)
    library_entries = table.loc[table.role.isin(SPLITS), ["digest", "role"]].assign(settings=library_key)

    declared_junk = {*params.data.junk, *answers.label[answers.junk]}
    if params.data.model:
        declared_junk.update(read_adopted_bundle(workspace, params).junk)
    labels = sorted({*declared_junk, *table.label, *answers.label})
    is_junk_by_class = taxa.resolve_classes({label: label in declared_junk for label in labels})
    junk = sorted(name for name, is_junk in is_junk_by_class.items() if is_junk)
    answers = answers.assign(label=answers.label.map(taxa.get_current_name))
    table = assign_answer_roles(
        rename_classes(table, taxa.get_current_name),
        answers,
        junk,
        params,
        previous_roles=get_recorded_roles(ANSWERS_KEY),
        previously_trained=get_recorded_roles(PREVIOUSLY_TRAINED_KEY),
        notes=notes,
    )
    if not (params.data.source or params.data.model):
        check_answers(table, junk, notes)

    answer_rows = table[len(index) :]
    answer_entries = answer_rows.loc[answer_rows.role.isin([*SPLITS, AUDIT_ROLE]), ["digest", "role"]]
    ledger = pd.concat([ledger, library_entries, answer_entries.assign(settings=ANSWERS_KEY)])
    write_table_if_changed(ledger.drop_duplicates(["settings", "digest"]), workspace.ledger)
    measurements = pd.concat([index, answers], ignore_index=True)[["extent", *IMAGE_STATISTICS]]
    write_table_if_changed(table.drop(columns="group").join(measurements), workspace.roles)
    get_split_answers_digest_path(workspace).write_text(compute_file_digest(workspace.answer_index))
    write_json(workspace.junk, junk)
    write_json(workspace.split_notes, notes)
    role_counts = ", ".join(f"{count:,} {role}" for role, count in table.role.value_counts().items())
    logger.info(f"Split: {role_counts or 'no image has a label yet'}.")
    for note in notes:
        logger.warning(note)


def _read_ledger(workspace: Workspace, answers: pd.DataFrame) -> pd.DataFrame:
    """Read the ledger, and add entries for the `answers` that were trained on but have no recorded role."""
    if workspace.ledger.exists():
        ledger = pd.read_parquet(workspace.ledger)
    else:
        ledger = pd.DataFrame(columns=["settings", "digest", "role"], dtype=str)
    unrecorded_digests = answers.digest[~answers.digest.isin(ledger.digest[ledger.settings == ANSWERS_KEY])]
    trained_digests = _filter_trained_digests(workspace, unrecorded_digests)
    entries = pd.DataFrame({"settings": PREVIOUSLY_TRAINED_KEY, "digest": trained_digests, "role": "train"})
    return pd.concat([ledger, entries])


def _filter_trained_digests(workspace: Workspace, digests: pd.Series) -> pd.Series:
    """Return the `digests` that are in the training set of the last split or of the champion."""
    is_trained = np.zeros(len(digests), bool)
    if workspace.roles.exists():
        last_roles = pd.read_parquet(workspace.roles, columns=["digest", "role"])
        is_trained |= digests.isin(last_roles.digest[last_roles.role == "train"]).to_numpy()
    if (workspace.champion / MANIFEST_FILE).exists():
        is_trained |= np.isin(truncate_digests(digests), load_file(workspace.champion / REFERENCE_FILE)["trained"])
    return digests[is_trained]
