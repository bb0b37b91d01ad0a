"""Planktosift's own implementations against a library's, or against omitting them.

usage: python benchmarks/choices.py WORKSPACE [muon] [layers] [clusters] [lock] [convolutions]

WORKSPACE must have run `dvc repro` on a zip. Alternatives run interleaved, and each reported time is the median. It is
CPU time, except for `lock`, which measures contention and so needs an idle computer.
"""

import sys
import time
from contextlib import nullcontext
from copy import deepcopy
from functools import partial
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import numpy as np
import timm.optim
import torch
from safetensors.torch import load_file
from sklearn.cluster import BisectingKMeans

import planktosift
from planktosift.acquisition.clusters import find_clusters, project_features
from planktosift.config.params_file import read_params
from planktosift.io.image_store import open_memory_map
from planktosift.io.readers import read_sources
from planktosift.io.records import ReadReport
from planktosift.model.bundle import read_bundle
from planktosift.model.filenames import WEIGHTS_FILE
from planktosift.parallel import AdaptiveLock
from planktosift.training import muon, trainer
from planktosift.training.networks.factory import build_network
from planktosift.training.optimizers import compute_lr_scales
from planktosift.training_data.artifacts import PackedDataset, open_outputs
from planktosift.workspace.layout import Workspace

MAX_CLUSTER_SIZE = 24


def compare_times(alternatives, repeat_count, clock=time.process_time):
    """Print the median and quartile times of each function in `alternatives`, after one warm-up call."""
    seconds_by_name = {name: [] for name in alternatives}
    for _ in range(repeat_count + 1):
        for name, function in alternatives.items():
            start_time = clock()
            function()
            seconds_by_name[name].append(clock() - start_time)
    for name, seconds in seconds_by_name.items():
        lower, median, upper = 1000 * np.percentile(seconds[1:], [25, 50, 75])
        print(f"  {name}: {median:.1f} ms (quartiles {lower:.1f} to {upper:.1f})")


def build_untrained_network(workspace, class_count=2):
    torch.manual_seed(0)
    config = read_params(workspace.params).network.without_weights()
    preprocessing = PackedDataset(workspace).preprocessing
    network = build_network(config, class_count, preprocessing.size, preprocessing.channels)
    return network.to(memory_format=torch.channels_last)


def compare_muon(workspace):
    """Compare one optimizer step on equal weights and gradients."""
    initial_weights = muon.select_muon_weights(build_untrained_network(workspace).backbone)
    gradients = [torch.randn_like(weight) for weight in initial_weights]
    timm_options = {"nesterov": True, "ns_coefficients": "original"}
    factories = {
        "ours, bfloat16": lambda weights: muon.Muon(weights, 0.004, 0.05, torch.bfloat16),
        "ours, float32": lambda weights: muon.Muon(weights, 0.004, 0.05, torch.float32),
        "timm, bfloat16 only": lambda weights: timm.optim.Muon(weights, 0.004, 0.05, muon.MOMENTUM, **timm_options),
    }
    step_functions = {}
    updates = []
    for name, create_optimizer in factories.items():
        weights = deepcopy(initial_weights)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient.clone()
        step_functions[name] = create_optimizer(weights).step
        step_functions[name]()
        changes = [(weight - initial).flatten() for weight, initial in zip(weights, initial_weights, strict=True)]
        updates.append(torch.cat(changes).detach())
    print(f"  timm's update differs from ours by {(updates[2] - updates[0]).norm() / updates[0].norm():.1%}")
    compare_times(step_functions, 15)


def compare_layers(workspace):
    """Compare each weight's learning-rate scale with timm's layer decay, at equal first and last scales."""
    backbone = build_untrained_network(workspace).backbone
    config = read_params(workspace.params).training_config
    depth = len({group["lr_scale"] for group in timm.optim.param_groups_layer_decay(backbone)}) - 1
    groups = timm.optim.param_groups_layer_decay(backbone, layer_decay=config.first_layer_share ** (1 / depth))
    scale_by_weight = compute_lr_scales(backbone, config)
    ratios = [group["lr_scale"] / scale_by_weight[weight] for group in groups for weight in group["params"]]
    print(f"  timm has {depth + 1} levels, and gives a weight {min(ratios):.2f} to {max(ratios):.2f} times our rate")


