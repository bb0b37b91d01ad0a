"""Content digests of images. Bundles, answer logs and histories store them, so the algorithm must not change."""

import hashlib
from collections.abc import Iterable

import cv2
import numpy as np
from numpy.typing import NDArray

from planktosift.imaging.decoding import Pixels
from planktosift.imaging.framing import to_grayscale


def compute_image_digest(crop: Pixels) -> str:
    """Hash the row sums, column sums and histogram of `crop` to 32 hexadecimal digits.

    The digest is invariant to the lossless file format, grayscale or RGB storage, mirroring and 90-degree rotation.
    """
    gray = to_grayscale(crop)
    # int32 is ten times as fast, but the sum of 2**23 pixels could overflow it.
    sum_type = cv2.CV_32S if max(gray.shape) < 2**23 else cv2.CV_64F
    profiles = (cv2.reduce(gray, axis, cv2.REDUCE_SUM, dtype=sum_type).ravel().astype("<u8") for axis in (0, 1))
    canonical_profiles = sorted(min(profile.tobytes(), profile[::-1].tobytes()) for profile in profiles)
    histogram = cv2.calcHist([gray], [0], None, [256], [0, 256]).astype("<f4").tobytes()
    return hashlib.sha256(b"|".join([*canonical_profiles, histogram])).hexdigest()[:32]


def truncate_digests(digests: Iterable[str]) -> NDArray[np.uint64]:
    """Return the first 64 bits of each digest, which distinguish billions of images."""
    return np.array([int(digest[:16], 16) for digest in digests], np.uint64)
