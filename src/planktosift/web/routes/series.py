"""The Series screen, and its downloads."""

from http import HTTPStatus
from typing import Literal, get_args

import pandas as pd
from fastapi import APIRouter, Response
from fastapi.responses import FileResponse
from pandas.api.typing import DataFrameGroupBy
from pydantic import Field

from planktosift.abundance.series import Series
from planktosift.errors import UsageError
from planktosift.labels.review_queries import get_last_action_timestamp
from planktosift.web.routes.jobs import ARCHIVE_NAME
from planktosift.web.sample_tables import SampleFilter, fill_stations, list_filter_options, list_notices, serialize_rows
from planktosift.web.schemas import Json
from planktosift.web.state import State

router = APIRouter()

Period = Literal["sample", "day", "week", "month"]
Quantity = Literal["adjusted_per_l", "biovolume_mm3_per_l", "carbon_ug_per_l", "adjusted"]
PANDAS_FREQUENCIES = {"sample": "D", "day": "D", "week": "W", "month": "M"}
DOWNLOAD_NAMES = ("counts.csv", "samples.csv", "notices.csv", "spectra.csv", "methods.md", ARCHIVE_NAME)
MAX_NOTICES = 50
# Above this number of points, samples are pooled by a longer period than the requested one.
MAX_POINTS = 20_000
# The default class is the most abundant taxon in this many of the latest samples.
DEFAULT_CLASS_WINDOW = 20


class SeriesRequest(SampleFilter):
    label: str = ""
    period: Period = Field("sample", alias="pool")
    quantity: Quantity | None = Field(None, alias="amount")
    """Defaults to `adjusted_per_l` if any sample has a volume, and to `adjusted` otherwise."""


@router.post("/series")
def get_series(state: State, request: SeriesRequest) -> Json:
    with state.open_updated_series() as series:
        samples = fill_stations(series.samples)
        taxa = series.classes.table
        label = taxa.get_current_name(request.label) or _find_default_class(series)
        if label not in series.kinds:
            raise UsageError(f"No class is named {label}.")
        quantity = request.quantity or ("adjusted_per_l" if samples.volume_ml.notna().any() else "adjusted")
        matches = request.filter_samples(samples)
        dated_samples = matches[matches.moment.notna()]
        plotted_samples = dated_samples if quantity == "adjusted" else dated_samples[dated_samples.volume_ml.notna()]
        period = _select_period(plotted_samples, request.period)
        entry = taxa.get_entry(series.classes.group_names.get(label, label))
        return list_filter_options(samples) | {
            "label": label,
            "amount": quantity,
            "kinds": series.kinds,
            "limit": entry.limit_per_l if quantity == "adjusted_per_l" else None,
            "pool": period,
            "points": _compute_points(series, plotted_samples, label, period, quantity),
            "undated": len(matches) - len(dated_samples),
            "unmeasured": len(dated_samples) - len(plotted_samples),
            "notices": list_notices(state.workspace, matches, MAX_NOTICES),
            "files": _list_current_files(series),
        }


@router.get("/files/{name}")
def download_file(state: State, name: str) -> Response:
    if name not in DOWNLOAD_NAMES or not (path := state.workspace.counts / name).exists():
        return Response(status_code=HTTPStatus.NOT_FOUND)
    return FileResponse(path, filename=name)


def _find_default_class(series: Series) -> str:
    counts = series.read_counts(series.samples.index[-DEFAULT_CLASS_WINDOW:], series.classes.taxa)
    return counts.groupby("label").adjusted.sum().idxmax() if len(counts) else series.unknown


def _select_period(samples: pd.DataFrame, requested_period: Period) -> Period:
    """Return the shortest period, from `requested_period` on, that gives at most `MAX_POINTS`; else the longest."""
    if len(samples) <= MAX_POINTS:
        return requested_period
    periods: tuple[Period, ...] = get_args(Period)
    for period in periods[periods.index(requested_period) :]:
        if _group_samples(samples, period).ngroups <= MAX_POINTS:
            return period
    return periods[-1]


def _group_samples(samples: pd.DataFrame, period: Period) -> DataFrameGroupBy:
    """Group `samples` by `period` in UTC. Samples of different stations or depths are never in one group."""
    samples = samples[["sample", "time", "station", "depth", "moment"]].reset_index()
    intervals = samples.moment.dt.tz_localize(None).dt.to_period(PANDAS_FREQUENCIES[period])
    samples = samples.assign(start=intervals.dt.start_time, end=intervals.dt.end_time)
    return samples.groupby("number" if period == "sample" else ["start", "station", "depth"], sort=False)


def _compute_points(
    series: Series, samples: pd.DataFrame, label: str, period: Period, quantity: Quantity
) -> list[Json]:
    """Return one point per group of `samples`, in order of time, with `value`, `low` and `high` of `quantity`."""
    if not len(samples):
        return []
    groups = _group_samples(samples, period)
    first_rows = groups[["number", "sample", "time", "station", "depth", "start", "end"]].first()
    points = first_rows.assign(samples=groups.size(), moment=groups.moment.mean()).reset_index(drop=True)
    [pooled_counts] = series.iter_pooled_counts([label], samples.index, groups.ngroup().to_numpy())
    stem = quantity.removesuffix("_per_l")
    unit_suffix = quantity.removeprefix(stem)
    for key, bound_suffix in {"value": "", "low": "_low", "high": "_high"}.items():
        points[key] = pooled_counts[f"{stem}{bound_suffix}{unit_suffix}"]
    return serialize_rows(points.sort_values("moment", kind="stable"))


def _list_current_files(series: Series) -> list[str]:
    """Return the downloads that are newer than the last answer, recording and edit of taxa.csv."""
    workspace = series.workspace
    last_change_time = max(
        get_last_action_timestamp(series.log),
        series.samples.recorded_at.to_numpy().max(initial=0),
        workspace.taxa.stat().st_mtime if workspace.taxa.exists() else 0,
    )
    paths = (workspace.counts / name for name in DOWNLOAD_NAMES)
    return [path.name for path in paths if path.exists() and path.stat().st_mtime > last_change_time]
