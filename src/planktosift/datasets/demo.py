"""The synthetic demo library: taxa, some of them similar to each other, and bubbles, debris and novel taxa."""

import zipfile
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from planktosift.datasets.shapes import CANVAS_CENTRE, CANVAS_SIZE, SHAPES, draw_debris
from planktosift.imaging.decoding import Pixels
from planktosift.io.atomic import write_atomically

CLASS_SIZES = {
    "ribbed_disc": 400,
    "sectored_disc": 250,
    "plain_chain": 300,
    "bristly_chain": 400,
    "straight_spindle": 400,
    "sigmoid_spindle": 200,
    "three_horns": 250,
    "swimmer": 300,
    "star": 120,
    "coil": 5,
    "spiny_disc": 80,
    "two_horns": 80,
    "bubble": 100,
    "debris": 200,
}
ROLES = {
    "synthetic_spiny_disc": "novel",
    "synthetic_two_horns": "novel",
    "synthetic_bubble": "particle",
    "synthetic_debris": "particle",
}


def render_crop(shape: str, rng: Generator) -> Pixels:
    """Simulate a bright-field crop of `SHAPES[shape]`, with random debris, rotation, scale, blur and sensor noise."""
    canvas = np.zeros((CANVAS_SIZE, CANVAS_SIZE), np.uint8)
    SHAPES[shape](canvas, rng)
    if rng.random() < 0.12:
        debris = np.zeros_like(canvas)
        draw_debris(debris, rng)
        canvas = np.maximum(canvas, np.roll(debris, rng.integers(-30, 30, 2), (0, 1)) // 2)
    transform = cv2.getRotationMatrix2D((CANVAS_CENTRE, CANVAS_CENTRE), rng.uniform(0, 360), rng.uniform(0.6, 1.1))
    rotated = cv2.warpAffine(canvas, transform, (CANVAS_SIZE, CANVAS_SIZE))
    left, top, width, height = cv2.boundingRect(rotated)
    crop = np.pad(rotated[top : top + height, left : left + width], int(rng.integers(4, 12)))
    absorption = cv2.GaussianBlur(crop / 255, (0, 0), 0.4 + rng.exponential(0.5)) * rng.uniform(0.6, 1)
    return (rng.uniform(165, 225) * (1 - absorption) + rng.normal(0, 3, crop.shape)).clip(0, 255).astype(np.uint8)


def write_demo_library(path: Path) -> None:
    """Write a zip of class directories to `path`. Its bytes are the same on every call."""
    rng = np.random.default_rng(0)
    with write_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        for shape, count in CLASS_SIZES.items():
            for index in range(count):
                png = cv2.imencode(".png", render_crop(shape, rng))[1].tobytes()
                archive.writestr(zipfile.ZipInfo(f"synthetic_{shape}/{index:04}.png"), png)
