"""Publishing a flow run's results as Prefect artifacts."""

import csv
import os
import textwrap
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from prefect.artifacts import create_markdown_artifact, create_table_artifact

from planktosift.config.params import flatten_params
from planktosift.io.json_files import read_json
from planktosift.services.environment import MODELS_PAGE, URL_VARIABLES
from planktosift.workspace.layout import Workspace
from planktosift.workspace.page_snapshots import save_page_snapshot

MAX_NOTICES = 50


class Link(NamedTuple):
    server: str
    """A key of URL_VARIABLES."""
    path: str


def publish_summary(key: str, summary: str, metrics: Mapping[str, float] = {}, links: Mapping[str, Link] = {}) -> None:
    """Create the Markdown artifact `key` and, if there are `metrics`, the table artifact `KEY-metrics`.

    `links` is keyed by link text. A link is omitted unless `planktosift up` has set its server's URL.
    """
    # In a code block, class and file names are not parsed as markup.
    paragraphs = [textwrap.indent(summary, "    ")]
    for text, link in links.items():
        if (base_url := os.environ.get(URL_VARIABLES[link.server], "")).startswith("http"):
            paragraphs.append(f"[{text}]({base_url}{link.path})")
    create_markdown_artifact("\n\n".join(paragraphs), key)
    if metrics:
        create_table_artifact([{"measure": name, "value": value} for name, value in metrics.items()], f"{key}-metrics")


def create_page_link(workspace: Workspace, page_path: Path) -> Link:
    """Save a snapshot of the page, and return a link to that."""
    return Link("review", f"/reports/kept/{save_page_snapshot(workspace, page_path)}")


def publish_model(key: str, workspace: Workspace) -> None:
    """Publish the outcome, the metrics and the report of the latest training."""
    links = {"Evaluation": create_page_link(workspace, workspace.report), "Registry": Link("mlflow", MODELS_PAGE)}
    metrics = flatten_params(read_json(workspace.metrics))
    publish_summary(key, workspace.outcome.read_text(encoding="utf-8"), metrics, links)


def publish_notices(workspace: Workspace) -> None:
    """Publish the last MAX_NOTICES rows of notices.csv, the newest first."""
    path = workspace.counts / "notices.csv"
    if not path.exists():
        return
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = deque(csv.DictReader(file), MAX_NOTICES)
    lines = [f"{row['sample']} ({row['kind']}): {row['text']}" for row in reversed(rows)]
    publish_summary("notices", "\n".join(lines) or "No notices.")
