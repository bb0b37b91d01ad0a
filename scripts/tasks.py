"""Install Planktosift into .venv, then run the demo or the tests.

This file runs before anything is installed, so it uses only the standard library, and syntax that Python 3.9 accepts.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

IS_WINDOWS = os.name == "nt"
CHECKOUT = Path(__file__).resolve().parents[1]
ENVIRONMENT = CHECKOUT / ".venv"
PYTHON_VERSION = (CHECKOUT / ".python-version").read_text().strip()


def get_executable(environment, name):
    return environment / "Scripts" / f"{name}.exe" if IS_WINDOWS else environment / "bin" / name


PYTHON = get_executable(ENVIRONMENT, "python")
UV = get_executable(ENVIRONMENT, "uv")


def run_command(*arguments):
    """Run a command in the checkout with .venv on PATH, and exit with its status if it fails."""
    path = os.pathsep.join([str(PYTHON.parent), os.environ.get("PATH", "")])
    if status := subprocess.call(arguments, cwd=CHECKOUT, env={**os.environ, "PATH": path}):
        sys.exit(status)


def resolve_interpreter(*command):
    """Return the base interpreter that `command` starts, or None unless it runs and is of PYTHON_VERSION."""
    script = "import sys; print('%d.%d' % sys.version_info[:2]); print(sys._base_executable)"
    try:
        output = subprocess.check_output([*command, "-X", "utf8", "-c", script], stderr=subprocess.DEVNULL)
    except (OSError, subprocess.CalledProcessError):
        return None
    version, _, executable = output.decode("utf-8").partition("\n")
    return executable.strip() if version.strip() == PYTHON_VERSION else None


def install_uv(python):
    run_command(python, "-m", "pip", "install", "-q", "--disable-pip-version-check", "-c", "requirements.txt", "uv")


def fetch_interpreter():
    """Return an interpreter of PYTHON_VERSION that uv finds or downloads. Exit with instructions if it cannot."""
    print(f"Planktosift needs Python {PYTHON_VERSION}. Looking for it, or downloading it, with uv.", flush=True)
    with tempfile.TemporaryDirectory() as directory:
        if not (uv := shutil.which("uv")):
            venv.create(directory, with_pip=True)
            install_uv(get_executable(Path(directory), "python"))
            uv = get_executable(Path(directory), "uv")
        options = ["--quiet", "--no-project", "--isolated", "--python", PYTHON_VERSION]
        interpreter = resolve_interpreter(uv, "run", *options, "python")
    return interpreter or sys.exit(
        f"Python {PYTHON_VERSION} was not found, and could not be downloaded. Install it from "
        "https://www.python.org/downloads/ and run this command again. "
        "If it is installed but not on PATH, set the variable PYTHON to its path."
    )


def find_interpreter():
    """Return an interpreter of PYTHON_VERSION: this one, one on PATH, or else one from uv."""
    for command in ([sys.executable], [f"python{PYTHON_VERSION}"], ["py", f"-{PYTHON_VERSION}"]):
        if interpreter := resolve_interpreter(*command):
            return interpreter
    return fetch_interpreter()


def create_environment():
    """Create .venv with uv in it. Replace one that is incomplete, or of another Python version."""
    if UV.exists() and resolve_interpreter(PYTHON):
        return
    interpreter = find_interpreter()
    action = "Replacing" if ENVIRONMENT.exists() else "Creating"
    print(f"{action} .venv, with Python {PYTHON_VERSION}. The full install downloads up to 3 GB.", flush=True)
    run_command(interpreter, "-m", "venv", "--clear", ENVIRONMENT)
    install_uv(PYTHON)


def install_project(*options):
    """Install the pinned dependencies and this checkout into .venv. It is quick when they are up to date."""
    if options not in ((), ("--scoring",)):
        sys.exit("usage: scripts/install [--scoring]")
    create_environment()
    if options:
        packages = ["--constraints", "requirements.txt", "--excludes", "scripts/not-for-scoring.txt"]
    else:
        packages = ["--requirements", "requirements.txt"]
    run_command(UV, "pip", "install", "--quiet", "--python", PYTHON, *packages, "--editable", ".")
    (CHECKOUT / ".planktosift").mkdir(exist_ok=True)
    (CHECKOUT / ".planktosift/python").write_text(str(PYTHON), encoding="utf-8")


def run_demo(*arguments):
    """Install, then run `planktosift demo` with `arguments`."""
    install_project()
    run_command(PYTHON, "-m", "planktosift", "demo", *arguments)
    activate_command = r".venv\Scripts\activate" if IS_WINDOWS else "source .venv/bin/activate"
    print(f"\nFor that command and for your own images, first type:  {activate_command}")
    print("Then:   planktosift init ../my-lab --stream FOLDER_OF_SAMPLES    # or --data, or --model")


def run_tests(*arguments):
    """Install, then run pytest with `arguments`."""
    install_project()
    parallel_options = ["--numprocesses", "2", "--dist", "loadfile", "--no-loadscope-reorder"]
    run_command(PYTHON, "-m", "pytest", *parallel_options, *arguments)


if __name__ == "__main__":
    try:
        {"install": install_project, "demo": run_demo, "test": run_tests}[sys.argv[1]](*sys.argv[2:])
    except KeyboardInterrupt:
        sys.exit(130)
