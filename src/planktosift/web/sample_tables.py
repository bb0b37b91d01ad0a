"""Filtering and serialising the table of samples and their notices, for the Samples and Series screens."""

import json
from functools import lru_cache
from pathlib import Path

import pandas as pd
from pydantic import BaseModel

from planktosift.history.samples import KEY_COLUMNS
from planktosift.io.tables.reader import read_table
from planktosift.web.schemas import Json
from planktosift.workspace.layout import Workspace

NOTICE_COLUMNS = ["kind", "sample", "label", "text", "source"]


class SampleFilter(BaseModel):
    """An empty field matches every sample."""

    station: str = ""
    depth: str = ""
    start: str = ""
    """The first day, as YYYY-MM-DD in UTC."""
    end: str = ""
    """The last day, inclusive."""

    def filter_samples(self, samples: pd.DataFrame) -> pd.DataFrame:
        """Return the matching rows of `samples`, a result of `fill_stations`."""
        if self.station:
            samples = samples[samples.station == self.station]
        if self.depth:
            samples = samples[samples.depth == self.depth]
        if self.start or self.end:
            # As categories, each distinct day is formatted once.
            days = samples.moment.dt.floor("D").astype("category")
            dates = days.map(lambda day: f"{day:%Y-%m-%d}", na_action="ignore").astype("str")
            samples = samples[dates.between(self.start, self.end or "9999-12-31")]
        return samples


def serialize_rows(table: pd.DataFrame) -> list[Json]:
    """Return one dict per row, with None for missing values and ISO 8601 times."""
    return json.loads(table.to_json(orient="records", date_format="iso"))


def fill_stations(samples: pd.DataFrame) -> pd.DataFrame:
    """Return `samples` with `station` set to `site`, which falls back to the position or the source."""
    return samples.assign(station=samples.site)


def list_filter_options(samples: pd.DataFrame) -> Json:
    return {"stations": sorted(samples.station.unique()), "depths": sorted(set(samples.depth.unique()) - {""})}


def list_notices(workspace: Workspace, samples: pd.DataFrame, limit: int | None = None) -> list[Json]:
    """Return the last report's notices about `samples`, newest first, each with its sample's id as `number`."""
    path = workspace.counts / "notices.csv"
    if not path.exists():
        return []
    notices = _read_notices(path, path.stat().st_mtime_ns).merge(samples[KEY_COLUMNS].reset_index(), on=KEY_COLUMNS)
    return serialize_rows(notices[::-1][:limit])


@lru_cache(maxsize=1)
def _read_notices(path: Path, mtime_ns: int) -> pd.DataFrame:
    """Read notices.csv. `mtime_ns` serves only as part of the cache key."""
    rows = read_table(str(path), dict.fromkeys(NOTICE_COLUMNS, ()))
    return pd.DataFrame(map(dict, rows), columns=NOTICE_COLUMNS, dtype=str)
