"""Measure the rate of drift notices on communities resampled from held-out images, with and without distortions.

usage: python benchmarks/drift.py WORKSPACE

WORKSPACE must be trained on a zip, and have images with the roles test and particle.
"""

import sys
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

import planktosift
from planktosift.config.params_file import read_params
from planktosift.imaging.decoding import decode_image
from planktosift.io.records import Crop, ReadReport
from planktosift.statistics.drift import detect_brightness_shifts, detect_drift, widen_ranges

SAMPLE_COUNT = 100
ORGANISMS_PER_SAMPLE = 1000
DISTORTIONS = {
    "as imaged": lambda image: image,
    "blur of 1 px": lambda image: cv2.GaussianBlur(image, (0, 0), 1),
    "blur of 2 px": lambda image: cv2.GaussianBlur(image, (0, 0), 2),
    "20% darker": lambda image: cv2.convertScaleAbs(image, alpha=0.8),
    "25 levels brighter": lambda image: cv2.convertScaleAbs(image, beta=25),
    "stretched": lambda image: cv2.normalize(image, None, 0, 255, cv2.NORM_MINMAX),
}
# Debris fraction, and Dirichlet concentration of the taxa's prevalences.
COMMUNITIES = {"no debris": (0, 0.5), "90% debris": (0.9, 0.5), "a bloom": (0, 0.005)}


def main(root):
    classifier = planktosift.load("champion", root)
    classes = pd.Index(classifier.bundle.classes)
    roles = pd.read_parquet(root / "data/split/roles.parquet")
    roles = roles[roles.role.isin(["test", "particle"])]
    with zipfile.ZipFile(read_params(root / "params.yaml").data.source) as archive:
        images = [decode_image(archive.read(path)) for path in roles.id]
    true_classes = np.where(roles.role == "test", classes.get_indexer(roles.label), -1)
    taxon_indices = np.flatnonzero(true_classes >= 0)
    particle_indices = np.flatnonzero(true_classes < 0)
    rng = np.random.default_rng(0)

    def score_images(distort):
        """Return the predicted class indices, (N,), and the image statistics, (N, 3), brightness first."""
        crops = (Crop("", "", lambda image=image: distort(image)) for image in images)
        scored_crops = list(classifier.score_crops(crops, ReadReport(), with_statistics=True))
        predicted_classes = classes.get_indexer([scored.prediction.label for scored in scored_crops])
        return predicted_classes, np.array([scored.image_statistics[1:] for scored in scored_crops])

    def draw_sample(debris_fraction, concentration=0.5):
        """Return the indices into `images` of one random community."""
        taxon_classes = true_classes[taxon_indices]
        weights = (rng.dirichlet([concentration] * len(classes)) / np.bincount(taxon_classes).clip(1))[taxon_classes]
        organisms = rng.choice(taxon_indices, ORGANISMS_PER_SAMPLE, p=weights / weights.sum())
        particle_count = round(ORGANISMS_PER_SAMPLE * debris_fraction / (1 - debris_fraction))
        return np.concatenate([organisms, rng.choice(particle_indices, particle_count)])

    _, baseline_statistics = score_images(DISTORTIONS["as imaged"])
    baseline_brightness = [baseline_statistics[draw_sample(0.5), 0].mean() for _ in range(10)]
    bounds = widen_ranges(classifier.bundle.reference.statistic_ranges)
    notice_rates = {}
    for distortion, distort in DISTORTIONS.items():
        predicted_classes, statistics = score_images(distort)
        is_below = statistics < bounds[predicted_classes, 0]
        is_above = statistics > bounds[predicted_classes, 1]
        for community, parameters in COMMUNITIES.items():
            samples = [draw_sample(*parameters) for _ in range(SAMPLE_COUNT)]
            below_counts = np.array([is_below[indices].sum(0) for indices in samples])
            above_counts = np.array([is_above[indices].sum(0) for indices in samples])
            has_notice = detect_drift(np.array(list(map(len, samples))), below_counts, above_counts).any(1)
            has_notice |= [
                detect_brightness_shifts(np.array([*baseline_brightness, statistics[indices, 0].mean()]))[-1] != 0
                for indices in samples
            ]
            notice_rates.setdefault(distortion, {})[community] = 100 * has_notice.mean()
    print("Samples with a notice of drift, in percent")
    print(pd.DataFrame(notice_rates).T.round())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
