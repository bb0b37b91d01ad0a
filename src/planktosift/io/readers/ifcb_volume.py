"""Computation of the water volume that an IFCB imaged. Both the header and the last .adc rows can be wrong."""

import math
from datetime import UTC, datetime
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from planktosift.io.readers.ifcb_header import Header

ML_PER_SECOND = 0.25 / 60
RELATIVE_TOLERANCE = 0.02
# A syringe holds 5 ml unless the header declares more. Real runs exceed that by a few percent.
DEFAULT_SYRINGE_ML = 5
MAX_SYRINGE_RATIO = 1.1
# The run time of a row is within seconds of its ADC time, unless the row is damaged.
MAX_CLOCK_SKEW_SECONDS = 10
SECONDS_PER_DAY = 86400
# The zero-based columns of the ADC time, run time and inhibit time in the new schema.
_CLOCK_COLUMN_INDICES = (1, 22, 23)


class Volume(NamedTuple):
    ml: float | None
    source: str | None
    """The files from which `ml` was computed."""
    warnings: list[str]


class _RunTimes(NamedTuple):
    """Seconds. The instrument cannot trigger during the inhibit time."""

    run: float
    inhibit: float

    @property
    def volume_ml(self) -> float:
        return (self.run - self.inhibit) * ML_PER_SECOND


class _RowClocks(NamedTuple):
    """The clock readings of one .adc row, in seconds."""

    adc: float
    run: float
    inhibit: float


def compute_new_schema_volume(adc_rows: list[list[str]], header: Header) -> Volume:
    """Compute (run time - inhibit time) x flow rate.

    Each time comes from `header`, unless it differs from that of `adc_rows` by more than RELATIVE_TOLERANCE.
    """
    speed_factor = (header.get_number("RunFastFactor") or 1) if header.get_flag("runSampleFast") else 1
    if not speed_factor > 0:
        return Volume(None, None, ["it ran fast, and its header does not say how fast: it has no volume"])
    declared_syringe_ml = header.get_number("SyringeSampleVolume")
    syringe_ml = declared_syringe_ml if declared_syringe_ml > DEFAULT_SYRINGE_ML else DEFAULT_SYRINGE_ML
    header_times = _RunTimes(header.get_number("runTime"), header.get_number("inhibitTime"))
    adc_times = _get_adc_times(adc_rows, max_run_seconds=MAX_SYRINGE_RATIO * syringe_ml / ML_PER_SECOND / speed_factor)

    use_adc_run = _should_use_adc_time(header_times.run, adc_times.run)
    use_adc_inhibit = _should_use_adc_time(header_times.inhibit, adc_times.inhibit)
    times = _RunTimes(
        run=adc_times.run if use_adc_run else header_times.run,
        inhibit=adc_times.inhibit if use_adc_inhibit else header_times.inhibit,
    )
    if not math.isfinite(times.volume_ml) or times.inhibit < 0:
        return Volume(None, None, ["neither its header nor its .adc has sound run and inhibit times: it has no volume"])

    volume_ml = speed_factor * times.volume_ml
    warnings = []
    if not math.isfinite(header_times.volume_ml):
        warnings.append("its header has no run times, so the volume is the .adc's")
    elif abs(header_times.volume_ml - times.volume_ml) > RELATIVE_TOLERANCE * abs(times.volume_ml):
        header_ml = speed_factor * header_times.volume_ml
        warnings.append(f"its header gives {header_ml:.4f} ml and its .adc {volume_ml:.4f} ml; the .adc's is used")
    source = ("header", "header and adc", "adc")[use_adc_run + use_adc_inhibit]
    if speed_factor != 1:
        source += f", run {speed_factor:g} times as fast"
    return _validate_volume(Volume(volume_ml, source, warnings), syringe_ml)


