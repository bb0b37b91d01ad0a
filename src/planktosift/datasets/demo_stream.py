"""Synthetic samples for the demo: mostly debris, with a bloom in spring and a novel taxon in summer."""

from pathlib import Path

import cv2
import numpy as np

from planktosift.datasets.demo import render_crop
from planktosift.io.atomic import write_atomically
from planktosift.io.tables.writer import write_csv

MONTHS = (3, 4, 5, 6, 7, 8)
# The expected number of objects of each shape in the sample of each of MONTHS.
EXPECTED_COUNTS = {
    "debris": (110, 120, 140, 120, 110, 100),
    "bubble": (30, 20, 30, 40, 20, 30),
    "bristly_chain": (8, 70, 110, 20, 8, 5),
    "ribbed_disc": (25, 25, 20, 15, 12, 12),
    "straight_spindle": (10, 14, 18, 20, 16, 10),
    "three_horns": (0, 2, 6, 14, 24, 28),
    "swimmer": (4, 6, 12, 18, 16, 10),
    "two_horns": (0, 0, 0, 5, 35, 50),
}


def write_demo_stream(inbox: Path, samples_path: Path, truth_path: Path) -> None:
    """Write a directory for each sample to `inbox`, then the sample table, and last each image's id and true label."""
    rng = np.random.default_rng(1)
    date_by_sample = {f"synthetic_2024-{month:02}-15": f"2024-{month:02}-15" for month in MONTHS}
    truth_rows = []
    for month_index, sample in enumerate(date_by_sample):
        counts = rng.poisson([monthly_counts[month_index] for monthly_counts in EXPECTED_COUNTS.values()])
        for index, shape in enumerate(rng.permutation(np.repeat(list(EXPECTED_COUNTS), counts))):
            image_id = f"{sample}/{index:04}.png"
            truth_rows.append((image_id, f"synthetic_{shape}"))
            with write_atomically(inbox / image_id) as temporary_path:
                temporary_path.write_bytes(cv2.imencode(".png", render_crop(shape, rng))[1].tobytes())
    sample_rows = [(sample, date, 50) for sample, date in date_by_sample.items()]
    write_csv(samples_path, ["sample", "time", "volume_ml"], sample_rows)
    write_csv(truth_path, ["id", "label"], truth_rows)
