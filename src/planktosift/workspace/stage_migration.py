"""Migrate dvc.lock to workspace format 3, so that an upgrade does not retrain the network.

Up to release 0.4, a stage's fingerprint held a hash of its code. It now holds a version number, which DVC would see as
a changed dependency. This migration records the existing outputs as those of version 1. It keeps the recorded hashes
of data and the recorded parameters, so a change that was pending before the upgrade still reruns its stages.

The commands, versions and file formats here are those of format 3. They must not follow later changes.
"""

import hashlib
import io
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from planktosift.config.params_file import load_params_document, read_params
from planktosift.errors import PlanktosiftError, WorkspaceError
from planktosift.io.atomic import write_atomically
from planktosift.io.image_store import compute_file_digest
from planktosift.io.json_files import read_json, write_json
from planktosift.workspace.layout import Workspace
from planktosift.workspace.template_files import FORMAT_2_TRAIN_FINGERPRINT

# `ingest`, `answers` and `stream` are not migrated, because their last inputs cannot be recovered from a hash. They run
# once more, and leave unchanged outputs untouched.
_TRAINING_STAGES = ("split", "generate", "train")
# Before release 0.4 these wrote bundles without the data that counts need, so they run again on the existing network.
_BUNDLE_STAGES = ("embed", "fit", "evaluate")
_TRAIN_PARAM_SECTIONS = ("network", "teacher", "train")
_STREAM_DEPENDENCIES = ("data/stream/images.npy", "data/stream/index.parquet", "data/stream/junk.json")
_STREAM_COLUMNS = {"source": "int64", "key": "int64", "sample": "str", "id": "str", "digest": "str"} | dict.fromkeys(
    ["extent", "brightness", "contrast", "sharpness"], "float64"
)
# "code ", a SHA-256 in hexadecimal, and an empty input list: the shortest fingerprint of formats 1 and 2.
_EMPTY_LEGACY_FINGERPRINT_BYTES = len(f"code {'0' * 64}\ninput []\n")

type LockEntry = dict[str, Any]


def migrate_to_stage_versions(workspace: Workspace) -> Iterator[str]:
    """Rewrite dvc.lock in one atomic write, and yield a message if it changed. This is idempotent."""
    if workspace.dvc_lock.exists() and _rewrite_lock(workspace):
        yield "Updated dvc.lock, so that the trained network is kept."
    if workspace.training.exists():
        shutil.rmtree(workspace.root / ".planktosift/kept_network", ignore_errors=True)
    (workspace.root / FORMAT_2_TRAIN_FINGERPRINT).unlink(missing_ok=True)


def _rewrite_lock(workspace: Workspace) -> bool:
    yaml = YAML()
    try:
        lock = yaml.load(workspace.dvc_lock)
    except YAMLError as error:
        raise WorkspaceError(f"{workspace.dvc_lock}: not valid YAML. Restore it from git.") from error
    entries: dict[str, LockEntry] = (lock or {}).get("stages") or {}
    if "train" not in entries or _is_migrated(entries["train"]):
        return False

    has_stream = _find_dependency(entries["train"], _STREAM_DEPENDENCIES[0]) is not None
    for stage in _TRAINING_STAGES + (_BUNDLE_STAGES if has_stream else ()):
        if stage in entries and (inputs := _recover_inputs(workspace, stage, entries[stage])) is not None:
            entries[stage]["cmd"] = f'"flows/stage" {stage}'
            fingerprint = f"version 1\ninput {inputs}\n".encode()
            _set_dependency(entries[stage], f".planktosift/fingerprints/{stage}", fingerprint)
    _narrow_generate_dependencies(entries)
    _add_new_train_params(workspace, entries["train"])
    if not has_stream and workspace.training.exists():
        if not workspace.stream_draw.exists():
            _write_empty_stream(workspace)
        for path in _STREAM_DEPENDENCIES:
            if (workspace.root / path).exists():
                _set_dependency(entries["train"], path, (workspace.root / path).read_bytes())

    buffer = io.StringIO()
    yaml.dump(lock, buffer)
    with write_atomically(workspace.dvc_lock) as temporary_path:
        temporary_path.write_text(buffer.getvalue(), encoding="utf-8", newline="\n")
    return True


def _is_migrated(train_entry: LockEntry) -> bool:
    """Recognise a format 3 fingerprint by its size, which is all that dvc.lock reveals of it.

    `train` has up to two inputs, each a quoted SHA-256.
    """
    dependency = _find_dependency(train_entry, ".planktosift/fingerprints/train") or {}
    return dependency.get("size") in {len(f"version 1\ninput {['0' * 64] * count}\n") for count in range(3)}