def compute_old_schema_volume(adc_rows: list[list[str]], bin_name: str, start_time: datetime) -> Volume:
    """Compute (time of the last frame - dead time) x flow rate.

    The dead time is the sum of the intervals from each frame grab until the trigger opens again.
    """
    times_by_trigger = {cells[0]: [_parse_float(cell) for cell in cells[7:9]] for cells in adc_rows}
    # Each pair is (trigger open time, frame grab time). A negative time has wrapped by one day.
    time_pairs = [[time + SECONDS_PER_DAY * (time < 0) for time in pair] for pair in times_by_trigger.values()]
    if not time_pairs or not all(math.isfinite(time) for pair in time_pairs for time in pair):
        return Volume(None, None, ["its .adc has no trigger times, so it has no volume"])
    has_short_dead_time = bin_name.startswith("IFCB5_") and start_time >= datetime(2015, 6, 1, tzinfo=UTC)
    min_dead_seconds = 0.05 if has_short_dead_time else 0.073
    dead_seconds = min_dead_seconds + sum(
        max(open_time - grab_time, min_dead_seconds) for (_, grab_time), (open_time, _) in pairwise(time_pairs)
    )
    volume_ml = (time_pairs[-1][1] - dead_seconds) * ML_PER_SECOND
    return _validate_volume(Volume(volume_ml, "adc", []), DEFAULT_SYRINGE_ML)


def _should_use_adc_time(header_seconds: float, adc_seconds: float) -> bool:
    # The negated comparison is also true if `header_seconds` is NaN.
    return math.isfinite(adc_seconds) and not abs(header_seconds - adc_seconds) <= RELATIVE_TOLERANCE * adc_seconds


def _validate_volume(volume: Volume, syringe_ml: float) -> Volume:
    if volume.ml is None or 0 < volume.ml <= MAX_SYRINGE_RATIO * syringe_ml:
        return volume
    return Volume(None, None, [*volume.warnings, f"{volume.ml:.4g} ml is impossible, so it has no volume"])


def _get_adc_times(adc_rows: list[list[str]], max_run_seconds: float) -> _RunTimes:
    """Return the run and inhibit times of the last row whose clocks agree. A time that is not recorded is NaN."""
    leading_clocks = [clocks for clocks in map(_parse_clocks, adc_rows[:5]) if clocks.run > 0]
    if not leading_clocks:
        return _RunTimes(math.nan, math.nan)
    # On some instruments the run clock continues from earlier bins.
    run_offset = median_low(clocks.run - clocks.adc for clocks in leading_clocks)
    run_offset = run_offset if run_offset > MAX_CLOCK_SKEW_SECONDS else 0
    last_clocks = None
    previous_inhibit = 0.0
    for clocks in map(_parse_clocks, adc_rows[-10:]):
        is_consistent = clocks.run > 0 and abs(clocks.run - run_offset - clocks.adc) <= MAX_CLOCK_SKEW_SECONDS
        if is_consistent and not (clocks.inhibit < previous_inhibit or clocks.inhibit > clocks.run):
            last_clocks = clocks
            previous_inhibit = clocks.inhibit
    if last_clocks is None:
        return _RunTimes(math.nan, math.nan)

    row_count = len(adc_rows)
    initial_run = _extrapolate_initial_time(leading_clocks[0].run, last_clocks.run, row_count)
    initial_inhibit = _extrapolate_initial_time(leading_clocks[0].inhibit, last_clocks.inhibit, row_count)
    # On others every clock continues, which is detectable only from a run time that exceeds `max_run_seconds`.
    if not run_offset and last_clocks.run - initial_run <= max_run_seconds < last_clocks.run and row_count > 1:
        run_offset = initial_run
    inhibit_seconds = last_clocks.inhibit - (initial_inhibit if run_offset else 0)
    return _RunTimes(last_clocks.run - run_offset, inhibit_seconds if last_clocks.inhibit else math.nan)


def _extrapolate_initial_time(first_seconds: float, last_seconds: float, row_count: int) -> float:
    """Estimate the reading of a clock one mean trigger interval before the first row."""
    return max(first_seconds - (last_seconds - first_seconds) / max(row_count - 1, 1), 0)


def _parse_clocks(cells: list[str]) -> _RowClocks:
    return _RowClocks._make(
        _parse_float(cells[index]) if index < len(cells) else math.nan for index in _CLOCK_COLUMN_INDICES
    )


def _parse_float(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
