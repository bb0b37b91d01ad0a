"""Decide whether a training run can warm-start from the champion, and load its weights."""

import logging

import numpy as np
from numpy.typing import NDArray
from safetensors.torch import load_file

from planktosift.config.params import Params
from planktosift.config.training import NetworkConfig
from planktosift.imaging.digests import truncate_digests
from planktosift.labels.taxa import read_taxa
from planktosift.model.bundle import Bundle, read_bundle
from planktosift.model.filenames import WEIGHTS_FILE
from planktosift.pipeline.run_options import read_run_options
from planktosift.statistics.split import HELD_OUT_ROLES
from planktosift.training.hardware import select_hardware
from planktosift.training.inference import compute_outputs
from planktosift.training.networks.network import Network
from planktosift.training.trainer import Examples
from planktosift.training.warm_start import warm_start_network
from planktosift.training_data.artifacts import PackedDataset
from planktosift.workspace.layout import Workspace

logger = logging.getLogger(__name__)

# Without a library, a full training is better than a round if more than this fraction of the training images is new.
MAX_NEW_FRACTION = 0.1


def select_start_bundle(workspace: Workspace, dataset: PackedDataset, params: Params) -> Bundle | None:
    """Return the start bundle that `planktosift learn` requests, or None if there is none or it is unsuitable."""
    if not (bundle_directory := read_run_options(workspace).start_bundle):
        return None
    bundle = read_bundle(bundle_directory)
    table = dataset.table
    held_out_digests = truncate_digests(table.digest[table.role.isin(HELD_OUT_ROLES)])
    train_digests = truncate_digests(table.digest[table.role == "train"])
    trained_digests = bundle.reference.trained_digests
    if "adopted" in bundle.lineage:
        reason = "the champion was adapted from an adopted model"
    elif not params.data.source and np.isin(train_digests, trained_digests).mean() < 1 - MAX_NEW_FRACTION:
        reason = "the labels have grown by too much for a short round"
    elif bundle.preprocessing != dataset.preprocessing or NetworkConfig(**bundle.network_config) != params.network:
        reason = "the champion has other settings under image or network"
    elif np.isin(held_out_digests, trained_digests).any():
        reason = "the champion has trained on images that are now held out"
    else:
        return bundle
    logger.info(f"Training in full: {reason}.")
    return None


def load_start_weights(
    network: Network,
    classes: list[str],
    bundle: Bundle,
    *,
    examples: Examples,
    dataset: PackedDataset,
    workspace: Workspace,
    params: Params,
) -> NDArray[np.intp]:
    """Load the weights of `bundle` into `network`, and return the indices of the `examples` that it has not learned."""
    hardware = select_hardware(params.train.device, params.train.precision)
    taxa = read_taxa(workspace)
    # A merged class inherits the output of its largest member, which is inserted last.
    old_classes_by_size = [bundle.classes[index] for index in np.argsort(bundle.reference.class_sizes)]
    old_name_by_current_name = {taxa.get_current_name(name): name for name in old_classes_by_size}
    warm_start_network(
        network,
        [old_name_by_current_name.get(taxa.get_current_name(name), name) for name in classes],
        weights=load_file(bundle.directory / WEIGHTS_FILE),
        old_classes=bundle.classes,
        examples=examples,
        hardware=hardware,
    )

    is_new = ~np.isin(truncate_digests(dataset.table.digest[examples.rows]), bundle.reference.trained_digests)
    logger.info(f"Starting from the champion. {is_new.sum():,} training images are new to it.")
    # The label of an image that it was trained on may have been corrected since.
    answer_indices = np.flatnonzero(~is_new & (examples.rows >= dataset.first_answer_index))
    if len(answer_indices):
        logits = compute_outputs(network, examples.images, examples.rows[answer_indices], hardware).logits
        is_new[answer_indices] = logits.argmax(1) != examples.labels[answer_indices]
    return np.flatnonzero(is_new)
