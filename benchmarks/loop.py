"""The label efficiency of the default acquisition rule, as the mean of three seeds on frozen features.

usage: python benchmarks/loop.py WORKSPACE

Run `dvc repro` in the workspace first. It needs images with the roles test, particle and novel. benchmarks/rounds.py
confirms the last two experiments with real retraining.
"""

import sys
from functools import partial
from itertools import islice, product
from pathlib import Path

import numpy as np
import pandas as pd

from planktosift.acquisition import RULES, AcquisitionState, Batch, Selection
from planktosift.config.training import NetworkConfig
from planktosift.model.bundle import read_bundle
from planktosift.reproductions.baselines import compute_baseline_scores
from planktosift.reproductions.learners import FrozenLearner, reduce_features
from planktosift.reproductions.replay import ReplayConfig, Snapshot, replay_rounds
from planktosift.reproductions.u3dal_tables import THRESHOLDS
from planktosift.training.hardware import select_hardware
from planktosift.training.inference import compute_outputs
from planktosift.training.networks.factory import build_network
from planktosift.training_data.artifacts import PackedDataset, open_outputs
from planktosift.workspace.layout import Workspace

SEEDS = range(3)
DEBRIS_LABEL = -1


def select_indices(rule, state, batch, budget):
    selection = Selection(RULES[rule], state, budget)
    selection.add_batch(batch)
    return np.array(list(selection.get_selected()), int)


