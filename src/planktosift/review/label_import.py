"""Import of answers from a table of ids and labels, or from an EcoTaxa export."""

import sqlite3
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from planktosift.errors import InputError, UsageError
from planktosift.io.database import insert_rows
from planktosift.io.readers.answers import AnswerRecord, read_answers
from planktosift.io.temporary_database import create_temporary_database
from planktosift.labels.catalogue import ClassCatalogue
from planktosift.labels.editor import edit_taxa
from planktosift.labels.log import Answer, AnswerLog, ImageRecord
from planktosift.labels.review_queries import get_action_number
from planktosift.review.known_classes import find_champion, get_stored_classes, load_known_classes
from planktosift.review.matcher import AnswerMatcher
from planktosift.review.queue import open_queue
from planktosift.workspace.layout import Workspace

MAX_LISTED_IDS = 5
STAGING_SCHEMA = """CREATE TABLE staged (
    digest TEXT PRIMARY KEY, source, id, sample, reason, predicted, png, width, height, label)"""


@dataclass
class ImportResult:
    dry_run: bool
    recorded_count: int = 0
    unchanged_count: int = 0
    prediction_count: int = 0
    replacement_counts: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    """By (previous label, its author, new label)."""
    new_classes: list[str] = field(default_factory=list)
    new_junk_classes: list[str] = field(default_factory=list)
    unused_junk_labels: list[str] = field(default_factory=list)
    missing_ids: list[str] = field(default_factory=list)
    action_number: int | None = None
    """The number of the logged action, if any."""

    def format_summary(self) -> str:
        verb = "Would record" if self.dry_run else "Recorded"
        lines = [f"{verb} {self.recorded_count:,} answers; {self.unchanged_count:,} were in the log already."]
        if self.replacement_counts:
            lines.append(f"{self.replacement_counts.total():,} of them replace earlier answers:")
            lines.append(self.format_replacements())
        if self.prediction_count:
            lines.append(f"Skipped {self.prediction_count:,} rows that hold only the model's prediction.")
        if self.new_classes:
            lines.append(f"New classes: {', '.join(self.new_classes)}.")
        if self.new_junk_classes:
            lines.append(f"These taxa become junk in taxa.csv: {', '.join(self.new_junk_classes)}.")
        if self.unused_junk_labels:
            lines.append(f"No row has these --junk labels: {', '.join(self.unused_junk_labels)}.")
        if self.missing_ids:
            ids = _format_ids(self.missing_ids)
            lines.append(f"Not recorded, as no image has the id ({len(self.missing_ids):,}): {ids}.")
        if self.action_number:
            lines.append(f"To undo this: planktosift answers undo {self.action_number}")
        return "\n".join(lines)

    def format_replacements(self) -> str:
        return "\n".join(
            f"  {count:,} from {previous_label} (by {author}) to {label}"
            for (previous_label, author, label), count in self.replacement_counts.most_common()
        )


def import_labels(
    workspace: Workspace,
    path: str,
    sources: Sequence[str],
    junk_labels: Sequence[str],
    who: str,
    *,
    new: Sequence[str] = (),
    replace: bool = False,
    dry_run: bool = False,
) -> ImportResult:
    """Log the answers in the file `path` as one action by `who`: all of them or none.

    Args:
        sources: Locations that are searched for the ids before the queue is.
        junk_labels: Classes to mark as junk. Other new classes are taxa.
        new: Class names to accept although they look like a typo of a known name.
        replace: Allow the file to replace earlier answers.
        dry_run: Compute the result without writing it.
    """
    rows = read_answers(path)
    result = ImportResult(dry_run)
    bundle, _ = find_champion(workspace)
    with open_queue(workspace) as queue:
        matcher = AnswerMatcher(workspace, queue)
        answers = [row for row in rows if not matcher.is_prediction(row)]
        if not answers:
            raise InputError(
                f"{path}: its column label holds the model's predictions, which are not answers. "
                "Put the labels that you have checked in a column named answer."
            )
        result.prediction_count = len(rows) - len(answers)

        catalogue = load_known_classes(workspace, queue, bundle)
        previous_classes = dict(catalogue.is_junk_by_class)
        class_by_label = _resolve_labels(answers, catalogue, junk_labels, new)
        result.new_junk_classes = [
            name for name, was_junk in previous_classes.items() if catalogue.is_junk_by_class[name] != was_junk
        ]
        result.unused_junk_labels = [
            label for label in junk_labels if catalogue.resolve_name(label) not in class_by_label.values()
        ]

        search_locations = [path, *sources] if any(answer.has_image for answer in answers) else sources
        staging, result.missing_ids = _stage_answers(matcher, answers, search_locations, class_by_label)
        if len(result.missing_ids) == len(answers):
            raise InputError(
                f"{path}: none of its ids is in the review queue{' or in --source' if sources else ''} "
                f"({_format_ids(result.missing_ids)}). Name the images' folder or file with --source."
            )

        log_head = queue.log.get_head()
        labels = {row["digest"]: row["label"] for row in staging.execute("SELECT digest, label FROM staged")}
        changed_digests, result.replacement_counts = _compare_with_log(queue.log, catalogue, labels)
        result.recorded_count = len(changed_digests)
        result.unchanged_count = len(labels) - len(changed_digests)
        result.new_classes = sorted(set(labels.values()) - previous_classes.keys())
        if dry_run:
            return result
        if result.replacement_counts and not replace:
            raise UsageError(
                f"{path} would replace {result.replacement_counts.total():,} earlier answers:\n"
                f"{result.format_replacements()}\nNothing was recorded. To replace them, add --replace."
            )

        if changed_digests:
            staged_answers = _iter_staged_answers(staging, catalogue, changed_digests)
            action_id = queue.log.add_answers(staged_answers, who, origin="file", note=path, expected_head=log_head)
            result.action_number = get_action_number(queue.log, action_id)
        if result.new_junk_classes:
            with edit_taxa(workspace, get_stored_classes(queue, bundle)) as editor:
                for name in result.new_junk_classes:
                    editor.set_junk(name, is_junk=True)
        queue.sync_with_log()
    return result


