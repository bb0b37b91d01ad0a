"""Conversion of a decoded crop to the network's input, shared by training and inference."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import cv2
import numpy as np

from planktosift.imaging.bit_depth import PER_IMAGE_DEPTH
from planktosift.imaging.decoding import Pixels, decode_downscaled_jpeg
from planktosift.imaging.footer import may_have_footer, remove_footer
from planktosift.imaging.framing import FramedImage, align_to_diagonal, pad_to_square, to_grayscale
from planktosift.imaging.pose import MAX_NATIVE_ZOOM, normalize_pose

# In gray levels. JPEG compression alone can tint a grayscale image by one or two.
GRAYSCALE_TOLERANCE = 4
# The values of the stored keys that a file may omit. Changing one changes the meaning of existing files.
STORED_DEFAULTS: dict[str, Any] = {"bits": None, "framing": 1, "revision": 2}


@dataclass(frozen=True)
class Preprocessing:
    size: int
    channels: int
    align: bool
    bits: int | None = None
    """The camera's bit depth, if the library's files have more than 8 bits."""
    framing: int = 1
    """2 also normalizes the pose of an aligned object, zooms further, and decodes large JPEGs downscaled."""
    revision: int = field(default=2, compare=False)
    """Keeps inference equal to training. 1 removes only black-and-white footers, and infers `bits` for each image."""

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Parse the result of `to_dict`. Raise KeyError for a missing required key, ValueError for an unknown one."""
        values = STORED_DEFAULTS | dict(stored)
        preprocessing = cls(
            size=values.pop("size"),
            channels=values.pop("channels"),
            align=values.pop("align"),
            bits=values.pop("bits"),
            framing=values.pop("framing"),
            revision=values.pop("revision"),
        )
        if values:
            raise ValueError(f"unknown preprocessing keys: {', '.join(values)}")
        return preprocessing

    def to_dict(self, *, omit_defaults: bool = False) -> dict[str, Any]:
        """Return the fields by their stored keys, without those equal to STORED_DEFAULTS if `omit_defaults`."""
        stored = {
            "size": self.size,
            "channels": self.channels,
            "align": self.align,
            "bits": self.bits,
            "framing": self.framing,
            "revision": self.revision,
        }
        if omit_defaults:
            return {key: value for key, value in stored.items() if (key, value) not in STORED_DEFAULTS.items()}
        return stored

    @property
    def decode_bits(self) -> int | None:
        """The bit depth at which to decode, or None to use that of each source."""
        return PER_IMAGE_DEPTH if self.revision == 1 else self.bits

    def __call__(self, crop: Pixels) -> Pixels:
        return self.frame_crop(crop).input_image

    def frame_crop(self, crop: Pixels) -> FramedImage:
        """Remove any footer, and fit `crop` into size x size x channels at its own aspect ratio."""
        return self._fit_to_input(remove_footer(crop, any_colour=self.revision > 1))

    def preprocess_downscaled(self, content: bytes) -> Pixels | None:
        """Return the input image for a large JPEG by downscaled decoding, or None if it needs full decoding."""
        if self.framing <= 1:
            return None
        decoded = decode_downscaled_jpeg(content, MAX_NATIVE_ZOOM * self.size, grayscale=self.channels == 1)
        if decoded is None:
            return None
        pixels, divisor = decoded
        return None if may_have_footer(pixels, divisor) else self._fit_to_input(pixels).input_image

    def _fit_to_input(self, crop: Pixels) -> FramedImage:
        if self.channels == 1:
            crop = to_grayscale(crop)
        elif crop.ndim == 2:
            crop = np.asarray(cv2.cvtColor(crop, cv2.COLOR_GRAY2RGB))
        if self.align and self.framing > 1:
            return normalize_pose(crop, self.size)
        crop = crop.reshape(*crop.shape[:2], self.channels)
        return align_to_diagonal(crop, self.size) if self.align else pad_to_square(crop, self.size)


def has_colour(crop: Pixels) -> bool:
    """Return whether the channels of `crop` differ, which is false for a grayscale image stored as RGB."""
    if crop.ndim == 2:
        return False
    red, green, blue = cv2.split(crop)
    return bool(max(cv2.absdiff(red, green).max(), cv2.absdiff(green, blue).max()) > GRAYSCALE_TOLERANCE)
