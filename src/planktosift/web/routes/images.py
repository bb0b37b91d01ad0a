"""Images, their current answers, and the example images of classes."""

from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel

from planktosift.review.queue import open_queue_read_only
from planktosift.training_data.library import render_library_png
from planktosift.web.schemas import Json
from planktosift.web.serializers import serialize_answers, serialize_class
from planktosift.web.state import State

router = APIRouter()


class LabelsRequest(BaseModel):
    digests: list[str]


@router.get("/pictures/{digest}")
def get_image(state: State, digest: str) -> Response:
    """Return the PNG from the first of these that has it: the log, the queue, the library and the watched files."""
    with open_queue_read_only(state.workspace) as queue:
        record = queue.log.get_image_record(digest)
        png = (record and record.stored_image.png) or queue.get_png(digest)
    png = png or render_library_png(state.workspace, digest) or state.image_cache.get_png(digest)
    if not png:
        return Response(status_code=HTTPStatus.NOT_FOUND)
    return Response(png, headers={"Cache-Control": "private, max-age=86400"}, media_type="image/png")


@router.post("/labels")
def get_labels(state: State, request: LabelsRequest) -> Json:
    """Return the current answers of `digests`, and all classes with their aliases."""
    with state.open_queue() as (queue, catalogue):
        return {
            "seen": queue.log.get_head(),
            "answers": serialize_answers(queue, catalogue, request.digests),
            "classes": [{"name": name, "others": catalogue.taxa.get_aliases(name)} for name in catalogue.sorted_names],
        }


@router.get("/examples")
def get_examples(
    state: State,
    names: Annotated[list[str], Query(alias="name", max_length=20)],
    reference_digest: Annotated[str, Query(alias="like")] = "",
) -> list[Json]:
    """Return the classes `names`, with examples that resemble the queued image `reference_digest`."""
    with state.open_queue_read_only() as (queue, catalogue):
        items = queue.get_items([reference_digest])
        return [serialize_class(state, queue, catalogue, name, items) for name in names]
