"""Saving and undoing answers, from any screen."""

from collections.abc import Sequence
from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field

from planktosift.errors import InputError, UsageError
from planktosift.labels.catalogue import ClassCatalogue
from planktosift.labels.log import Answer, ImageRecord
from planktosift.review.library_records import load_library_records
from planktosift.review.queue import ReviewQueue
from planktosift.web.schemas import ActionRequest, Json, UserRequest
from planktosift.web.state import AppState, State

router = APIRouter()


class AnswerRequest(ActionRequest):
    digests: list[str] = Field(min_length=1)
    label: str | None
    """None skips the images."""
    new_class_kind: Literal["taxon", "junk"] | None = Field(None, alias="new")
    """Required if `label` is not a class yet."""


class UndoRequest(UserRequest):
    action_id: str = Field(alias="action")


class NameRequest(BaseModel):
    name: str


@router.post("/answers")
def save_answers(state: State, request: AnswerRequest) -> Json:
    with state.open_queue() as (queue, catalogue):
        label = None if request.label is None else catalogue.resolve_name(request.label)
        if not queue.log.has_action(request.action_id):
            is_junk = label is not None and _resolve_is_junk(catalogue, label, request.new_class_kind)
            answers = [Answer(record, label, is_junk) for record in find_image_records(state, queue, request.digests)]
            queue.log.add_answers(
                answers, request.user_name, action=request.action_id, expected_head=request.expected_head
            )
    return {"label": label}


@router.post("/names")
def resolve_class_name(state: State, request: NameRequest) -> Json:
    """Return the normalised `name`, whether that class `exists`, and the class of which it may be a typo (`like`)."""
    with state.open_queue() as (_, catalogue):
        name = catalogue.resolve_name(request.name)
        return {"name": name, "exists": name in catalogue, "like": catalogue.find_typo_match(name)}


@router.post("/undo")
def undo_action(state: State, request: UndoRequest) -> Json:
    with state.open_queue() as (queue, _):
        if not queue.log.has_action(request.action_id):
            return {"message": "That answer was never saved, so there was nothing to undo."}
        queue.log.undo_action(request.action_id, request.user_name)
        superseded_count = queue.log.count_superseded_labels(request.action_id)
    if superseded_count:
        return {"message": f"Undone. {superseded_count:,} of its images keep an answer that was given later."}
    return {"message": "Undone."}


def find_image_records(state: AppState, queue: ReviewQueue, digests: Sequence[str]) -> list[ImageRecord]:
    """Return a record for each of `digests`, from the queue, the log, the watched files or the library.

    Raise InputError if any image is unreadable.
    """
    records = {
        digest: record
        for digest in digests
        if (record := queue.get_image_record(digest) or queue.log.get_image_record(digest))
    }
    records |= state.image_cache.get_records([digest for digest in digests if digest not in records])
    if library_digests := [digest for digest in digests if digest not in records]:
        records |= {record.digest: record for record in load_library_records(state.workspace, queue, library_digests)}
    if unreadable_count := len(set(digests) - records.keys()):
        raise InputError(f"Nothing was saved, as {unreadable_count:,} of these images cannot be read any more.")
    return [records[digest] for digest in digests]


def _resolve_is_junk(catalogue: ClassCatalogue, label: str, new_class_kind: str | None) -> bool:
    """Return whether `label` is junk. Raise UsageError if `new_class_kind` is missing, or contradicts `catalogue`."""
    if label not in catalogue and not new_class_kind:
        raise UsageError(f"No class is named {label}. Type the name, and choose “New class”.")
    is_junk = catalogue.is_junk_by_class.get(label, new_class_kind == "junk")
    if new_class_kind and is_junk != (new_class_kind == "junk"):
        raise UsageError(f"{label} exists, as {'junk' if is_junk else 'a taxon'}. You can change that under Taxa.")
    return is_junk