def _resolve_labels(
    answers: list[AnswerRecord], catalogue: ClassCatalogue, junk_labels: Sequence[str], new_labels: Sequence[str]
) -> dict[str, str]:
    """Return the class name for each distinct label of `answers`, and add new classes to `catalogue`."""
    for label in new_labels:
        catalogue.add_class(catalogue.resolve_name(label))
    for label in junk_labels:
        catalogue.is_junk_by_class[catalogue.resolve_name(label)] = True
    class_by_label: dict[str, str] = {}
    for answer in answers:
        if answer.label in class_by_label:
            continue
        try:
            name = catalogue.resolve_name(answer.label)
        except UsageError as error:
            raise InputError(f"{answer.location}: {error}") from error
        if name not in catalogue and answer.is_typed and (similar_name := catalogue.find_typo_match(name)):
            raise InputError(
                f"{answer.location}: '{name}' is very like '{similar_name}'. Correct the spelling. "
                f'If it is a class of its own, add --new "{name}".'
            )
        catalogue.add_class(name)
        class_by_label[answer.label] = name
    return class_by_label


def _stage_answers(
    matcher: AnswerMatcher, answers: list[AnswerRecord], sources: Sequence[str], class_by_label: dict[str, str]
) -> tuple[sqlite3.Connection, list[str]]:
    """Return a temporary database of the matched images with their labels, and the ids that match no image.

    Staging on disk keeps the log's write transaction short.
    """
    staging = create_temporary_database(STAGING_SCHEMA)
    unmatched_answers = set(answers)
    for answer, record in matcher.match_images(answers, sources):
        unmatched_answers.discard(answer)
        label = class_by_label[answer.label]
        duplicate = staging.execute("SELECT id, label FROM staged WHERE digest = ?", [record.digest]).fetchone()
        if duplicate and duplicate["label"] != label:
            raise InputError(
                f"{answer.location}: {answer.id} is the same image as {duplicate['id']}, labelled {duplicate['label']}."
            )
        insert_rows(staging, "staged", [record.to_row() | {"label": label}], "REPLACE")
    return staging, [answer.id for answer in answers if answer in unmatched_answers]


def _compare_with_log(
    log: AnswerLog, catalogue: ClassCatalogue, labels: dict[str, str]
) -> tuple[set[str], Counter[tuple[str, str, str]]]:
    """Return the digests whose entry in `labels` is new or differs from the log, and the counts of replacements."""
    current_answers = log.get_current_answers(list(labels))
    changed_digests = labels.keys() - current_answers.keys()
    replacement_counts: Counter[tuple[str, str, str]] = Counter()
    for digest, current_answer in current_answers.items():
        current_label = catalogue.get_current_name(current_answer["label"])
        if current_label != labels[digest]:
            changed_digests.add(digest)
            replacement_counts[current_label, current_answer["who"], labels[digest]] += 1
    return changed_digests, replacement_counts


def _iter_staged_answers(
    staging: sqlite3.Connection, catalogue: ClassCatalogue, digests: Collection[str]
) -> Iterator[Answer]:
    for row in staging.execute("SELECT * FROM staged ORDER BY rowid"):
        if row["digest"] in digests:
            yield Answer(ImageRecord.from_row(row), row["label"], catalogue.is_junk_by_class[row["label"]])


def _format_ids(ids: list[str]) -> str:
    return ", ".join(ids[:MAX_LISTED_IDS]) + (", ..." if len(ids) > MAX_LISTED_IDS else "")
