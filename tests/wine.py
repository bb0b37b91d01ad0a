"""Run Planktosift with Windows's Python under Wine, and compare what it writes with what it writes on Linux.

    python tests/wine.py DIRECTORY [--training]

On a scoring-only install, it runs the commands of routine.py. With --training, on a full install, it runs `init`,
`dvc repro`, those commands, `learn` and `up`. The first run installs into DIRECTORY.

It needs micromamba, `unshare`, `ip`, and Debian's wine, wine64 and gcc-mingw-w64-x86-64-win32.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

import conftest
from helpers import QUICK_TRAINING_PARAMS, draw_classes, is_listening, run_cli, run_dvc, run_program, wait_until
from routine import assert_same_outputs, populate_workspace, run_routine
from up import find_free_ports, run_up

from planktosift.config.params_file import read_params, set_params
from planktosift.registry.local_store import read_local_versions
from planktosift.workspace.layout import Workspace

CHECKOUT = Path(__file__).parents[1]
PYTHON_VERSION = (CHECKOUT / ".python-version").read_text().strip()
# Only loopback exists in this namespace, and every process ends with the script.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
# Wheels that are built with Rust need this function, which Wine 8 lacks.
PROCESS_PRNG = """
#include <windows.h>
BOOLEAN NTAPI SystemFunction036(PVOID, ULONG);
__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE data, SIZE_T size) { return SystemFunction036(data, size); }
"""
# Windows allows only some of the names that the other tests use.
CLASSES = {name: shape_and_count for name, shape_and_count in conftest.CLASSES.items() if "<" not in name}


def download_packages(python, training):
    if not python.exists():
        run_program(
            "micromamba",
            "create",
            "-yq",
            "-p",
            python,
            "--platform",
            "win-64",
            "-c",
            "conda-forge",
            f"python={PYTHON_VERSION}",
        )
    # Under Wine, Python aborts in propsys.dll when it queries WMI.
    (python / "DLLs/_wmi.pyd").unlink(missing_ok=True)
    windows = "--python-platform", "x86_64-pc-windows-msvc", "--target", python / "Lib/site-packages"
    exclusions = () if training else ("--excludes", "scripts/not-for-scoring.txt")
    packages = "--requirements", "pyproject.toml", "--constraints", "requirements.txt", *exclusions
    run_program(
        "uv",
        "pip",
        "install",
        "--no-compile",
        "--python",
        sys.executable,
        "--python-version",
        PYTHON_VERSION,
        *windows,
        *packages,
        cwd=CHECKOUT,
    )
    shutil.rmtree(python / "dist", ignore_errors=True)
    run_program("uv", "build", "--wheel", "--python", sys.executable, "--out-dir", python / "dist", cwd=CHECKOUT)


def install_in_wine(directory, python):
    """Install the wheel in a Wine prefix, and return the environment variables with which `wine` finds it."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")} | {
        "WINEPREFIX": str(directory / "prefix"),
        "WINEPATH": ";".join(
            f"Z:{python / subdirectory}".replace("/", "\\") for subdirectory in ("", "Library/bin", "Scripts")
        ),
        "WINEDLLOVERRIDES": "mscoree=;mshtml=;winedbg.exe=d;ucrtbase=n,b",
        "WINEDEBUG": "-all",
        "LC_ALL": "C.UTF-8",
        # torch's OpenMP would ask about NUMA nodes, which Wine cannot answer.
        "KMP_AFFINITY": "disabled",
    }
    (directory / "prefix").mkdir(exist_ok=True)
    # Wine's own processes would otherwise start with each command, and hold its pipes open.
    for step in (["wineserver", "--persistent"], ["wine", "winecfg", "-v", "win10"]):
        subprocess.run(step, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    library = directory / "prefix/drive_c/windows/system32/bcryptprimitives.dll"
    run_program("x86_64-w64-mingw32-gcc", "-shared", "-xc", "-", "-o", library, "-ladvapi32", input=PROCESS_PRNG)
    (wheel,) = python.glob("dist/*.whl")
    for step in (["ensurepip"], ["pip", "install", "--no-index", "--no-deps", "--force-reinstall", f"Z:{wheel}"]):
        run_program("wine", "python", "-m", *step, env=environment)
    return environment


def compare_with_linux(work_directory, environment):
    linux = work_directory / "linux"
    windows = work_directory / "the lab's"
    run_cli("init", linux, "--data", work_directory / "labelled", "--junk", "bubbles")
    set_params(linux / "params.yaml", QUICK_TRAINING_PARAMS)
    run_dvc(linux, "repro")
    populate_workspace(linux)
    shutil.copytree(linux, windows)
    assert_same_outputs(
        run_routine(["wine", "planktosift"], windows, env=environment), run_routine(["planktosift"], linux)
    )
    print("inspect, classify, watch, ask, label, review and report give what they give on Linux.", flush=True)

    script = "import subprocess; table = open('reports/counts/counts.csv'); exit(subprocess.call('planktosift report'))"
    refused = run_program("wine", "python", "-c", script, cwd=windows, env=environment, ok=False)
    assert "counts.csv: cannot be replaced. Close any program" in refused.stderr, refused.stderr


def check_training(work_directory, environment):
    def run_in_wine(*arguments, cwd=work_directory / "Écaille lab"):
        return run_program("wine", *arguments, cwd=cwd, env=environment, errors="replace")

    root = work_directory / "Écaille lab"
    run_in_wine("planktosift", "init", root.name, "--data", "labelled", "--junk", "bubbles", cwd=work_directory)
    set_params(
        root / "params.yaml", [*QUICK_TRAINING_PARAMS, "schedules.watch=", "schedules.learn=", "schedules.report="]
    )
    # The environment is not activated, so the stages have to find it.
    unactivated = environment | {"WINEPATH": environment["WINEPATH"].rpartition(";")[0]}
    assert (
        "Version 1 is now"
        in run_program("wine", "python", "-m", "dvc", "repro", cwd=root, env=unactivated, errors="replace").output
    )
    populate_workspace(root)
    run_routine(["wine", "planktosift"], root, env=environment)
    run_in_wine("planktosift", "learn")
    run_in_wine("planktosift", "promote", "2", "--force")
    run_in_wine("planktosift", "rollback")
    assert {"1", "2"} <= read_local_versions(Workspace(root)).keys()
    print("init, dvc repro, the routine, learn, promote and rollback work.", flush=True)

    ports = find_free_ports()
    with run_up(root, ports, ["wine", "planktosift"], env=environment, errors="replace") as server:
        for flow in ("watch", "report"):
            assert server.wait_for_run(server.start_run(flow))["type"] == "COMPLETED"
        run = server.start_run("train", changes=["seed=77", "train.min_steps=100000"])
        wait_until(lambda: "Running stage 'generate'" in server.get_log(run), 900, 1)
        server.cancel_run(run)
        assert server.wait_for_run(run)["type"] == "CANCELLED"
        assert server.wait_for_run(server.start_run("watch"))["type"] == "COMPLETED"
        assert read_params(root / "params.yaml").seed == 0
    wait_until(lambda: not any(map(is_listening, ports.values())))
    print("up runs its flows, cancels a training, and takes its servers with it when it is killed.")


def main(directory, training):
    python = directory / ("full" if training else "scoring")
    if os.getpid() != 1:
        download_packages(python, training)
        os.execvp(ISOLATED[0], [*ISOLATED, *sys.orig_argv])
    run_program("ip", "link", "set", "lo", "up")
    environment = install_in_wine(directory, python)
    shutil.rmtree(work_directory := directory / f"{python.name}-work_directory", ignore_errors=True)
    draw_classes(work_directory / "labelled", CLASSES)
    (check_training if training else compare_with_linux)(work_directory, environment)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=lambda name: Path(name).resolve())
    parser.add_argument("--training", action="store_true")
    main(**vars(parser.parse_args()))
