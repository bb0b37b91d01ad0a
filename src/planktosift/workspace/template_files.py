"""The template files that `init` copies into a workspace, and their updates for a new release."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from planktosift.errors import WorkspaceError
from planktosift.io.atomic import write_atomically
from planktosift.io.json_files import read_json, write_json
from planktosift.workspace.layout import PACKAGE_DIRECTORY, Workspace

# Format 2 added the manifest. Format 3 replaced the code hashes in stage fingerprints by version numbers.
WORKSPACE_FORMAT = 3
# Users add lines to these, so an upgrade only appends the template's missing lines.
IGNORE_FILES = (".dvc/.gitignore", ".dvcignore", ".gitignore", "mlruns/.gitignore")
LAUNCHER = "flows/stage"
# An upgrade replaces these.
MANAGED_FILES = (
    "dvc.yaml",
    LAUNCHER,
    "flows/stage.cmd",
    *(f"flows/{name}.py" for name in ("learn", "report", "train", "watch")),
)
TEMPLATE_FILES = (".dvc/config", *IGNORE_FILES, *MANAGED_FILES, "params.yaml")
# Releases 0.3 and 0.4 copied the fingerprint of `train` here after each training.
FORMAT_2_TRAIN_FINGERPRINT = ".planktosift/trained_by"


class Manifest(NamedTuple):
    format: int
    digests: dict[str, str]
    """The digest of each template file when it was copied, which distinguishes an edited file from an outdated one."""


# Workspaces of format 1 have no manifest file.
FORMAT_1_MANIFEST = Manifest(
    1,
    {
        ".dvc/.gitignore": "cda3fc1a4ce9659c",
        ".dvcignore": "d09bcbe8ede1944e",
        ".gitignore": "b13efca3fe0c68c4",
        "dvc.yaml": "8e3b45427e09a86e",
        "flows/learn.py": "d352812641742f46",
        "flows/report.py": "262594b7f4e8030c",
        "flows/stage.sh": "a4a5d251393435ff",
        "flows/train.py": "6f58e249ac333f61",
        "flows/watch.py": "f21af1b3511b0706",
        "mlruns/.gitignore": "240a3e0d37d2e86b",
    },
)


def get_template_directory() -> Path:
    """Return the template directory inside an installed package, or the root of the checkout."""
    packaged_directory = PACKAGE_DIRECTORY / "template"
    return packaged_directory if packaged_directory.is_dir() else PACKAGE_DIRECTORY.parents[1]


def build_current_manifest() -> Manifest:
    names = (*IGNORE_FILES, *MANAGED_FILES, "params.yaml")
    return Manifest(WORKSPACE_FORMAT, {name: _compute_digest(get_template_directory() / name) for name in names})


def read_manifest(workspace: Workspace) -> Manifest:
    if not workspace.manifest.exists():
        return FORMAT_1_MANIFEST
    try:
        content = read_json(workspace.manifest)
        return Manifest(int(content["format"]), dict(content["copies"]))
    except (ValueError, TypeError, KeyError) as error:
        raise WorkspaceError(f"{workspace.manifest}: damaged. Restore it from git, or delete it.") from error


def write_manifest(workspace: Workspace, manifest: Manifest) -> None:
    write_json(workspace.manifest, {"format": manifest.format, "copies": manifest.digests})


def is_checkout(workspace: Workspace) -> bool:
    return workspace.root == get_template_directory()


def is_outdated(workspace: Workspace) -> bool:
    """Return whether `workspace` needs an upgrade. A read-only workspace is used as it is."""
    if not os.access(workspace.root, os.W_OK):
        return False
    if is_checkout(workspace):
        # Git updates the checkout's manifest, so only this file shows that an earlier release trained there.
        return (workspace.root / FORMAT_2_TRAIN_FINGERPRINT).exists()
    return read_manifest(workspace) != build_current_manifest()


def copy_template(workspace: Workspace) -> None:
    write_manifest(workspace, build_current_manifest())
    for name in TEMPLATE_FILES:
        _copy_template_file(name, workspace)


def update_template_files(workspace: Workspace, manifest: Manifest) -> Iterator[str]:
    """Update each file whose template differs from `manifest`, and yield a message for it. This is idempotent."""
    template_digests = build_current_manifest().digests
    # dvc.yaml is updated last, because it refers to the other files.
    for name in (*IGNORE_FILES, *reversed(MANAGED_FILES)):
        path = workspace.root / name
        digest = _compute_digest(path) if path.exists() else None
        if digest == template_digests[name] or (digest and manifest.digests.get(name) == template_digests[name]):
            continue
        if digest is None or digest == manifest.digests.get(name):
            _copy_template_file(name, workspace)
            yield f"{'Updated' if digest else 'Added'} {name}."
        elif name in IGNORE_FILES:
            yield from _append_missing_lines(name, path)
        else:
            backup_path = _back_up_edited_file(path)
            _copy_template_file(name, workspace)
            yield f"Updated {name}. You had edited it, and your version is kept as {backup_path.name}, beside it."


def has_custom_launcher(workspace: Workspace) -> bool:
    return any(
        _compute_digest(workspace.root / name) != _compute_digest(get_template_directory() / name)
        for name in (LAUNCHER, f"{LAUNCHER}.cmd")
    )


def make_launcher_executable(workspace: Workspace) -> None:
    """Restore the execute permission, which a zip archive or a commit made on Windows drops."""
    if not os.access(launcher := workspace.root / LAUNCHER, os.X_OK):
        with suppress(OSError):
            launcher.chmod(0o755)


def remove_obsolete_files(workspace: Workspace, manifest: Manifest) -> Iterator[str]:
    """Delete the files of `manifest` that are no longer in the template, and yield a message for each."""
    for name in sorted(FORMAT_1_MANIFEST.digests.keys() & manifest.digests.keys() - set(TEMPLATE_FILES)):
        if (path := workspace.root / name).exists():
            message = f"Removed {name}, which is no longer used."
            if _compute_digest(path) != manifest.digests[name]:
                message += f" Your version is {_back_up_edited_file(path).name}."
            path.unlink()
            yield message


def _compute_digest(path: Path) -> str:
    """Hash the file with normalised line endings, which git converts on Windows."""
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]


def _copy_template_file(name: str, workspace: Workspace) -> None:
    with write_atomically(workspace.root / name) as temporary_path:
        shutil.copyfile(get_template_directory() / name, temporary_path)
        if name == LAUNCHER:
            temporary_path.chmod(0o755)


def _append_missing_lines(name: str, path: Path) -> Iterator[str]:
    existing_lines = path.read_bytes().splitlines()
    template_lines = (get_template_directory() / name).read_bytes().splitlines()
    if missing_lines := [line for line in template_lines if line not in existing_lines and not line.startswith(b"#")]:
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(b"\n".join([*existing_lines, *missing_lines, b""]))
        yield f"Added {len(missing_lines)} line(s) to {name}."


def _back_up_edited_file(path: Path) -> Path:
    candidates = (path.with_name(f"{path.name}.edited{f'-{index}' if index else ''}") for index in count())
    backup_path = next(
        candidate
        for candidate in candidates
        if not candidate.exists() or _compute_digest(candidate) == _compute_digest(path)
    )
    with write_atomically(backup_path) as temporary_path:
        shutil.copyfile(path, temporary_path)
    return backup_path
