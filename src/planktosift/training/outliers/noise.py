"""The seven noise types of Pu et al. 2021, at the default strengths of scikit-image's `random_noise`.

Each function takes intensities in [0, 1] and returns unclipped intensities of the same shape.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

type Intensities = NDArray[np.floating]

NOISE_STD = 0.1
IMPULSE_FRACTION = 0.05


def add_gaussian_noise(image: Intensities, rng: Generator) -> Intensities:
    return image + rng.normal(0, NOISE_STD, image.shape)


def add_local_variance_noise(image: Intensities, rng: Generator) -> Intensities:
    """Add Gaussian noise with a variance proportional to intensity, and a standard deviation of NOISE_STD at 0.5."""
    return image + rng.normal(0, NOISE_STD * np.sqrt(2 * image))


def add_poisson_noise(image: Intensities, rng: Generator) -> Intensities:
    level_count = 2 ** np.ceil(np.log2(len(np.unique(image))))
    return rng.poisson(image * level_count) / level_count


def add_speckle_noise(image: Intensities, rng: Generator) -> Intensities:
    return image * (1 + rng.normal(0, NOISE_STD, image.shape))


def add_impulse_noise(image: Intensities, rng: Generator, *, white_fraction: float) -> Intensities:
    """Set IMPULSE_FRACTION of the values to 1 (with probability `white_fraction`) or to 0."""
    return np.where(rng.random(image.shape) < IMPULSE_FRACTION, rng.random(image.shape) < white_fraction, image)


NOISE_FUNCTIONS: dict[str, Callable[[Intensities, Generator], Intensities]] = {
    "gaussian": add_gaussian_noise,
    "local_variance": add_local_variance_noise,
    "poisson": add_poisson_noise,
    "salt": partial(add_impulse_noise, white_fraction=1),
    "pepper": partial(add_impulse_noise, white_fraction=0),
    "salt_and_pepper": partial(add_impulse_noise, white_fraction=0.5),
    "speckle": add_speckle_noise,
}
