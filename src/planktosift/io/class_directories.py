"""Inference of class names from the directories that contain images."""

import re
from collections.abc import Collection

from planktosift.io.filenames import decode_filename

type PathParts = tuple[str, ...]

# Directories with these names organise a data set and are not classes.
_STRUCTURAL_NAME = re.compile(
    r"train(ing)?(_data)?|test(ing)?(_data)?|val(id(ation)?)?|(raw ?)?images?|imgs?|data|(pn|jpe?)gs?|tiff?s?|rois?"
    r"|crops|vignettes",
    re.IGNORECASE,
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
# Matches a year, or a name that contains a date: a sample, a cruise or an IFCB bin.
_DATED_NAME = re.compile(
    r"^D?(19|20)\d\d([-_.]?(0[1-9]|1[0-2]))?$"
    r"|(?<!\d)(19|20)\d\d([-_.]?)(0[1-9]|1[0-2])\5(0[1-9]|[12]\d|3[01])"
    r"|(?<!\d)\d\d?([-_.])\d\d?\8(19|20)\d\d(?!\d)"
    rf"|^(\d\d?[-_ ]?)?{_MONTH}[-_ ]?(19|20)\d\d$|^IFCB\d+_(19|20)\d\d_\d{{3}}",
    re.IGNORECASE,
)
_DATE_COMPONENT = re.compile(rf"\d\d|([01]\d|2[0-3])[0-5]\d(\d\d)?|{_MONTH}", re.IGNORECASE)
MAX_EXAMPLE_CLASSES = 4


class AmbiguousLevelError(Exception):
    """More than one directory level could hold the classes. The message lists the options."""


def validate_class_level(text: str) -> str:
    """Return `text` normalised to `auto`, `last` or a 1-based level. Raise `ValueError` for anything else."""
    level = text.strip().lower()
    if not re.fullmatch(r"auto|last|[1-9]\d?", level):
        raise ValueError("write 1 for the top folders, 2 for those inside them, and so on; or last, or auto")
    return level


def infer_class_names(directories: Collection[PathParts], level: str = "auto") -> dict[PathParts, str]:
    """Map each of `directories` that has a class to that class. `level` is `auto`, `last` or a 1-based level."""
    if level == "last":
        class_names = {path: names[-1] for path in directories if (names := _get_candidate_names(path))}
    elif level != "auto":
        class_names = {path: path[int(level) - 1] for path in directories if len(path) >= int(level)}
    else:
        class_names = _detect_class_names(directories)
    return {path: decode_filename(name) for path, name in class_names.items()}


def _get_candidate_names(path: PathParts) -> list[str]:
    return [name for index, name in enumerate(path) if not _is_excluded_component(path, index)]


def _is_excluded_component(path: PathParts, index: int) -> bool:
    name = path[index]
    if _STRUCTURAL_NAME.fullmatch(name) or _DATED_NAME.search(name) or path[index + 1 :] == ("RawImages",):
        return True
    return bool(index and _DATE_COMPONENT.fullmatch(name) and any(map(_DATED_NAME.search, path[:index])))


def _detect_class_names(directories: Collection[PathParts]) -> dict[PathParts, str]:
    """Use the first level at which `directories` differ, ignoring dates and structural names such as train/."""
    candidates = {path: _get_candidate_names(path) for path in directories}
    level = 0
    while len({names[level].lower() for names in candidates.values() if names[level:]}) == 1 and any(
        names[level + 1 :] for names in candidates.values()
    ):
        level += 1
    class_names = {path: names[level] for path, names in candidates.items() if names[level:]}
    nested_names = {
        names[-1] for names in candidates.values() if names[level + 1 :] and not _DATE_COMPONENT.fullmatch(names[-1])
    }
    if len(nested_names) > 1:
        raise AmbiguousLevelError(_format_level_options(directories))
    if len(set(class_names.values())) <= 1:
        return class_names

    # A sibling of the class directories is a class too, even if it is named `test` or `images`.
    parents = {path[: path.index(name)] for path, name in class_names.items()}
    used_components = {name for path in class_names for name in path}
    siblings = [path for path in directories if path and not candidates[path][level:] and path[:-1] in parents]
    return class_names | {
        path: path[-1] for path in siblings if _STRUCTURAL_NAME.fullmatch(path[-1]) and path[-1] not in used_components
    }


def _format_level_options(directories: Collection[PathParts]) -> str:
    level_by_classes: dict[tuple[str, ...], str] = {}
    max_depth = max(map(len, directories))
    for level in [*map(str, range(1, max_depth + 1)), "last"]:
        classes = tuple(sorted(set(infer_class_names(directories, level).values())))
        if len(classes) > 1 and not all(_is_excluded_component((name,), 0) for name in classes):
            level_by_classes.setdefault(classes, level)
    options = "".join(
        f"\n    {level}: {len(classes):,} classes, such as {', '.join(classes[:MAX_EXAMPLE_CLASSES])}"
        for classes, level in level_by_classes.items()
    )
    return (
        "more than one level of folders could be the classes. "
        f"Choose one with --class-level, or with data.class_level in params.yaml:{options}"
    )
