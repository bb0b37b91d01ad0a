"""Reader for RUN.cla, in which VisualSpreadsheet stores the classes of a FlowCam run's particles."""

import io
import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from planktosift.errors import UnreadableError
from planktosift.io.filesystems import FileEntry, FileSystem
from planktosift.io.readers.annotations import AnnotationIndex
from planktosift.io.readers.flowcam_summary import find_run_files
from planktosift.io.records import Diagnostic, ReadReport
from planktosift.io.tables.reader import detect_encoding

SUPPORTED_VERSION = "v3"


class _ParticleClass(NamedTuple):
    name: str
    has_filter: bool
    particle_ids: list[int]


class _Scheme(NamedTuple):
    name: str
    classes: list[_ParticleClass]


def index_run_classes(filesystem: FileSystem, run_name: str, read_report: ReadReport) -> None:
    """Add the labels of the run `run_name` to the annotation index, from its scheme with the most classes in use."""
    for file in find_run_files(filesystem, run_name, ".cla"):
        list_name = posixpath.splitext(file.path)[0]
        if list_name != run_name and filesystem.find_optional_file("", f"{list_name}.lst"):
            # The particles of this export are read from the list, under the list's name.
            continue
        try:
            schemes = _read_schemes(filesystem, file)
        except UnreadableError as error:
            filesystem.skip_file(file.path, str(error))
            continue
        if not schemes:
            continue
        scheme, *other_schemes = sorted(schemes, key=lambda scheme: -len(scheme.classes))
        annotations = AnnotationIndex(filesystem)
        for particle_class in scheme.classes:
            for particle_id in particle_class.particle_ids:
                annotations.add_annotation(
                    f"{run_name}_{particle_id}", particle_class.name, file=file, location=file.path
                )
        reasons = [f"the classification '{other.name}' is not used, only '{scheme.name}'" for other in other_schemes]
        if names := [particle_class.name for particle_class in scheme.classes if particle_class.has_filter]:
            reasons.append(f"a filter may have filled these classes, so check them before training: {', '.join(names)}")
        read_report.warnings += [Diagnostic(filesystem.name, file.path, reason) for reason in reasons]


def _read_schemes(filesystem: FileSystem, file: FileEntry) -> list[_Scheme]:
    """Parse `file`, which has one value a line and a count before each list. Omit empty classes and schemes."""
    content = filesystem.read_bytes(file)
    lines = map(str.strip, content.decode(detect_encoding(io.BytesIO(content))).split("\n"))
    if next(lines).lower() != SUPPORTED_VERSION:
        raise UnreadableError(f"not a FlowCam classification of version {SUPPORTED_VERSION}, so it gives no labels")
    schemes = []
    try:
        for _ in range(int(next(lines))):
            name = next(lines)
            classes = [_parse_class(lines) for _ in range(int(next(lines)))]
            schemes.append(_Scheme(name, [entry for entry in classes if entry.name and entry.particle_ids]))
    except (ValueError, StopIteration) as error:
        raise UnreadableError("damaged or cut short, so it gives no labels") from error
    return [scheme for scheme in schemes if scheme.classes]


def _parse_class(lines: Iterator[str]) -> _ParticleClass:
    name = next(lines)
    next(lines)  # The operator that combines the filters.
    filter_paths = [next(lines) for _ in range(int(next(lines)))]
    particle_ids = [int(next(lines)) for _ in range(int(next(lines)))]
    return _ParticleClass(name, bool(filter_paths), particle_ids)
