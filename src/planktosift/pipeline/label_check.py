"""Find wrong labels in the library by two-fold cross-validation."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedGroupKFold

from planktosift.config.params import Params
from planktosift.errors import WorkspaceError
from planktosift.io.atomic import write_atomically
from planktosift.io.image_store import open_memory_map
from planktosift.io.json_files import read_json
from planktosift.io.samples.groups import find_connected_groups, parse_capture_minute
from planktosift.io.tables.writer import write_csv
from planktosift.labels.log import open_log
from planktosift.labels.taxa import read_taxa
from planktosift.statistics.split import SPLITS
from planktosift.training.inference import compute_outputs
from planktosift.training.networks.factory import build_network
from planktosift.training.trainer import Examples, Trainer
from planktosift.training_data.library import LABEL_ISSUE_COLUMNS, get_label_issues_path, read_library_table
from planktosift.workspace.layout import Workspace

FOLD_COUNT = 2
# A network cannot learn a smaller class from half of its images, and would flag them all.
MIN_CLASS_SIZE = 10
# A label is flagged if another class's probability exceeds its own by more than this.
MIN_MARGIN = 0.5


def find_label_issues(workspace: Workspace, params: Params) -> str:
    """Write the probably wrong labels to a CSV file, and return a summary. Call this inside `lock_workspace`.

    This takes about as long as a training run, and changes no model.
    """
    table = read_library_table(workspace)
    taxa = read_taxa(workspace)
    with open_log(workspace) as log:
        answers = log.get_labels()
    table = table[table.role.isin(SPLITS) | table.index.isin(list(answers))]
    table = table.assign(
        label=[taxa.get_current_name(answers.get(digest, label)) for digest, label in table.label.items()]
    )
    is_small_class = table.label.map(table.label.value_counts()) < MIN_CLASS_SIZE
    skipped_classes = sorted(set(table.label[is_small_class]))
    table = table[~is_small_class]
    labels, classes = pd.factorize(table.label)
    if len(classes) < 2:
        raise WorkspaceError(f"This needs two classes of {MIN_CLASS_SIZE} or more images. Run `dvc repro` first.")

    probabilities = _cross_validate(workspace, params, table, labels.astype(np.int64))
    max_probability = probabilities.max(1)
    table = table.assign(
        suggestion=classes[probabilities.argmax(1)],
        probability=max_probability.round(3),
        margin=max_probability - probabilities[np.arange(len(labels)), labels],
    )
    issues = table[(table.margin > MIN_MARGIN) & ~table.index.isin(list(answers))]
    issues = issues.sort_values("margin", ascending=False).reset_index(names="digest")
    path = get_label_issues_path(workspace)
    with write_atomically(path) as temporary_path:
        write_csv(temporary_path, LABEL_ISSUE_COLUMNS, issues[LABEL_ISSUE_COLUMNS].itertuples(index=False))
    summary = f"{len(issues):,} of {len(table):,} labels may be wrong. See the page's Taxa screen, or {path}."
    return f"{summary}\nToo small to check: {', '.join(skipped_classes)}." if skipped_classes else summary


def _cross_validate(
    workspace: Workspace, params: Params, table: pd.DataFrame, labels: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Return the out-of-fold class probabilities of the rows of `table`, as an N x classes array."""
    images = open_memory_map(workspace.images)
    rows = table.row.to_numpy()
    class_count = int(labels.max()) + 1
    is_aligned = read_json(workspace.preprocessing)["align"]
    no_outliers = np.empty((0, *images.shape[1:]), np.uint8)
    network_config = workspace.resolve_weights(params.network)
    training_config = params.training_config.model_copy(update={"loss": "ce"})
    # Frames of one organism share a wrong label, so a sample stays in one fold, unless its class has few samples.
    samples = table["sample"].where(table["sample"] != "", table.id.map(parse_capture_minute))
    is_grouped = (samples.groupby(labels).transform("nunique") >= MIN_CLASS_SIZE) & (samples != "")
    groups = find_connected_groups(list(table.index), list((table.label + "/" + samples).where(is_grouped, "")))
    folds = StratifiedGroupKFold(FOLD_COUNT, shuffle=True, random_state=params.seed).split(rows, labels, groups)
    probabilities = np.zeros((len(rows), class_count))
    for fold_number, (train_indices, test_indices) in enumerate(folds, 1):
        torch.manual_seed(params.seed)
        network = build_network(network_config, class_count, images.shape[1], images.shape[3])
        with tempfile.TemporaryDirectory() as checkpoint_directory:
            trainer = Trainer(
                network,
                Examples(images, rows[train_indices], labels[train_indices], is_aligned),
                no_outliers,
                validation_examples=None,
                config=training_config,
                seed=params.seed,
                checkpoint_path=Path(checkpoint_directory, "checkpoint"),
            )
            trainer.run_to_completion(f"Training network {fold_number} of {FOLD_COUNT}")
        outputs = compute_outputs(network, images, rows[test_indices], trainer.hardware)
        probabilities[test_indices] = outputs.compute_probabilities()
    return probabilities