def cluster_with_planktosift(points):
    return list(find_clusters(points, MAX_CLUSTER_SIZE))


def cluster_with_scikit_learn(points, cluster_count):
    labels = BisectingKMeans(cluster_count, bisecting_strategy="largest_cluster", random_state=0).fit_predict(points)
    return [np.flatnonzero(labels == label) for label in range(cluster_count)]


def compare_clusters(workspace):
    """Cluster held-out images. scikit-learn gets the number of clusters that `find_clusters` produces."""
    table = PackedDataset(workspace).table
    for count in (500, 5000):
        rows = table[table.role.isin(["test", "particle", "novel"])].sample(count, random_state=0)
        features = open_outputs(workspace).features[rows.index.to_numpy()]
        points = project_features(features, features.mean(0)).astype(np.float32)
        alternatives = {
            "ours": partial(cluster_with_planktosift, points),
            "scikit-learn": partial(cluster_with_scikit_learn, points, len(cluster_with_planktosift(points))),
        }
        for name, compute_clusters in alternatives.items():
            clusters = compute_clusters()
            purity = sum(rows.label.iloc[cluster].value_counts().iloc[0] for cluster in clusters) / count
            max_size = max(map(len, clusters))
            print(f"  {name}, {count:,} images: {len(clusters)} groups of up to {max_size}, {purity:.1%} pure")
        compare_times(alternatives, 3)


def compare_lock(workspace):
    """Score 3,000 images in one process, with and without AdaptiveLock."""
    model = planktosift.load("champion", workspace.root)
    source = workspace.resolve_location(read_params(workspace.params).data.source)

    def score_images():
        for _ in model.score_crops(islice(read_sources([source], ReadReport()), 3000), ReadReport()):
            pass

    def score_images_without_lock():
        with patch.object(AdaptiveLock, AdaptiveLock.take.__name__, lambda *_: nullcontext()):
            score_images()

    alternatives = {"with the lock": score_images, "without": score_images_without_lock}
    compare_times(alternatives, 5, time.perf_counter)
    print("  In CPU time:")
    compare_times(alternatives, 5)


def compare_convolutions(workspace):
    """Time one training step in bfloat16, from the champion's weights."""
    dataset = PackedDataset(workspace)
    champion = read_bundle(workspace.champion)
    rows = np.flatnonzero((dataset.table.role == "train") & dataset.table.label.isin(champion.classes))
    labels = np.array([champion.classes.index(label) for label in dataset.table.label[rows]])
    examples = trainer.Examples(dataset.images, rows, labels, dataset.preprocessing.align)
    outliers = open_memory_map(workspace.outliers)
    config = read_params(workspace.params).training_config.model_copy(update={"device": "cpu", "precision": "bfloat16"})
    step_functions = {}
    for name, optimize in {"ours": trainer.optimize_convolutions, "torch's": lambda network: None}.items():
        network = build_untrained_network(workspace, len(champion.classes))
        network.load_state_dict(load_file(champion.directory / WEIGHTS_FILE))
        with patch.object(trainer, "optimize_convolutions", optimize):
            training = trainer.Trainer(
                network,
                examples,
                outliers,
                validation_examples=None,
                config=config,
                seed=0,
                checkpoint_path=workspace.root / "no checkpoint",
            )
        training.save_checkpoint = lambda: None
        step_functions[name] = partial(next, training.run_steps())
    compare_times(step_functions, 30)


COMPARISONS = {
    "muon": compare_muon,
    "layers": compare_layers,
    "clusters": compare_clusters,
    "lock": compare_lock,
    "convolutions": compare_convolutions,
}

if __name__ == "__main__":
    for name in sys.argv[2:] or COMPARISONS:
        print(name)
        COMPARISONS[name](Workspace(Path(sys.argv[1]).resolve()))
