"""The records that every reader yields, and the report of what it skipped or found suspect."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from planktosift.imaging.decoding import Pixels

VOLUME_FROM_TABLE = "sample table"
"""The value of `Sample.volume_from` for a volume that a sample table declares. It is stored in the history."""
DILUTION_WARNING = (
    "it has no volume, as the run's settings say that it was diluted. Give its dilution_factor in a sample table"
)
"""The warning of a diluted sample, which a sample table with a volume or a factor removes."""


class OriginalFile(Protocol):
    """An image file that contains exactly one crop."""

    path: str
    is_remote: bool
    bit_depth: int | None
    """The bit depth at which to decode the file, if a model or a setting specifies one."""

    def read(self) -> bytes: ...

    def prefetch(self) -> None: ...


@dataclass(slots=True)
class Crop:
    """One imaged object, identified by `source` and `id`."""

    id: str
    source: str
    load: Callable[[], Pixels]
    """Decodes the image, or raises `UnreadableError`. It is thread-safe."""
    sample: str = ""
    label: str | None = None
    original: OriginalFile | None = None
    ecotaxa: EcotaxaRow | None = None
    container_path: str = ""
    """The path in the source of the file that holds or lists the object: its image, .adc, run, table or archive."""
    pixel_um: float | None = None
    """The pixel size in micrometres, from a sample table or else from the instrument's files."""
    weight: float = 1.0
    """The number of objects of the sample that this one represents: 8 if an eighth of its fraction was scanned."""
    stored_bytes: int = 0
    """The size of the object in its file, if `original` or else `load` can be pickled for a worker process; or 0."""
    sampling_key: int | None = None
    """The hash rank of the object in a random draw from the stream. Readers leave it None."""


@dataclass(frozen=True, slots=True)
class EcotaxaRow:
    cells: Mapping[str, str]
    types: Mapping[str, str]
    """'[t]' or '[f]' by column. Empty for an export without the type line."""

    @property
    def status(self) -> str:
        return self.cells.get("object_annotation_status", "").lower()

    @property
    def validated_label(self) -> str | None:
        """The category, if a person has validated it."""
        return (self.cells.get("object_annotation_category") or None) if self.status == "validated" else None


@dataclass(slots=True)
class Sample:
    """One bin, haul, cast or run. A value that is not known for certain is None."""

    name: str
    source: str
    objects: int = 0
    volume_ml: float | None = None
    """The volume of water that the objects represent."""
    volume_from: str | None = None
    time: str | None = None
    """ISO 8601: a date, or a date and time."""
    latitude: float | None = None
    longitude: float | None = None
    depth_min_m: float | None = None
    depth_max_m: float | None = None
    station: str | None = None
    pixel_um: float | None = None
    """The pixel size in micrometres."""
    splits: list[float] = field(default_factory=list)
    """The distinct object weights, if the instrument records the split. `volume_ml` is then the volume of the haul."""
    unreadable: int = 0
    warnings: list[str] = field(default_factory=list)
    imaged_ml: float | None = None
    """The volume before any concentration or dilution factor. It is set once a table or a dilution affects it."""

    @property
    def has_table_volume(self) -> bool:
        """Whether `volume_ml` comes from a sample table, and not from the instrument's files."""
        return self.volume_from == VOLUME_FROM_TABLE

    def to_dict(self) -> dict[str, Any]:
        """Serialise the sample. The keys are a stored format, and must not follow a rename of the fields."""
        return {
            "name": self.name,
            "source": self.source,
            "objects": self.objects,
            "volume_ml": self.volume_ml,
            "volume_from": self.volume_from,
            "time": self.time,
            "latitude": self.latitude,
            "longitude": self.longitude,
            "depth_min_m": self.depth_min_m,
            "depth_max_m": self.depth_max_m,
            "station": self.station,
            "pixel_um": self.pixel_um,
            "splits": list(self.splits),
            "unreadable": self.unreadable,
            "warnings": list(self.warnings),
            "imaged_ml": self.imaged_ml,
        }


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """A message about the file, object or table line `path` in `source`."""

    source: str
    path: str
    reason: str

    def to_dict(self) -> dict[str, str]:
        """Serialise the diagnostic. The keys are an output format, and must not follow a rename of the fields."""
        return {"source": self.source, "path": self.path, "reason": self.reason}


