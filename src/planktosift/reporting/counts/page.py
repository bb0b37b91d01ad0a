"""The counts as one self-contained HTML page without scripts."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from planktosift.abundance.notices import Notice
from planktosift.abundance.series import Series
from planktosift.io.numbers import format_number
from planktosift.monitoring.images import load_cached_pngs
from planktosift.reporting.counts.rounding import MIN_COUNT
from planktosift.reporting.html import encode_data_uri, render_template

# A station with more samples is pooled by the shortest of PERIODS that leaves at most this many points.
MAX_POINTS = 120
PERIODS = {"day": "D", "week": "W", "month": "M", "year": "Y"}
MAX_STATIONS = 12
MAX_LISTED_SAMPLES = 50
MAX_LISTED_NOTICES = 50
MAX_NOTICES_WITH_IMAGES = 10
PLOT_WIDTH = 300
PLOT_HEIGHT = 70
X_MARGIN = 4
Y_MARGIN = 3


def render_page(series: Series, samples: pd.DataFrame, notices: list[Notice], warnings: list[str]) -> str:
    """Return index.html. `samples` holds the rows of samples.csv."""
    latest_notices = notices[::-1][:MAX_LISTED_NOTICES]
    notices_with_images = [notice for notice in latest_notices if notice.digests][:MAX_NOTICES_WITH_IMAGES]
    digests = [digest for notice in notices_with_images for digest in notice.digests]
    by_location = series.samples[["sample", "time", "moment", "volume_ml"]].groupby(series.locations)
    stations = sorted(by_location, key=lambda item: -len(item[1]))
    return render_template(
        "series.html",
        version=series.version,
        samples=samples,
        recent_samples=samples.tail(MAX_LISTED_SAMPLES)[::-1].to_dict("records"),
        warnings=warnings,
        notices=latest_notices,
        omitted_notice_count=len(notices) - len(latest_notices),
        images=load_cached_pngs(series.workspace, series.connection, digests),
        stations=[_describe_station(series, str(name), group) for name, group in stations[:MAX_STATIONS]],
        omitted_station_count=len(stations[MAX_STATIONS:]),
        encode_png=partial(encode_data_uri, "image/png"),
        format_number=partial(format_number, digits=3),
        size=(PLOT_WIDTH, PLOT_HEIGHT),
    )


def _describe_station(series: Series, name: str, samples: pd.DataFrame) -> dict[str, Any]:
    """Return one station's plots. Samples without a time, or without a volume, are plotted only if most lack it."""
    is_dated = 2 * samples.moment.notna().sum() >= len(samples)
    is_per_litre = 2 * samples.volume_ml.notna().sum() >= len(samples)
    plotted = samples.dropna(subset=["moment"] * int(is_dated) + ["volume_ml"] * int(is_per_litre))
    times = plotted.moment.dt.tz_localize(None) if is_dated else None
    period, pool_keys = _choose_pools(len(plotted), times)
    _, first_indices, pool_indices = np.unique(pool_keys, return_index=True, return_inverse=True)
    x = np.array(first_indices if times is None else [time.timestamp() for time in times.iloc[first_indices]], float)
    x = X_MARGIN + (PLOT_WIDTH - 2 * X_MARGIN) * (x - x.min(initial=np.inf)) / max(np.ptp(x) if len(x) else 0, 1)

    labels = [label for label, kind in series.kinds.items() if len(plotted) and kind in ("taxon", "group")]
    tables = series.iter_pooled_counts(labels, plotted.index, pool_indices)
    plots = [_describe_plot(label, counts, x, is_per_litre) for label, counts in zip(labels, tables, strict=True)]
    axis_labels = plotted.time.str[:10] if is_dated else plotted["sample"]
    return {
        "name": name,
        "unit": "a litre" if is_per_litre else "objects",
        "period": period,
        "axis_labels": (axis_labels.iloc[0], axis_labels.iloc[-1]) if len(plotted) else ("", ""),
        "omitted_sample_count": len(samples) - len(plotted),
        "plots": sorted((plot for plot in plots if plot["objects"] >= 1), key=lambda plot: -plot["objects"]),
        "absent_labels": [plot["label"] for plot in plots if plot["objects"] < 1],
    }


def _choose_pools(sample_count: int, times: pd.Series | None) -> tuple[str, NDArray[Any]]:
    """Return the name of the pooling period, and a key for each sample that is equal within a pool."""
    if sample_count <= MAX_POINTS:
        return "sample", np.arange(sample_count)
    if times is not None:
        for period, frequency in PERIODS.items():
            period_starts = times.dt.to_period(frequency).dt.start_time
            if period_starts.nunique() <= MAX_POINTS:
                return period, period_starts.to_numpy()
    run_length = sample_count // MAX_POINTS + 1
    return f"run of {run_length} samples", np.arange(sample_count) // run_length


def _describe_plot(label: str, counts: pd.DataFrame, x: NDArray[np.float64], is_per_litre: bool) -> dict[str, Any]:
    suffix = "_per_l" if is_per_litre else ""
    amounts = counts[[f"adjusted{bound}{suffix}" for bound in ("", "_low", "_high")]].to_numpy(copy=True)
    amounts[counts.adjusted < MIN_COUNT, 0] = 0
    y = PLOT_HEIGHT - Y_MARGIN - (PLOT_HEIGHT - 2 * Y_MARGIN) * amounts / max(amounts.max(), 1e-12)
    return {
        "label": label,
        "objects": counts.adjusted.sum(),
        "latest": amounts[-1],
        "maximum": amounts.max(),
        "points": np.column_stack([x, y]).round(1).tolist(),
    }
