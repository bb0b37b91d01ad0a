"""The user's sample tables. The history stores a copy of each, which is refreshed for as long as its file exists."""

import sqlite3
from pathlib import Path
from typing import Any

from planktosift.config.params import Params
from planktosift.errors import InputError
from planktosift.history.state import get_state, set_state
from planktosift.io.records import Diagnostic
from planktosift.io.s3 import is_s3_url
from planktosift.io.samples.table import SampleTable, read_sample_table
from planktosift.workspace.layout import Workspace

_SAMPLE_TABLES_KEY = "sample tables"

# By location, in ascending precedence: the results of `encode_sample_table`.
type _EncodedTables = dict[str, list[Any]]


def load_sample_tables(workspace: Workspace, connection: sqlite3.Connection, params: Params) -> SampleTable | None:
    """Merge the stored tables and `watch.samples`, without writing. Return None if there is no table.

    Where two tables disagree, the one that was passed or modified last takes precedence.
    """
    return _merge_tables(*_refresh_tables(workspace, connection, params, None))


def update_sample_tables(
    workspace: Workspace, connection: sqlite3.Connection, params: Params, location: str | None = None
) -> SampleTable | None:
    """Merge the tables as `load_sample_tables` does, add the one at `location`, and store them all."""
    tables, diagnostics = _refresh_tables(workspace, connection, params, location)
    if list(tables.items()) != list(get_state(connection, _SAMPLE_TABLES_KEY, {}).items()):
        set_state(connection, _SAMPLE_TABLES_KEY, tables)
    return _merge_tables(tables, diagnostics)


def encode_sample_table(table: SampleTable) -> list[Any]:
    """Return the stored JSON form of `table`."""
    return [table.metadata, table.haul_volumes_ml, sorted(table.skipped)]


def find_name_in_table(table: SampleTable, sample: sqlite3.Row) -> str | None:
    """Return the table's name for a row of `samples`. The table may list a renamed sample under its former name."""
    return table.match_name(sample["name"]) or table.match_name(sample["former_name"] or "")


def check_table_matches(connection: sqlite3.Connection, location: str, table: SampleTable) -> None:
    """Raise InputError if the history has samples and `table` lists none of them."""
    query = "SELECT name, former_name FROM samples"
    first_row = connection.execute(query).fetchone()
    if first_row and not any(find_name_in_table(table, row) for row in connection.execute(query)):
        raise InputError(
            f"{location}: none of its samples has been watched. It has '{next(iter(table.metadata), '')}', where the "
            f"record has '{first_row['name']}'. `planktosift samples` lists the names."
        )


def _refresh_tables(
    workspace: Workspace, connection: sqlite3.Connection, params: Params, new_location: str | None
) -> tuple[_EncodedTables, list[Diagnostic]]:
    """Return the stored tables updated from their files, and the diagnostics of the new or modified ones."""
    tables: _EncodedTables = get_state(connection, _SAMPLE_TABLES_KEY, {})
    configured_location = params.watch.samples and workspace.resolve_location(params.watch.samples)
    required = [workspace.relativize_location(location) for location in (configured_location, new_location) if location]
    diagnostics = []
    for location in dict.fromkeys([*tables, *required]):
        resolved_location = workspace.resolve_location(location)
        if location not in required and (is_s3_url(location) or not Path(resolved_location).exists()):
            continue
        table = read_sample_table(resolved_location)
        encoded_table = encode_sample_table(table)
        if new_location and location == required[-1]:
            check_table_matches(connection, new_location, table)
        elif encoded_table == tables.get(location):
            continue
        tables.pop(location, None)
        tables[location] = encoded_table
        diagnostics += table.diagnostics
    return tables, diagnostics


def _merge_tables(tables: _EncodedTables, diagnostics: list[Diagnostic]) -> SampleTable | None:
    merged = SampleTable({}, diagnostics=diagnostics)
    for metadata, haul_volumes_ml, skipped in tables.values():
        merged.metadata.update({name: merged.metadata.get(name, {}) | fields for name, fields in metadata.items()})
        merged.haul_volumes_ml.update(haul_volumes_ml)
        merged.skipped.difference_update(metadata)
        merged.skipped.update(skipped)
    return merged if tables else None
