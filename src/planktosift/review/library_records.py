"""Load library images as records for the answer log."""

from collections.abc import Iterator, Sequence

from planktosift.config.params_file import read_params
from planktosift.errors import InputError, PlanktosiftError
from planktosift.io.readers.answers import AnswerRecord
from planktosift.labels.log import ImageRecord
from planktosift.review.matcher import AnswerMatcher
from planktosift.review.queue import ReviewQueue
from planktosift.training_data.library import read_library_table
from planktosift.training_data.pack import resolve_source_location
from planktosift.workspace.layout import Workspace


def load_library_records(workspace: Workspace, queue: ReviewQueue, digests: Sequence[str]) -> Iterator[ImageRecord]:
    """Yield a record for each of `digests` that is in the library.

    The log stores images at their original size, so they are read from the source files and not the packed store.
    """
    table = read_library_table(workspace)
    answers = [
        AnswerRecord("the library", table.id[digest], "", has_image=True) for digest in digests if digest in table.index
    ]
    if not answers:
        return
    source = resolve_source_location(workspace, read_params(workspace.params))
    try:
        for _, record in AnswerMatcher(workspace, queue).match_images(answers, [source]):
            yield record
    except PlanktosiftError as error:
        raise InputError(f"To correct a label of the library, its files must be readable. {error}") from error
