"""The fraction of known taxa that a model accepts, by image sharpness: whether it rejects out-of-focus objects.

usage: python benchmarks/blur.py WORKSPACE
"""

import sys
from pathlib import Path

import cv2
import numpy as np

import planktosift
from planktosift.training_data.artifacts import PackedDataset
from planktosift.workspace.layout import Workspace


def compute_accepted_fraction(model, images):
    outputs = model.compute_outputs(images, np.arange(len(images)))
    return (model.bundle.classify(outputs).verdict == "taxon").mean()


def main(workspace):
    model = planktosift.load(workspace.bundle)
    dataset = PackedDataset(workspace)
    for role in ("calibration", "test"):
        rows = dataset.table[dataset.table.role == role]
        images = dataset.images[rows.index.to_numpy()]
        images_by_case = {
            "all": images,
            "each taxon's least sharp tenth": images[rows.groupby("label").sharpness.rank(pct=True) <= 0.1],
        }
        for sigma in (1, 2):
            blurred = np.stack([cv2.GaussianBlur(image, (0, 0), sigma) for image in images])
            images_by_case[f"blurred by {sigma} px"] = blurred.reshape(images.shape)
        results = (f"{case} {compute_accepted_fraction(model, subset):.1%}" for case, subset in images_by_case.items())
        print(f"{role}:", "; ".join(results))


if __name__ == "__main__":
    main(Workspace.find(Path(sys.argv[1])))