def _recover_inputs(workspace: Workspace, stage: str, entry: LockEntry) -> str | None:
    """Return the input list with which `stage` last ran, as its fingerprint spells it, or None if that is unknown."""
    dependency = _find_dependency(entry, f".planktosift/fingerprints/{stage}") or {}
    if dependency.get("size") == _EMPTY_LEGACY_FINGERPRINT_BYTES:
        return "[]"
    legacy_path = workspace.root / FORMAT_2_TRAIN_FINGERPRINT
    if stage == "train" and legacy_path.exists():
        return legacy_path.read_text("utf-8").strip().partition("\ninput ")[2]
    with suppress(PlanktosiftError, OSError):
        params = read_params(workspace.params)
        if stage == "train":
            from planktosift.model.bundle import read_bundle

            inputs = []
            if params.network.has_weights_file:
                inputs.append(compute_file_digest(Path(workspace.resolve_location(params.network.weights))))
            if params.data.model:
                inputs.append(read_bundle(Path(workspace.resolve_location(params.data.model))).digest)
            return str(inputs)
        if stage == "split" and params.data.split:
            from planktosift.io.readers import compute_source_fingerprint

            split_path = Path(workspace.resolve_location(params.data.split))
            if split_path.stat().st_mtime_ns <= workspace.split_notes.stat().st_mtime_ns:
                return str([compute_source_fingerprint(str(split_path))])
    return None


def _narrow_generate_dependencies(entries: Mapping[str, LockEntry]) -> None:
    """Replace the dependency of `generate` on data/packed by one on its images, whose hash `train` has recorded."""
    generate_entry = entries.get("generate", {})
    directory = _find_dependency(generate_entry, "data/packed")
    images = _find_dependency(entries["train"], "data/packed/images.npy")
    outliers = _find_dependency(entries["train"], "data/auxiliary")
    # That hash applies only if `train` ran after `generate`, on the same outliers.
    if (
        directory
        and images
        and outliers
        and any(out.get("md5") == outliers.get("md5") for out in generate_entry["outs"])
    ):
        generate_entry["deps"].remove(directory)
        generate_entry["deps"].append(dict(images))


def _add_new_train_params(workspace: Workspace, train_entry: LockEntry) -> None:
    """Record the current value of each parameter that did not exist when the network was trained."""
    recorded_params = train_entry.setdefault("params", {}).setdefault("params.yaml", {})
    current_params = load_params_document(workspace.params, "safe")
    for section in _TRAIN_PARAM_SECTIONS:
        if isinstance(current_params.get(section), Mapping):
            for name, value in current_params[section].items():
                recorded_params.setdefault(section, {}).setdefault(name, value)


def _write_empty_stream(workspace: Workspace) -> None:
    """Write the empty stream sample on which a network from before release 0.4 was, in effect, trained.

    The record of the draw makes `stream` keep this sample until the labels or its parameters change.
    """
    import numpy as np
    import pandas as pd

    try:
        params = read_params(workspace.params)
    except PlanktosiftError as error:
        raise WorkspaceError(f"The upgrade needs valid settings. {error}") from error
    record = read_json(workspace.training)
    preprocessing = read_json(workspace.preprocessing) if workspace.preprocessing.exists() else record["preprocessing"]
    size = preprocessing["size"]
    workspace.stream_images.parent.mkdir(parents=True, exist_ok=True)
    np.save(workspace.stream_images, np.empty((0, size, size, preprocessing["channels"]), np.uint8))
    pd.DataFrame(columns=list(_STREAM_COLUMNS)).astype(_STREAM_COLUMNS).to_parquet(workspace.stream_index, index=False)
    workspace.stream_junk.write_bytes(b"[]\n")
    sources = list(dict.fromkeys(params.watch.sources)) if params.train.unlabelled else []
    # Written last and atomically, because it marks the sample as complete.
    write_json(
        workspace.stream_draw,
        {
            "settings": {"seed": params.seed, "sources": sources, "preprocessing": preprocessing},
            "wanted": params.train.unlabelled,
            "data_hash": record["lineage"].get("data_hash"),
            "time": 0,
            "offline": [],
            "is_full": False,
        },
    )


def _find_dependency(entry: LockEntry, path: str) -> dict[str, Any] | None:
    return next((dependency for dependency in entry.get("deps", []) if dependency["path"] == path), None)


def _set_dependency(entry: LockEntry, path: str, content: bytes) -> None:
    digest = hashlib.md5(content, usedforsecurity=False).hexdigest()
    dependencies = [dependency for dependency in entry.get("deps", []) if dependency["path"] != path]
    dependencies.append({"path": path, "hash": "md5", "md5": digest, "size": len(content)})
    entry["deps"] = sorted(dependencies, key=lambda dependency: dependency["path"])
