"""Read and edit params.yaml."""

import io
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from planktosift.config.params import Params, flatten_params, validate_params
from planktosift.errors import ConfigurationError, UsageError
from planktosift.io.atomic import write_atomically

MAX_FILE_BYTES = 2**20
_KEY_PATTERN = re.compile(r"^ *\w+(?=:(\s|$))", re.MULTILINE)
_TITLE_PATTERN = re.compile(r"^(?!---)[^\s#][^:\n]*$", re.MULTILINE)

# ruamel.yaml's loaders: "base" keeps scalars as strings, "safe" types them as DVC does, and "rt" keeps comments.
type Loader = Literal["base", "safe", "rt"]


def read_params(path: Path) -> Params:
    return validate_params(read_raw_params(path))


def read_raw_params(path: Path) -> dict[str, Any]:
    """Return the file's values by dotted key, as unvalidated strings."""
    tree = load_params_document(path, "base")
    if not isinstance(tree, Mapping):
        raise ConfigurationError(f"{path.name}: holds no settings. Copy the file from a new workspace.")
    return flatten_params(tree)


def load_params_document(path: Path, loader: Loader) -> Any:
    """Parse the file with its keys in lower case and any title line commented out."""
    return _parse_yaml(_normalize_text(_read_text(path)), path.name, loader)


def set_params(path: Path, assignments: Iterable[str]) -> None:
    """Apply each KEY=VALUE in `assignments`. The file is unchanged if any of them is invalid."""
    overrides = {}
    for assignment in assignments:
        key, separator, value = assignment.partition("=")
        if not separator:
            raise UsageError(f"--set {assignment}: write it as KEY=VALUE, for example detector.name=energy.")
        key = key.strip().lower()
        overrides[key] = _parse_yaml(value, f"--set {key}", "base") if value.startswith(("[", '"', "'")) else value
    if overrides:
        write_params(path, validate_params(read_raw_params(path) | overrides, "--set"))


def normalize_params_file(path: Path) -> bool:
    """Rewrite the file if DVC cannot track it, and return whether it was rewritten.

    DVC needs every key to be present and in lower case, and a title line to be a comment.
    """
    params = read_params(path)
    text = _read_text(path)
    has_all_keys = flatten_params(params.model_dump()).keys() == read_raw_params(path).keys()
    if has_all_keys and text == _normalize_text(text):
        return False
    write_params(path, params)
    return True


def write_params(path: Path, params: Params) -> None:
    """Write the values of `params` into the existing file, preserving its comments."""
    document = load_params_document(path, "rt")
    for key, value in flatten_params(params.model_dump()).items():
        section, _, name = key.rpartition(".")
        if isinstance(value, list):
            value = CommentedSeq(value)
            value.fa.set_flow_style()
        _ensure_section(document, section)[name] = value
    _write_document(path, document)


def add_missing_params(path: Path, template_path: Path, overrides: Mapping[str, Any]) -> list[str]:
    """Copy the parameters that `path` lacks from `template_path`, with their comments, and return their keys.

    A value in `overrides` replaces the template's.
    """
    existing = read_raw_params(path)
    missing_keys = [key for key in read_raw_params(template_path) if key not in existing]
    if not missing_keys:
        return []
    document = load_params_document(path, "rt")
    template = load_params_document(template_path, "rt")
    for key in missing_keys:
        section, _, name = key.rpartition(".")
        target = _ensure_section(document, section)
        source = template[section] if section else template
        if isinstance(target, CommentedMap):
            target[name] = overrides.get(key, source[name])
            if name in source.ca.items:
                target.ca.items[name] = source.ca.items[name]
    _write_document(path, document)
    return missing_keys


def _ensure_section(document: CommentedMap, section: str) -> Any:
    """Return the mapping `section` of `document`, creating it if needed. The empty name is the top level."""
    if not section:
        return document
    if not document.get(section):
        document[section] = CommentedMap()
    return document[section]


def _write_document(path: Path, document: CommentedMap) -> None:
    yaml = YAML()
    yaml.width = MAX_FILE_BYTES
    buffer = io.StringIO()
    yaml.dump(document, buffer)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(buffer.getvalue(), encoding="utf-8")


def _read_text(path: Path) -> str:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ConfigurationError(f"{path.name}: larger than the limit of 1 MB.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise ConfigurationError(f"{path.name}: not UTF-8 text. Save it as UTF-8.") from error


def _normalize_text(text: str) -> str:
    start = first_key.start() if (first_key := _KEY_PATTERN.search(text)) else 0
    return _TITLE_PATTERN.sub(r"# \g<0>", text[:start]) + _KEY_PATTERN.sub(lambda key: key[0].lower(), text[start:])


def _parse_yaml(text: str, origin: str, loader: Loader) -> Any:
    try:
        return YAML(typ=loader, pure=True).load(text)
    except (YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        location = f"{origin}, line {mark.line + 1}" if mark else origin
        raise ConfigurationError(f"{location}: not valid YAML ({getattr(error, 'problem', None) or error}).") from error
