"""The static reports, served so that the app and Prefect runs can link to them."""

from http import HTTPStatus
from pathlib import Path
from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse, PlainTextResponse

from planktosift.web.state import State
from planktosift.workspace.page_snapshots import find_page_snapshot

router = APIRouter()


@router.get("/kept/{key}")
def get_report_snapshot(state: State, key: str) -> Response:
    path = find_page_snapshot(state.workspace, key)
    return _serve_page(path, "This report is no longer kept. Reports of runs are kept for 30 days.")


@router.get("/{name}")
def get_report(state: State, name: Literal["counts", "evaluation"]) -> Response:
    path = state.workspace.counts / "index.html" if name == "counts" else state.workspace.report
    return _serve_page(path, "This report has not been written yet.")


def _serve_page(path: Path | None, not_found_message: str) -> Response:
    if not path or not path.exists():
        return PlainTextResponse(not_found_message, HTTPStatus.NOT_FOUND)
    return FileResponse(path, headers={"Content-Security-Policy": "frame-ancestors 'none'; script-src 'none'"})
