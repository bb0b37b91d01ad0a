"""Format readers, which all yield `Crop` records.

A reader is a module with `read_crops(filesystem, read_report)`, listed in READERS. It recognises and claims its own
files, so one source may mix formats. Unclaimed images are read last, and any remaining file is reported as unused.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from planktosift.errors import UnreadableError
from planktosift.imaging.decoding import IMAGE_SUFFIXES
from planktosift.io.class_names import LabelCanonicalizer
from planktosift.io.filesystems import (
    ArchiveFileSystem,
    FileEntry,
    FileSystem,
    check_source_exists,
    detect_archive_type,
    open_filesystem,
)
from planktosift.io.readers import ecotaxa, flowcam, ifcb, images, label_table
from planktosift.io.readers.annotations import AnnotationIndex
from planktosift.io.readers.duplicates import DuplicateDetector
from planktosift.io.readers.ifcb_annotations import index_ifcb_annotations
from planktosift.io.readers.sample_assignment import SampleAssigner
from planktosift.io.readers.sample_tables import resolve_sample_table
from planktosift.io.readers.unused_files import report_unused_files
from planktosift.io.records import Crop, Diagnostic, ReadReport
from planktosift.io.samples.table import SampleTable, read_sample_table
from planktosift.io.tables.reader import TABLE_FILE_SUFFIXES, NoHeaderError

# The order matters: a label table may label the objects of the readers after it.
READERS = (ecotaxa, label_table, ifcb, flowcam)
TABLE_SUFFIXES = (*TABLE_FILE_SUFFIXES, *flowcam.LIST_SUFFIXES)
"""The suffixes of files that describe other files in their directory and its subdirectories."""
MAX_ARCHIVE_DEPTH = 3
_ECOTAXA_EXPORT_NAME = re.compile(r"(ecotaxa|export)[^/]*\.zip$", re.IGNORECASE)


def read_sources(
    sources: Sequence[str], read_report: ReadReport, samples: str | None = None, class_level: str = "auto"
) -> Iterator[Crop]:
    """Yield every object of `sources`, undecoded and in a deterministic order, and add diagnostics to `read_report`.

    `samples` is the location of a sample table. `class_level` selects the directory level that holds the classes.
    """
    # Report a mistyped source now, before the sources that precede it have taken hours.
    for source in sources:
        check_source_exists(source)
    sample_table = read_sample_table(samples) if samples else None
    canonicalizer = LabelCanonicalizer()
    for source in dict.fromkeys(sources):
        for crop in read_filesystem(open_filesystem(source), read_report, sample_table, class_level=class_level):
            crop.label = crop.label and canonicalizer.canonicalize_label(crop.label)
            yield crop
    for label, name in canonicalizer.replacements.items():
        read_report.warnings.append(Diagnostic(sources[0], label, f"the same class as {name}, and is read as that"))
    if sample_table:
        _report_unmatched_samples(sample_table, read_report)


def read_filesystem(
    filesystem: FileSystem,
    read_report: ReadReport,
    sample_table: SampleTable | None,
    keep_duplicates: bool = False,
    class_level: str = "auto",
) -> Iterator[Crop]:
    """Yield the objects of `filesystem` and its archives. With `sample_table` None, use any table in `filesystem`.

    An object that is in an archive and also elsewhere is yielded once. `keep_duplicates` yields every occurrence, for a
    caller that deduplicates by itself and may pass only part of a source.
    """
    if sample_table:
        read_report.warnings += [entry for entry in sample_table.diagnostics if entry not in read_report.warnings]
    duplicate_detector = DuplicateDetector(None if keep_duplicates else filesystem)
    reader = _SourceReader(read_report, duplicate_detector, keep_duplicates, class_level)
    yield from reader.read_recursively(filesystem, sample_table)
    if not keep_duplicates:
        read_report.skipped += AnnotationIndex(filesystem).get_unmatched_diagnostics()


def compute_source_fingerprint(source: str) -> str:
    """Return a digest that changes whenever a file that would be read from `source` changes."""
    filesystem = open_filesystem(source, open_archive=False)
    if filesystem.named_file:
        # Reading a table or a bin indexes the files that it references. A sample table references none.
        with suppress(NoHeaderError):
            for _ in chain.from_iterable(reader.read_crops(filesystem, ReadReport()) for reader in READERS):
                pass
    return filesystem.compute_fingerprint()


def _report_unmatched_samples(sample_table: SampleTable, read_report: ReadReport) -> None:
    names = [name for _, name in read_report.samples]
    matched_rows = set(map(sample_table.match_name, names)) | sample_table.skipped
    if unused_rows := [name for name in sample_table.metadata if name not in matched_rows]:
        reason = f"{len(unused_rows):,} row(s) match no sample here, and are not used: {', '.join(unused_rows[:5])}"
        read_report.notes.append(Diagnostic(sample_table.location, sample_table.location, reason))
    unmatched_names = [name for name in names if sample_table.match_name(name) is None]
    if len(unmatched_names) == len(names):
        reason = "none of its samples is a sample, folder or file name here"
    elif unmatched_names:
        reason = f"has no row for {len(unmatched_names):,} of the {len(names):,} samples, such as {unmatched_names[0]}"
    else:
        return
    read_report.warnings.append(Diagnostic(sample_table.location, sample_table.location, reason))


@dataclass
class _SourceReader:
    """Runs every reader on one source, and recursively on the archives in it."""

    read_report: ReadReport
    duplicate_detector: DuplicateDetector
    keep_duplicates: bool
    class_level: str

    def read_recursively(
        self, filesystem: FileSystem, sample_table: SampleTable | None, parent_depth: int = 0
    ) -> Iterator[Crop]:
        """Yield the crops of `filesystem`, then those of its archives. `parent_depth` counts the enclosing archives."""
        depth = parent_depth + isinstance(filesystem, ArchiveFileSystem)
        filesystem.warnings = self.read_report.warnings
        first_sample_index = len(self.read_report.samples)
        sample_table = resolve_sample_table(filesystem, sample_table, self.read_report)
        assigner = SampleAssigner(self.read_report, sample_table, is_stream=self.keep_duplicates)
        yield from assigner.assign_samples(self._run_readers(filesystem, depth))
        if sample_table:
            self._finalize_samples(filesystem, sample_table, first_sample_index)
        for file in list(filesystem.list_files_excluding(*IMAGE_SUFFIXES)):
            if archive := self._open_archive(filesystem, file, depth):
                filesystem.claim_file(file)
                for crop in self.read_recursively(archive, sample_table, depth):
                    crop.container_path = file.path
                    yield crop
        report_unused_files(filesystem, self.read_report)
        self.read_report.skipped += [
            Diagnostic(entry.source, entry.path or filesystem.name, entry.reason) for entry in filesystem.skipped
        ]

    def _run_readers(self, filesystem: FileSystem, depth: int) -> Iterator[Crop]:
        # Labels that are stored separately from their objects are indexed first.
        index_ifcb_annotations(filesystem)
        ecotaxa.index_annotations(filesystem)
        if not self.keep_duplicates:
            yield from self._read_imageless_exports(filesystem, depth)
        annotations = AnnotationIndex(filesystem)
        crop_iterators = [reader.read_crops(filesystem, self.read_report) for reader in READERS]
        crop_iterators.append(
            images.read_crops(filesystem, self.read_report, self.duplicate_detector, self.class_level)
        )
        for crops in crop_iterators:
            # A reader may add annotations before it yields its first crop.
            if (first_crop := next(crops, None)) is not None:
                has_annotations = bool(annotations)
                for crop in chain([first_crop], crops):
                    if has_annotations:
                        annotations.annotate_crop(crop, self.read_report)
                    yield crop

    def _read_imageless_exports(self, filesystem: FileSystem, depth: int) -> Iterator[Crop]:
        """Read the zipped EcoTaxa exports that have no images, so that their labels reach the other objects."""
        for file in [file for file in filesystem.list_files(".zip") if _ECOTAXA_EXPORT_NAME.search(file.path)]:
            archive = self._open_archive(filesystem, file, depth)
            if archive and not any(archive.list_files(*IMAGE_SUFFIXES, ".zip")) and ecotaxa.find_tables(archive):
                filesystem.claim_file(file)
                yield from self.read_recursively(archive, None, depth)

    def _finalize_samples(self, filesystem: FileSystem, sample_table: SampleTable, first_sample_index: int) -> None:
        """Apply `sample_table` to the samples from `first_sample_index` on, including those that have no objects."""
        for key, sample in list(self.read_report.samples.items())[first_sample_index:]:
            if sample_table.match_name(sample.name) in sample_table.skipped:
                del self.read_report.samples[key]
                filesystem.skip_file(sample.name, "marked as skip or as beads in the sample table")
            else:
                sample_table.apply_metadata(sample)

    def _open_archive(self, filesystem: FileSystem, file: FileEntry, depth: int) -> ArchiveFileSystem | None:
        """Open `file`, which is inside `depth` archives. Return None unless it is a readable archive."""
        archive_type = detect_archive_type(filesystem, file)
        if not archive_type:
            return None
        try:
            if depth >= MAX_ARCHIVE_DEPTH:
                raise UnreadableError(f"archives are nested more than {MAX_ARCHIVE_DEPTH} deep")
            archive = archive_type(f"{filesystem.name.rstrip('/')}/{file.path}", filesystem, file)
        except UnreadableError as error:
            filesystem.claim_file(file)
            filesystem.skip_file(file.path, str(error))
            return None
        if not self.keep_duplicates:
            archive.shared_database = filesystem.shared_database
        return archive
