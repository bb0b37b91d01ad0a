"""Auxiliary outliers by rotation, flips, noise and blur (RFNB). The only module that uses Albumentations."""

from collections.abc import Iterator
from typing import Any

import albumentations as A
import cv2
import numpy as np
from numpy.typing import NDArray

from planktosift.config.training import OutlierConfig
from planktosift.imaging.decoding import Pixels
from planktosift.imaging.framing import align_to_diagonal, estimate_background
from planktosift.io.image_store import ImageArray
from planktosift.training.outliers.chimeras import CHIMERA_FUNCTIONS, MEAN_FUNCTIONS
from planktosift.training.outliers.noise import NOISE_FUNCTIONS

# The range of the blur's standard deviation, as a fraction of the image size.
BLUR_SIGMA_RANGE = (1 / 192, 1 / 32)


class Noise(A.ImageOnlyTransform):
    def __init__(self, mode: str, p: float = 1.0) -> None:
        super().__init__(p=p)
        self.mode = mode

    def apply(self, img: Pixels, **params: Any) -> Pixels:
        noisy = NOISE_FUNCTIONS[self.mode](img / 255, self.random_generator)
        return np.rint(noisy.clip(0, 1) * 255).astype(np.uint8)


class Align(A.ImageOnlyTransform):
    """Realign a rotated image. Real anomalies are aligned too, so orientation must not identify an outlier."""

    def __init__(self, p: float = 1.0) -> None:
        super().__init__(p=p)

    def apply(self, img: Pixels, **params: Any) -> Pixels:
        return align_to_diagonal(np.atleast_3d(np.ascontiguousarray(img)), len(img)).input_image


def generate_outliers(
    images: ImageArray, rows: NDArray[np.intp], config: OutlierConfig, align: bool, seed: int
) -> Iterator[tuple[int, Pixels]]:
    """Yield `config.count` pairs of a source row and the outlier that was generated from it.

    Args:
        images: Packed images, N x S x S x C.
        rows: The rows of `images` to use as sources.
        config: The kind and number of outliers.
        align: Whether `images` are aligned to the diagonal, in which case the outliers are too.
        seed: Determines the result.
    """
    size = images.shape[1]
    rotation = A.Rotate(limit=30, border_mode=cv2.BORDER_CONSTANT, p=0.8)
    transforms = [rotation, A.HorizontalFlip(p=0.7), A.VerticalFlip(p=0.7)]
    if align:
        transforms.append(Align())
    if config.kind in ("rfnb", "rfb"):
        transforms.append(A.GaussianBlur(sigma_limit=(BLUR_SIGMA_RANGE[0] * size, BLUR_SIGMA_RANGE[1] * size), p=0.8))
    if config.kind in ("rfnb", "rfn"):
        transforms.append(A.OneOf([Noise(mode) for mode in NOISE_FUNCTIONS], p=1))
    pipeline = A.Compose(transforms)

    rng = np.random.default_rng(seed)
    for row in np.resize(rng.permutation(rows), config.count):
        image = np.array(images[row])
        if rng.random() < config.chimeras:
            create_chimera = CHIMERA_FUNCTIONS[rng.integers(len(CHIMERA_FUNCTIONS))]
            outlier = create_chimera(image, images[rng.choice(rows)], rng)
        elif config.kind == "real":
            outlier = image
        elif config.kind in MEAN_FUNCTIONS:
            outlier = MEAN_FUNCTIONS[config.kind](image, images[rng.choice(rows)], rng)
        else:
            # With any other fill colour, the corners would identify an outlier.
            rotation.fill = tuple(estimate_background(image).tolist())
            pipeline.set_random_seed(int(rng.integers(2**32)))
            outlier = pipeline(image=image)["image"].reshape(image.shape)
        yield int(row), outlier
