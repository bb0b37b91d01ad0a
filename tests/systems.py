"""Process and file operations that differ between Windows and POSIX."""

import ctypes
import os
import re
import shutil
import signal
import stat
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

WINDOWS = os.name == "nt"
# The options of `Popen` that give a command and its descendants a process group of their own.
NEW_PROCESS_GROUP = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP} if WINDOWS else {"start_new_session": True}
# A PATH with the system's own programs and no Python.
BARE_PATH = str(Path(os.environ["SYSTEMROOT"], "System32")) if WINDOWS else os.defpath


def _can_create_symlinks():
    with tempfile.TemporaryDirectory() as directory, suppress(OSError):
        Path(directory, "link").symlink_to("target")
        return Path(directory, "link").is_symlink()
    return False


HAS_LINKS = not WINDOWS or _can_create_symlinks()
needs_links = pytest.mark.skipif(not HAS_LINKS, reason="Windows makes symbolic links only in Developer Mode")


def sanitize_filename(name):
    """On Windows, percent-encode the characters that a file name cannot hold. Planktosift decodes them."""
    return re.sub(r'[<>:"|?*]', lambda match: f"%{ord(match[0]):02X}", name) if WINDOWS else name


def program(environment, name):
    return environment / (f"Scripts/{name}.exe" if WINDOWS else f"bin/{name}")


def site_packages(environment):
    (directory,) = environment.glob("Lib/site-packages" if WINDOWS else "lib/*/site-packages")
    return directory


def remove(directory):
    """Windows does not delete read-only files, which git and DVC make."""
    for file in directory.rglob("*") if WINDOWS else ():
        file.chmod(stat.S_IREAD | stat.S_IWRITE)
    shutil.rmtree(directory)


def interrupt(process):
    """Windows cannot send Ctrl-C to one group alone, so there it is Ctrl-Break."""
    if WINDOWS and hasattr(ctypes.cdll.ntdll, "wine_get_version"):
        pytest.skip("Wine cannot send Ctrl-Break to a process group")
    process.send_signal(signal.CTRL_BREAK_EVENT if WINDOWS else signal.SIGINT)


def terminate_group(process, kill=False):
    """Terminate a process started with NEW_PROCESS_GROUP, and its descendants. Windows kills them one at a time."""
    if not WINDOWS:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL if kill else signal.SIGTERM)
    elif process.poll() is None:
        process_tree, pending = [], [psutil.Process(process.pid)]
        # Each is suspended first, so that it can neither start another nor see one die.
        while pending:
            with suppress(psutil.NoSuchProcess):
                process_tree.append(member := pending.pop())
                member.suspend()
                pending += member.children()
        for member in process_tree:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        psutil.wait_procs(process_tree)


def descendants(process):
    """Return the descendants of a Python process, oldest first, without Windows's launchers and consoles."""
    process_tree = [root := psutil.Process(process.pid), *root.children(recursive=True)]
    return [member for member in process_tree if not (WINDOWS and _is_launcher(member))][1:]


def _is_launcher(process):
    name, *arguments = process.cmdline()
    return "conhost" in name or any(child.cmdline()[1:] == arguments for child in process.children())
