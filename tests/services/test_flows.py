"""The files in flows/, and the artifacts that their runs publish."""

import ast
import os
import sys
import time
from pathlib import Path

import pytest
from helpers import run_program, write_files

from planktosift.workspace.layout import Workspace
from planktosift.workspace.page_snapshots import RETENTION_DAYS, find_page_snapshot, save_page_snapshot
from planktosift.workspace.template_files import copy_template, is_outdated

REPOSITORY_ROOT = Path(__file__).parents[2]
# Runs a flow as a user's own deployment would, without a preceding `planktosift` command.
RUN_FLOW_SCRIPT = """
from planktosift.services.flow_runner import run_flow
from planktosift.workspace.layout import Workspace

workspace = Workspace.find()
run_flow(workspace, "watch")

from prefect import flow
from prefect.artifacts import Artifact
from planktosift.services.artifacts import publish_notices

flow(lambda: publish_notices(workspace))()
print(Artifact.get("watch").data, Artifact.get("notices").data, sep="\\n")
"""


@pytest.mark.parametrize("path", sorted(REPOSITORY_ROOT.glob("flows/*.py")), ids=lambda path: path.name)
def test_flow_imports_only_public_module(path):
    nodes = ast.walk(ast.parse(path.read_bytes()))
    imports = [ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    assert [line for line in imports if "planktosift" in line] == ["from planktosift.services import flows"]


def test_flow_upgrades_workspace_and_publishes_notices(tmp_path):
    workspace = Workspace(tmp_path)
    copy_template(workspace)
    workspace.manifest.unlink()
    older_rows = "".join(f"bloom,s{index},a,Many a.\n" for index in range(60))
    latest_row = 'limit,june,b,"<b>b</b> is over its limit.\n\n![](http://127.0.0.1:9/)"\n'
    write_files(workspace.counts, {"notices.csv": f"kind,sample,label,text\n{older_rows}{latest_row}"})
    watch_summary, *notices = run_program(sys.executable, "-c", RUN_FLOW_SCRIPT, cwd=tmp_path).stdout.splitlines()
    assert "Nothing to watch" in watch_summary
    assert not is_outdated(workspace)
    assert notices[0] == "    june (limit): <b>b</b> is over its limit."
    assert notices[-1] == "    s11 (bloom): Many a."
    # Indented lines are a code block, in which markup is not rendered.
    assert all(line.startswith("    ") for line in notices if line)


def test_page_snapshot_retention(tmp_path):
    workspace = Workspace(tmp_path)
    page_path = tmp_path / "page.html"
    keys = []
    for age_days in (RETENTION_DAYS + 2, RETENTION_DAYS, 0):
        page_path.write_text(f"{age_days} days old")
        keys.append(save_page_snapshot(workspace, page_path))
        os.utime(find_page_snapshot(workspace, keys[-1]), (time.time() - age_days * 86_400,) * 2)
    expired_key, *retained_keys = keys
    assert find_page_snapshot(workspace, expired_key) is None
    assert find_page_snapshot(workspace, "../../page") is None
    contents = [find_page_snapshot(workspace, key).read_text() for key in retained_keys]
    assert contents == [f"{RETENTION_DAYS} days old", "0 days old"]
