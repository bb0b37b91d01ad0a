"""Resolve locations to the source names that the history stores."""

import sqlite3
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from planktosift.config.params import Params
from planktosift.config.params_file import read_params
from planktosift.errors import ConfigurationError, InputError, UsageError
from planktosift.history.database import open_history
from planktosift.io.filesystems.base import escape_invalid_bytes
from planktosift.io.s3 import is_s3_url
from planktosift.workspace.layout import Workspace

_WORKSPACE_ROOT_NAME = "./."


class SourceScope(NamedTuple):
    source: str
    path_prefix: str
    """A subdirectory of `source` with a trailing slash, or "" for the whole source."""


def get_source_name(workspace: Workspace, location: str) -> str:
    name = workspace.relativize_location(location).rstrip("/")
    if (escaped_name := escape_invalid_bytes(name)) != name:
        raise InputError(f"{escaped_name}: this path is not UTF-8, so it cannot be recorded. Rename the directory.")
    return name


def list_configured_sources(workspace: Workspace, params: Params) -> list[str]:
    return [get_source_name(workspace, workspace.resolve_location(source)) for source in params.watch.sources]


def find_scope(
    workspace: Workspace, connection: sqlite3.Connection, params: Params, location: str
) -> SourceScope | None:
    """Return the watched source that equals or contains `location`. Those in `watch.sources` take precedence."""
    name = workspace.relativize_location(location).rstrip("/")
    scanned_sources = [row["watched"] for row in connection.execute("SELECT watched FROM scans")]
    configured_sources = list_configured_sources(workspace, params)
    return _find_outermost_scope(name, configured_sources) or _find_outermost_scope(name, scanned_sources)


def find_watched_scopes(workspace: Workspace, locations: Sequence[str]) -> list[SourceScope]:
    """Return the scope of each location, or an empty list unless every location is watched."""
    if not workspace.exists():
        return []
    if not all(is_s3_url(location) or Path(location).expanduser().is_dir() for location in locations):
        return []
    with open_history(workspace) as connection:
        scopes = [find_scope(workspace, connection, read_params(workspace.params), location) for location in locations]
    return list(filter(None, scopes)) if all(scopes) else []


def resolve_sources(
    workspace: Workspace, connection: sqlite3.Connection, params: Params, locations: Sequence[str]
) -> list[str]:
    """Return the names of the sources to scan for `locations`, which default to `watch.sources`.

    A subdirectory of a source resolves to that source, so that its objects get the same ids and samples.
    """
    names = []
    for location in locations:
        scope = find_scope(workspace, connection, params, location)
        names.append(scope.source if scope else get_source_name(workspace, location))
    names = names or list_configured_sources(workspace, params)
    if not names:
        raise ConfigurationError(
            "Nothing to watch. List directories or s3:// prefixes under watch.sources in params.yaml."
        )
    reports_path = workspace.reports.as_posix()
    for name in names:
        if name == _WORKSPACE_ROOT_NAME or reports_path.startswith(f"{name}/"):
            raise UsageError(
                f"{workspace.resolve_location(name)} contains {reports_path}, whose images must not count. "
                "Watch a subdirectory of it."
            )
    return list(dict.fromkeys(scope.source for name in names if (scope := _find_outermost_scope(name, names))))


def _find_outermost_scope(name: str, sources: Iterable[str]) -> SourceScope | None:
    outermost = min((source for source in sources if f"{name}/".startswith(f"{source}/")), key=len, default=None)
    return SourceScope(outermost, f"{name}/".removeprefix(f"{outermost}/")) if outermost else None
