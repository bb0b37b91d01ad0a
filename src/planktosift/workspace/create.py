"""Create a workspace."""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from planktosift.config.class_checks import check_named_classes, check_trainable
from planktosift.config.params import PRESETS, Params, validate_params
from planktosift.config.params_file import write_params
from planktosift.datasets import DATASETS
from planktosift.errors import UsageError, suggest_name
from planktosift.io.filesystems.base import escape_invalid_bytes
from planktosift.io.inspection import check_labelled, check_readable
from planktosift.io.readers import check_source_exists, read_sources
from planktosift.io.records import ReadReport
from planktosift.io.s3 import is_s3_url
from planktosift.io.samples.table import read_sample_table
from planktosift.io.tables.split_file import read_split
from planktosift.workspace.git import run_git
from planktosift.workspace.layout import Workspace
from planktosift.workspace.template_files import TEMPLATE_FILES, copy_template

logger = logging.getLogger(__name__)


def create_workspace(
    directory: Path,
    *,
    source: str | None,
    junk: Sequence[str],
    split: str | None,
    samples: str | None,
    preset: str,
    class_level: str = "auto",
    streams: Sequence[str] = (),
    adopts_model: bool = False,
) -> Workspace:
    """Create a workspace in `directory`, from the options of `planktosift init`.

    All arguments are validated before anything is written. With `adopts_model`, the caller copies the bundle in.
    """
    workspace = Workspace(directory.resolve())
    if not (source or streams or adopts_model):
        raise UsageError(
            "Say what to start from: --data for labelled images, --model for a colleague's model, "
            "or --stream for a directory of images without labels."
        )
    if not source and (split or class_level != "auto"):
        raise UsageError("--split and --class-level describe labelled images, so they need --data.")
    for path in (str(Path(path).absolute()) for path in (directory, source, split, samples, *streams) if path):
        if escape_invalid_bytes(path) != path:
            raise UsageError(f"{escape_invalid_bytes(path)}: this path is not UTF-8, which DVC needs. Rename it.")
    if existing_files := [name for name in TEMPLATE_FILES if (workspace.root / name).exists()]:
        raise UsageError(f"{directory} already has a {existing_files[-1]}. Choose a new directory.")
    if preset.lower() not in PRESETS:
        raise UsageError(f"There is no preset '{preset}'. {suggest_name(preset, PRESETS)}")
    has_user_source = bool(source) and not _is_built_in_dataset(str(source))
    overrides = {
        "data.source": workspace.relativize_location(str(source)) if has_user_source else source or None,
        "data.model": workspace.relativize_location(str(workspace.adopted)) if adopts_model else None,
        "data.split": split and workspace.relativize_location(split),
        # The sample table describes the library if there is one, and otherwise the stream.
        "data.samples" if source else "watch.samples": samples and workspace.relativize_location(samples),
        "data.junk": list(junk) if source else [],
        "watch.sources": list(dict.fromkeys(map(workspace.relativize_location, streams))),
        "data.class_level": class_level,
    }
    params = validate_params(PRESETS[preset.lower()] | overrides, "init")
    for stream in streams:
        _check_stream(workspace, stream)
    if samples and not source:
        read_sample_table(samples)
    if source and has_user_source:
        if workspace.root.is_relative_to(Path(source).resolve()):
            raise UsageError(f"{directory} is inside {source}, so its reports would be read as images. Put it beside.")
        _check_classes(source, split, samples, params)

    copy_template(workspace)
    write_params(workspace.params, params)
    workspace.interpreter.parent.mkdir(exist_ok=True)
    workspace.interpreter.write_text(sys.executable, encoding="utf-8")
    _initialize_git(workspace)
    return workspace


def _is_built_in_dataset(source: str) -> bool:
    """A path of the same name takes precedence, unless it is a workspace, such as the output of `planktosift demo`."""
    return source in DATASETS and (not Path(source).exists() or Workspace(Path(source)).exists())


def _check_stream(workspace: Workspace, stream: str) -> None:
    """Validate the location `stream`. An empty directory is accepted, because images may arrive later."""
    check_source_exists(stream)
    if is_s3_url(stream):
        return
    if not (stream_directory := Path(stream).expanduser().resolve()).is_dir():
        raise UsageError(f"{stream}: --stream takes a directory where images arrive. Put this file into one.")
    if workspace.root.is_relative_to(stream_directory):
        raise UsageError(f"{workspace.root} is inside {stream}, so its reports would be counted. Put it beside.")


def _check_classes(source: str, split: str | None, samples: str | None, params: Params) -> None:
    read_report = ReadReport()
    labels = {crop.label for crop in read_sources([source], read_report, samples, params.data.class_level)}
    check_readable(len(labels), [source], read_report)
    if split:
        labels = {assignment.label for assignment in read_split(split).values()}
    else:
        check_labelled(read_report)
    classes = {label for label in labels if label is not None}
    check_named_classes(params, classes)
    check_trainable(classes, params.data.junk, source)
    if summary := read_report.format_summary():
        logger.warning(summary)


def _initialize_git(workspace: Workspace) -> None:
    """Create a repository with one commit, unless an enclosing repository would track the workspace."""
    root = workspace.root
    if run_git(root, "rev-parse", "--git-dir") is not None and run_git(root, "check-ignore", "dvc.yaml") is None:
        return
    if run_git(root, "init", "--initial-branch=main") is None:
        with (root / ".dvc/config").open("a") as config:
            config.write("    no_scm = true\n")
        return
    has_identity = run_git(root, "config", "user.email") and run_git(root, "config", "user.name")
    identity = () if has_identity else ("-c", "user.name=Planktosift", "-c", "user.email=planktosift@localhost")
    run_git(root, "add", *TEMPLATE_FILES, workspace.manifest.name)
    run_git(root, *identity, "commit", "--no-verify", "--no-gpg-sign", "--message=Start a Planktosift workspace")