class Benchmark:
    def __init__(self, root):
        workspace = Workspace(Path(root).resolve())
        self.packed = PackedDataset(workspace)
        self.bundle = read_bundle(workspace.bundle)
        self.outputs = open_outputs(workspace)
        self.table = self.packed.table
        self.rows = {role: np.flatnonzero(self.table.role == role) for role in self.table.role.unique()}
        self.labels = pd.factorize(self.table.label, sort=True)[0]

    def sample_training_rows(self, count_per_class, rng):
        shuffled = self.table.iloc[rng.permutation(self.rows["train"])]
        return shuffled.groupby("label").head(count_per_class).index.to_numpy()

    def sample_long_tailed_stream(self, rows, rng):
        """Subsample `rows` so that the class sizes fall geometrically, by a factor of 50 in all."""
        rows = rng.permutation(rows)
        labels = self.labels[rows]
        class_rows = sorted((rows[labels == label] for label in rng.permutation(np.unique(labels))), key=len)
        sizes = len(class_rows[-1]) * np.geomspace(1 / 50, 1, len(class_rows))
        samples = [members[: round(size)] for members, size in zip(class_rows, sizes, strict=True)]
        return rng.permutation(np.concatenate(samples))

    def measure_long_tail(self):
        """Print the accuracy by rule and budget. ImageNet features are used, as they do not depend on the labels."""
        config = NetworkConfig(backbone=self.bundle.lineage["params"]["network"]["backbone"])
        network = build_network(config, 2, self.packed.preprocessing.size, self.packed.preprocessing.channels)
        outputs = compute_outputs(network, self.packed.images, np.arange(len(self.table)), select_hardware())
        features = reduce_features(outputs.features, self.rows["train"])
        test_labels = self.labels[self.rows["test"]]
        results = []
        for seed in SEEDS:
            rng = np.random.default_rng(seed)
            initial_rows = self.sample_training_rows(2, rng)
            stream_rows = self.sample_long_tailed_stream(np.setdiff1d(self.rows["train"], initial_rows), rng)
            for rule, budget in [("random", 1500), ("random", 500), *product(["mixed"], (300, 500, 750, 1000))]:
                *_, snapshot = replay_rounds(
                    FrozenLearner(features, self.labels),
                    initial_rows=initial_rows,
                    stream_rows=stream_rows,
                    calibration_rows=self.rows["calibration"],
                    config=ReplayConfig(rule, budget, buffer_size=budget // 10),
                    seed=seed,
                )
                predictions = snapshot.predict_labels(snapshot.learner.compute_outputs(self.rows["test"]))
                recalls = pd.Series(predictions == test_labels).groupby(test_labels).mean()
                results.append({"rule": rule, "labels": budget, "%": 100 * recalls.mean()})
        print(f"Mean accuracy of the classes, after a long-tailed stream of {len(stream_rows):,} images")
        print(pd.DataFrame(results).groupby(["rule", "labels"]).mean().round(1))

    def create_state(self, uncertainty_threshold=0.7, diversity_threshold=0.5):
        reference = self.bundle.reference
        return AcquisitionState(
            is_junk=self.bundle.is_junk,
            class_sizes=reference.class_sizes,
            calibration_scores=reference.calibration_score,
            feature_mean=reference.feature_mean,
            feature_std=reference.feature_std,
            ranges=reference.acquisition_ranges,
            uncertainty_threshold=uncertainty_threshold,
            diversity_threshold=diversity_threshold,
        )

    def measure_novel_taxa(self):
        """Print how many novel images each method selects. U3DAL gets the best of its nine pairs of thresholds."""
        test_rows = self.rows["test"]
        training_features = self.outputs.features[self.rows["train"]]
        results = []
        for seed in SEEDS:
            rng = np.random.default_rng(seed)
            novel_rows = rng.choice(self.rows["novel"], round(len(test_rows) * 3 / 97), replace=False)
            stream_rows = rng.permutation([*test_rows, *novel_rows])
            is_novel = ~np.isin(stream_rows, test_rows)
            budget = len(stream_rows) // 20
            outputs = self.outputs.select_rows(stream_rows)
            scores = self.bundle.detector.score(outputs)
            batch = Batch(outputs.compute_probabilities(), outputs.features, scores, rng.random(len(stream_rows)))
            select = partial(select_indices, batch=batch, budget=budget)
            counts = {
                "in the stream": is_novel.sum(),
                "mixed": is_novel[select("mixed", self.create_state())].sum(),
                "random": budget * is_novel.mean(),
                "u3dal": max(
                    is_novel[select("unknown_unknown", self.create_state(*thresholds))].sum()
                    for thresholds in product(THRESHOLDS, repeat=2)
                ),
            }
            for name, baseline_scores in compute_baseline_scores(training_features, outputs.features, seed):
                counts[name] = is_novel[np.argsort(-baseline_scores)[:budget]].sum()
            results.append(counts)
        print(f"\nUnseen taxa among {budget} picks from {len(stream_rows):,} images")
        print(pd.DataFrame(results).mean().round(1).to_string())

    def measure_debris(self, features):
        """Print the percentage of debris when 5% of the stream is selected. Each round has a third of the particles."""
        labels = np.where(self.table.role == "particle", DEBRIS_LABEL, self.labels)
        results = []
        for seed in SEEDS:
            rng = np.random.default_rng(seed)
            learner = FrozenLearner(features, labels)
            labelled_rows = self.sample_training_rows(100, rng)
            organism_rows = iter(rng.permutation(self.rows["test"]))
            debris_fractions = {}
            for round_index, particle_rows in enumerate(np.array_split(rng.permutation(self.rows["particle"]), 3)):
                stream_rows = np.array([*particle_rows, *islice(organism_rows, len(particle_rows) // 9)])
                learner.fit(labelled_rows)
                snapshot = Snapshot(learner, labelled_rows, self.rows["calibration"], ReplayConfig("mixed", 0, 0))
                snapshot.state.is_junk = learner.classes == DEBRIS_LABEL
                batch = snapshot.build_batch(learner.compute_outputs(stream_rows), rng)
                queued_rows = stream_rows[select_indices("mixed", snapshot.state, batch, len(stream_rows) // 20)]
                debris_fractions[f"after {round_index} rounds"] = (labels[queued_rows] == DEBRIS_LABEL).mean()
                answered_rows = stream_rows[select_indices("mixed", snapshot.state, batch, 200)]
                labelled_rows = np.concatenate([labelled_rows, answered_rows])
            results.append(debris_fractions)
        print("\nDebris in the queue (%), from a stream that is 90% debris")
        print((100 * pd.DataFrame(results).mean()).round(1).to_string())

    def measure_added_taxon(self, features):
        """Print a new taxon's recall after 30 labels, and the change in accuracy on the other taxa."""
        learner = FrozenLearner(features, self.labels)

        def compute_accuracy(rows):
            return 100 * (learner.classes[learner.compute_outputs(rows).logits.argmax(1)] == self.labels[rows]).mean()

        results = []
        for seed in SEEDS:
            rng = np.random.default_rng(seed)
            initial_rows = self.sample_training_rows(100, rng)
            learner.fit(initial_rows)
            initial_accuracy = compute_accuracy(self.rows["test"])
            for _, taxon in self.table.iloc[rng.permutation(self.rows["novel"])].groupby("label"):
                if len(taxon) >= 40:
                    learner.fit(np.concatenate([initial_rows, taxon.index[:30]]))
                    change = compute_accuracy(self.rows["test"]) - initial_accuracy
                    results.append({"its recall": compute_accuracy(taxon.index[30:]), "change in old taxa": change})
        print("\nAfter 30 labels of one new taxon (%)")
        print(pd.DataFrame(results).mean().round(2).to_string())


def main(root):
    benchmark = Benchmark(root)
    benchmark.measure_long_tail()
    benchmark.measure_novel_taxa()
    trained_features = reduce_features(benchmark.outputs.features, benchmark.rows["train"])
    benchmark.measure_debris(trained_features)
    benchmark.measure_added_taxon(trained_features)


if __name__ == "__main__":
    main(sys.argv[1])
