"""A conventional baseline: a pretrained ResNet-18 at 128 px, cross-entropy, and 5 epochs of AdamW in one cycle.

usage: python benchmarks/baseline.py IMAGES.zip SPLIT.csv

It trains on every image with the role `train`. For each metric it reports the best of seven detectors. That is selected
on the evaluation images themselves, so the result is optimistic.
"""

import json
import math
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from planktosift.config.training import NetworkConfig
from planktosift.detectors import DETECTORS, fit_detector
from planktosift.imaging.preprocessing import Preprocessing
from planktosift.io.image_store import open_memory_map
from planktosift.io.readers import read_sources
from planktosift.io.records import ReadReport
from planktosift.statistics.metrics import compute_detection_metrics
from planktosift.training.hardware import select_hardware
from planktosift.training.inference import compute_outputs
from planktosift.training.networks.factory import build_network
from planktosift.training_data.pack import pack_crops

IMAGE_SIZE = 128
EPOCH_COUNT = 5
BATCH_SIZE = 64
LEARNING_RATE = 2e-3


def build_baseline_network(class_count):
    return build_network(NetworkConfig(backbone="resnet18.a1_in1k"), class_count, IMAGE_SIZE, 3)


def train_network(network, images, rows, labels, hardware):
    """Train on `images[rows]` and `labels[rows]`, with each image in a random one of its eight orientations."""
    network.to(hardware.device, memory_format=torch.channels_last).train()
    optimizer = torch.optim.AdamW(network.parameters(), LEARNING_RATE, weight_decay=0.05, fused=True)
    batch_count = math.ceil(len(rows) / BATCH_SIZE)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=EPOCH_COUNT * batch_count)
    rng = np.random.default_rng(0)
    for _ in range(EPOCH_COUNT):
        for batch_rows in np.array_split(rng.permutation(rows), batch_count):
            batch = [np.rot90(images[row].swapaxes(0, rng.integers(2)), rng.integers(4)) for row in batch_rows]
            with hardware.autocast():
                _, logits = network(torch.from_numpy(np.stack(batch)).to(hardware.device))
            targets = torch.from_numpy(labels[batch_rows]).to(logits.device)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits.float(), targets).backward()
            optimizer.step()
            scheduler.step()


def main(source, split_path):
    split = pd.read_csv(split_path, dtype=str).set_index("path")
    hardware = select_hardware()
    with tempfile.TemporaryDirectory() as directory:
        store_path = Path(directory, "images.npy")
        crops = (crop for crop in read_sources([source], ReadReport()) if crop.id in split.index)
        index = pack_crops(crops, ReadReport(), Preprocessing(IMAGE_SIZE, 3, align=False), store_path)
        images = open_memory_map(store_path)
        table = split.loc[index.id]
        rows = {role: np.flatnonzero(table.role == role) for role in ("train", "test", "particle", "novel")}
        classes = pd.Index(sorted(set(table.label.iloc[rows["train"]])))
        labels = classes.get_indexer(table.label)

        torch.manual_seed(0)
        network = build_baseline_network(len(classes))
        start_time = time.perf_counter()
        train_network(network, images, rows["train"], labels, hardware)
        metrics = {"training_seconds": time.perf_counter() - start_time, "threads": torch.get_num_threads()}
        outputs = {role: compute_outputs(network, images, rows[role], hardware) for role in rows}

    metrics["accuracy"] = 100 * (outputs["test"].logits.argmax(1) == labels[rows["test"]]).mean()
    for name in DETECTORS.keys() - {"fused", "pattern"}:
        detector = fit_detector(name, outputs["train"], labels[rows["train"]], outputs["train"])
        for role in ("particle", "novel"):
            values = compute_detection_metrics(detector.score(outputs["test"]), detector.score(outputs[role]))
            for measure in ("auroc", "caught_at_95_kept"):
                metrics[f"{role}.{measure}"] = max(metrics.get(f"{role}.{measure}", 0), values[measure])
    print(json.dumps({name: round(float(value), 2) for name, value in metrics.items()}, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
