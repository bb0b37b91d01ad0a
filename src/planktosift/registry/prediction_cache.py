"""A cache of recent models' predictions for the packed images, so that the gate scores no image twice."""

from pathlib import Path

import pandas as pd

from planktosift.io.atomic import write_atomically
from planktosift.model.bundle import Bundle
from planktosift.workspace.layout import Workspace

# One gate check needs three: the champion, the anchor and the challenger.
MAX_CACHED_MODELS = 6
KEY_COLUMNS = ["id", "digest"]
PREDICTION_COLUMNS = ["verdict", "label"]


def read_cached_predictions(workspace: Workspace, bundle: Bundle, images: pd.DataFrame) -> pd.DataFrame:
    """Return PREDICTION_COLUMNS for the rows of `images` that are cached for `bundle`, with the same index."""
    cached = _read_cache(workspace, bundle).set_index(KEY_COLUMNS)
    return images[KEY_COLUMNS].join(cached, on=KEY_COLUMNS, how="inner")[PREDICTION_COLUMNS]


def cache_predictions(workspace: Workspace, bundle: Bundle, predictions: pd.DataFrame) -> None:
    """Add to the cache of `bundle`, and evict the least recently written models.

    `predictions` has KEY_COLUMNS and PREDICTION_COLUMNS, for images that were packed with the bundle's preprocessing.
    """
    new_rows = predictions[KEY_COLUMNS + PREDICTION_COLUMNS].astype(str)
    table = pd.concat([_read_cache(workspace, bundle), new_rows]).drop_duplicates(KEY_COLUMNS)
    with write_atomically(_get_cache_path(workspace, bundle)) as temporary_path:
        table.to_parquet(temporary_path, index=False)
    paths = sorted(workspace.verdict_cache.glob("*.parquet"), key=lambda path: path.stat().st_mtime_ns)
    for path in paths[:-MAX_CACHED_MODELS]:
        path.unlink()


def _read_cache(workspace: Workspace, bundle: Bundle) -> pd.DataFrame:
    path = _get_cache_path(workspace, bundle)
    return pd.read_parquet(path) if path.exists() else pd.DataFrame(columns=KEY_COLUMNS + PREDICTION_COLUMNS, dtype=str)


def _get_cache_path(workspace: Workspace, bundle: Bundle) -> Path:
    return workspace.verdict_cache / f"{bundle.digest}.parquet"