@dataclass
class ReadReport:
    """The samples and diagnostics of a read. It is complete once every crop has been decoded."""

    samples: dict[tuple[str, str], Sample] = field(default_factory=dict)
    """Keyed by (source, sample name)."""
    skipped: list[Diagnostic] = field(default_factory=list)
    warnings: list[Diagnostic] = field(default_factory=list)
    notes: list[Diagnostic] = field(default_factory=list)
    """Files and columns that are unused by design, such as FlowCam masks."""
    label_errors: list[Diagnostic] = field(default_factory=list)
    """Reasons why directory names were not used as classes. They need the user's decision, and block only training."""

    def get_or_create_sample(self, source: str, name: str) -> Sample:
        if (source, name) not in self.samples:
            self.samples[source, name] = Sample(name, source)
        return self.samples[source, name]

    def count_crop(self, crop: Crop) -> None:
        if crop.sample:
            self.get_or_create_sample(crop.source, crop.sample).objects += 1

    def record_unreadable(self, crop: Crop, reason: str) -> None:
        self.skipped.append(Diagnostic(crop.source, crop.id, reason))
        if crop.sample:
            self.get_or_create_sample(crop.source, crop.sample).unreadable += 1

    def get_counted_samples(self) -> list[Sample]:
        """Return the samples, except those whose objects were all unreadable: their count is unknown, not zero."""
        return [sample for sample in self.samples.values() if sample.objects or not sample.unreadable]

    def get_all_warnings(self) -> list[Diagnostic]:
        """Return `warnings`, followed by the warnings of every sample."""
        sample_warnings = [
            Diagnostic(sample.source, sample.name, warning)
            for sample in self.samples.values()
            for warning in sample.warnings
        ]
        return self.warnings + sample_warnings

    def format_summary(self, max_groups: int = 8) -> str:
        """Format the skipped objects and the warnings with `format_diagnostics`. Return '' if there are none."""
        lines = [
            *format_diagnostics("Skipped", self.skipped, max_groups),
            *format_diagnostics("Warnings:", self.get_all_warnings(), max_groups),
        ]
        return "\n".join(lines)


# Matches names, numbers and paths, which vary between diagnostics that have the same cause.
_VARIABLE_TOKEN = re.compile(r"\S*(\d|[./_\\]\w)\S*")
_MAX_LINES_PER_GROUP = 3


def format_diagnostics(heading: str, diagnostics: Sequence[Diagnostic], max_groups: int) -> Iterator[str]:
    """Yield `heading` with the total, then the lines for the `max_groups` most frequent causes in `diagnostics`.

    A cause with many diagnostics gets a single line.
    """
    if not diagnostics:
        return
    by_cause: dict[str, list[Diagnostic]] = {}
    for diagnostic in diagnostics:
        by_cause.setdefault(_VARIABLE_TOKEN.sub("", diagnostic.reason), []).append(diagnostic)
    yield f"{heading} {len(diagnostics):,}"
    groups = sorted(by_cause.values(), key=len, reverse=True)
    for group in groups[:max_groups]:
        if len(group) > _MAX_LINES_PER_GROUP:
            yield f"  {group[0].path}: {group[0].reason} (and {len(group) - 1:,} alike, such as {group[-1].path})"
        else:
            yield from (f"  {diagnostic.path}: {diagnostic.reason}" for diagnostic in group)
    if omitted_count := sum(map(len, groups[max_groups:])):
        yield f"  and {omitted_count:,} more; `planktosift inspect SOURCE --json` lists them all"
