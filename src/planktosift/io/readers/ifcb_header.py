"""Parser for the .hdr file of a new-schema IFCB bin."""

import math
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from planktosift.io.records import Sample

# The instrument repeats its last fix for months, and a run takes about twenty minutes.
MAX_GPS_FIX_AGE = timedelta(hours=2)


class Header:
    """The `key: value` lines of a .hdr. Keys are case-insensitive."""

    def __init__(self, text: str) -> None:
        lines = (line.partition(":") for line in text.splitlines())
        self._pairs = [(key.strip().lower(), value.strip()) for key, _, value in lines]
        self._fields = dict(self._pairs)

    def is_bead_run(self) -> bool:
        """Return whether the bin holds calibration beads. A header can have the key runType twice."""
        run_types = (value for key, value in self._pairs if key in ("runtype", "sampletype"))
        return self.get_flag("runBeads") or any("bead" in run_type.lower() for run_type in run_types)

    def get_number(self, key: str) -> float:
        """Return the value of `key`, or NaN if it is missing or not numeric."""
        try:
            return float(self._fields.get(key.lower(), "").replace(",", "."))
        except ValueError:
            return math.nan

    def get_flag(self, key: str) -> bool:
        return self._fields.get(key.lower(), "").lower() == "true" or self.get_number(key) == 1

    def apply_location(self, sample: Sample, start_time: datetime) -> None:
        """Set the depth and position of `sample`, preferring a GPS fix near `start_time` to the configured position."""
        depth_m = self.get_number("depth")
        if math.isfinite(depth_m) and depth_m >= 0:
            sample.depth_min_m = sample.depth_max_m = depth_m
        gps_position = self._get_position("gpsLatitude", "gpsLongitude")
        if gps_position and (fix_time := self._get_fix_time()) and abs(fix_time - start_time) > MAX_GPS_FIX_AGE:
            sample.warnings.append(f"its GPS fix is from {fix_time:%Y-%m-%d %H:%M}, and is not used")
            gps_position = None
        sample.latitude, sample.longitude = gps_position or self._get_position("latitude", "longitude") or (None, None)

    def _get_position(self, latitude_key: str, longitude_key: str) -> tuple[float, float] | None:
        """Return (latitude, longitude), or None if they are out of range or both 0, which means unset."""
        latitude = self.get_number(latitude_key)
        longitude = self.get_number(longitude_key)
        is_valid = abs(latitude) <= 90 and abs(longitude) <= 180 and (latitude or longitude)
        return (latitude, longitude) if is_valid else None

    def _get_fix_time(self) -> datetime | None:
        from dateutil import parser

        with suppress(ValueError, OverflowError):
            text = self._fields.get("gpstimefromfix") or self._fields.get("ifcbtimeatfix", "")
            return parser.parse(text, ignoretz=True).replace(tzinfo=UTC)
        return None
