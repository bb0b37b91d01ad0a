"""The names that users type and read. stored/interface.json lists them; a release may add names but not remove any."""

import inspect
import json
from pathlib import Path

import pytest
import typer
from helpers import run_cli, write_files

import planktosift
from planktosift.cli import app
from planktosift.config.params import Params
from planktosift.config.params_file import set_params
from planktosift.services import flows

SNAPSHOT = json.loads((Path(__file__).with_name("stored") / "interface.json").read_text("utf-8"))


def list_options(command, path=""):
    """Return the options of `command` and of its subcommands, by the words that call each."""
    options = {path: [name for parameter in command.params for name in parameter.opts if name.startswith("-")]}
    for name, subcommand in getattr(command, "commands", {}).items():
        options |= list_options(subcommand, f"{path} {name}".strip())
    return options


def list_keys(mapping, prefix=""):
    keys = []
    for name, value in mapping.items():
        keys += list_keys(value, f"{prefix}{name}.") if isinstance(value, dict) else [prefix + name]
    return keys


def read_header(path):
    text = path.read_text("utf-8-sig")
    return list_keys(json.loads(text)) if path.suffix == ".json" else text.partition("\n")[0].split(",")


@pytest.mark.parametrize("command", SNAPSHOT["commands"])
def test_command_keeps_options(command):
    assert set(SNAPSHOT["commands"][command]) <= set(list_options(typer.main.get_command(app))[command])


def test_params_keep_keys():
    assert set(SNAPSHOT["params"]) <= set(list_keys(Params().model_dump()))


@pytest.mark.parametrize("name", SNAPSHOT["flows"])
def test_flow_keeps_parameters(name):
    expected = SNAPSHOT["flows"][name]
    assert list(inspect.signature(getattr(flows, name)).parameters)[: len(expected)] == expected


def test_load_keeps_parameters():
    assert list(inspect.signature(planktosift.load).parameters) == ["ref", "workspace"]


def test_output_files_keep_headers(workspace, stream):
    write_files(workspace, {"samples.csv": "sample,time,volume_ml\n007,2024-05-01,50\n"})
    settings = ["watch.settle_seconds=0", "watch.samples=samples.csv", "image.pixel_um=1.5", "ask.weekly_budget=0"]
    set_params(workspace / "params.yaml", settings)
    run_cli("classify", stream, "--sizes", "--out", "predictions.csv", cwd=workspace)
    run_cli("watch", stream, cwd=workspace)
    run_cli("ask", stream, "--budget", 5, "--out", "asked.csv", cwd=workspace)
    run_cli("report", cwd=workspace)
    for name, expected in SNAPSHOT["headers"].items():
        assert set(expected) <= set(read_header(workspace / name)), name
