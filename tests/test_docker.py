"""The Dockerfile's steps, replayed in a clean directory. No image is built."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from helpers import run_program
from ruamel.yaml import YAML
from systems import WINDOWS

CHECKOUT = Path(__file__).parents[1]


@pytest.mark.skipif(WINDOWS, reason="The steps are those of a Linux image")
def test_dockerfile_installs_locked_versions(tmp_path):
    image = tmp_path / "image"
    for line in (CHECKOUT / ".dockerignore").read_text().splitlines():
        if line.startswith("!"):
            (image / line[1:]).parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if (CHECKOUT / line[1:]).is_dir() else shutil.copy)(CHECKOUT / line[1:], image / line[1:])
    steps = (CHECKOUT / "Dockerfile").read_text().replace("\\\n", "").splitlines()
    # The packages that are cached here serve, so torch comes from PyPI, and the cache is not cleaned.
    environment = os.environ | {"TORCH_BACKEND": "", "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"}
    for step in steps:
        if step.startswith("RUN") and "env/bin" in step:
            script = step.removeprefix("RUN").replace("uv cache clean", "uv cache dir")
            run_program(
                "sh", "-c", script.replace("uv pip install", "uv pip install --no-compile"), cwd=image, env=environment
            )

    installed = run_program(
        image / "env/bin/uv", "pip", "freeze", "--python", image / "env/bin/python"
    ).stdout.splitlines()
    locked = {line.split()[0] for line in (CHECKOUT / "requirements.txt").read_text().splitlines()}
    assert {line.split("=")[0].split()[0] for line in set(installed) - locked} <= {"planktosift", "pip"}
    shutil.rmtree(image / "src")
    run_program(image / "env/bin/planktosift", "init", tmp_path / "w", "--data", "demo")
    assert len(list(tmp_path.glob("w/flows/*.py"))) == 4
    assert list(image.glob("env/**/planktosift/web/static/screens/*.js"))
    shutil.rmtree(image)
    assert {"USER 1000", "ARG TORCH_BACKEND=cpu"} <= set(steps)
    assert steps[0] == f"FROM python:{(CHECKOUT / '.python-version').read_text().strip()}-slim"


def test_compose_publishes_on_loopback_only():
    ports = YAML(typ="safe").load(CHECKOUT / "compose.yaml")["services"]["planktosift"]["ports"]
    assert [port.rpartition(":")[0] for port in ports] == ["127.0.0.1:4200", "127.0.0.1:5000", "127.0.0.1:8765"]
