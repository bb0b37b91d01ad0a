"""The Answers screen: the logged actions, and the state of the model."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel

from planktosift.io.json_files import read_json
from planktosift.labels.actions import Action, list_actions
from planktosift.labels.review_queries import (
    count_action_labels,
    list_action_authors,
    list_action_days,
    list_action_images,
)
from planktosift.web.schemas import Json, NonNegativeInt
from planktosift.web.serializers import list_stored_labels, serialize_images
from planktosift.web.state import State

router = APIRouter()

PAGE_SIZE = 12
DEFAULT_IMAGE_LIMIT = 40


class ActionQuery(BaseModel):
    """An empty or zero field matches every action."""

    day: str = ""
    who: str = ""
    label: str = ""
    action: str = ""
    before: NonNegativeInt = 0
    """Only actions with a lower number are listed."""
    limit: NonNegativeInt = 0
    """The maximum number of images per action. 0 means `DEFAULT_IMAGE_LIMIT`."""


@router.get("/answers")
def get_actions(state: State, query: Annotated[ActionQuery, Query()]) -> Json:
    """Return one page of the actions that match `query`, newest first, and the options of the filters."""
    with state.open_queue_read_only() as (queue, catalogue):
        log = queue.log
        log_head = log.get_head()
        labels = list_stored_labels(catalogue, query.label) if query.label else None
        actions = list_actions(
            log,
            limit=PAGE_SIZE + 1,
            before=query.before,
            action=query.action,
            day=query.day,
            who=query.who,
            labels=labels,
        )

        def serialize_action(action: Action) -> Json:
            image_rows = list_action_images(log, action.action, labels, query.limit or DEFAULT_IMAGE_LIMIT)
            return {
                "number": action.number,
                "action": action.action,
                "time": action.time,
                "who": action.who,
                "origin": action.origin,
                "note": action.note,
                "undone_by": action.undone_by,
                "images": action.images,
                "label_counts": [
                    {"label": label and catalogue.get_current_name(label), "images": image_count}
                    for label, image_count in count_action_labels(log, action.action, labels).items()
                ],
                "pictures": serialize_images(state, queue, catalogue, image_rows),
            }

        return {
            "seen": log_head,
            "actions": list(map(serialize_action, actions[:PAGE_SIZE])),
            "more": len(actions) > PAGE_SIZE,
            "days": list_action_days(log),
            "people": list_action_authors(log),
            "classes": sorted(set(map(catalogue.get_current_name, queue.get_answered_classes())), key=str.casefold),
        }


@router.get("/model")
def get_model_summary(state: State) -> Json:
    """Return the champion, the number of labels given since the last round, and the contents of accuracy.json."""
    bundle, version = state.get_champion(refresh=True)
    head_path = state.workspace.learned_log_head
    learned_head = int(head_path.read_text()) if head_path.exists() else 0
    with state.open_queue_read_only() as (queue, _):
        new_label_count = queue.log.count_labels_since(learned_head)
    accuracy_path = state.workspace.counts / "accuracy.json"
    return {
        "champion": bundle and {"version": version, "classes": len(bundle.classes)},
        "new_labels": new_label_count,
        "accuracy": read_json(accuracy_path) if accuracy_path.exists() else None,
    }
