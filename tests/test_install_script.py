"""scripts/tasks.py chooses the interpreter and keeps .venv usable. test_packaging.py runs a real install."""

import os
import runpy
import shutil
import sys
from pathlib import Path

import pytest
from helpers import run_program, write_files
from systems import WINDOWS

CHECKOUT = Path(__file__).parents[1]
pytestmark = pytest.mark.skipif(WINDOWS, reason="The mock programs are shell scripts")


def copy_scripts(directory, python_version):
    shutil.copytree(CHECKOUT / "scripts", directory / "scripts")
    shutil.copy(CHECKOUT / "requirements.txt", directory)
    (directory / ".python-version").write_text(f"{python_version}\n")
    return directory / "scripts/tasks.py"


def write_program(path, script):
    write_files(path.parent, {path.name: f"#!/bin/sh\n{script}\n"})
    path.chmod(0o755)


def test_environment_of_other_version_is_replaced(tmp_path):
    tasks = runpy.run_path(copy_scripts(tmp_path, "{}.{}".format(*sys.version_info)))
    write_program(tmp_path / ".venv/bin/python", "echo 3.11; echo /usr/bin/python3.11")
    write_program(tmp_path / ".venv/bin/uv", "exit 1")

    tasks["create_environment"]()
    assert tasks["resolve_interpreter"](tmp_path / ".venv/bin/python")
    assert run_program(tmp_path / ".venv/bin/uv", "--version").stdout.startswith("uv ")

    (marker := tmp_path / ".venv/marker").touch()
    tasks["create_environment"]()
    assert marker.exists()


@pytest.mark.parametrize("program_name", ["python3.99", "uv"])
def test_interpreter_is_found_on_path_or_through_uv(tmp_path, monkeypatch, program_name):
    tasks = runpy.run_path(copy_scripts(tmp_path, "3.99"))
    write_program(tmp_path / "bin" / program_name, "echo 3.99; echo /opt/python/3.99/python")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert tasks["find_interpreter"]() == "/opt/python/3.99/python"


def test_missing_interpreter_gives_instructions(tmp_path):
    script = copy_scripts(tmp_path, "3.99")
    write_program(tmp_path / "bin/uv", "exit 2")
    environment = os.environ | {"PATH": str(tmp_path / "bin")}
    result = run_program(sys.executable, script, "install", env=environment, ok=False)
    assert "Python 3.99 was not found" in result.stderr
    assert "python.org/downloads" in result.stderr
    assert not (tmp_path / ".venv").exists()
