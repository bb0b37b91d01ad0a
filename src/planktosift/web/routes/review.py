"""The Review screen."""

from fastapi import APIRouter
from pydantic import Field

from planktosift.review.batches import BatchOrder, ReviewBatch, select_next_batch
from planktosift.review.queue import ReviewQueue
from planktosift.web.schemas import Json, UserRequest
from planktosift.web.serializers import serialize_class, serialize_images
from planktosift.web.state import State

router = APIRouter()


class BatchRequest(UserRequest):
    order: BatchOrder = "quick"
    deferred_digests: tuple[str, ...] = Field((), alias="later")
    """These are shown only when nothing else is pending."""
    rejected_labels: dict[str, list[str]] = Field(alias="refused", default_factory=dict)
    """By digest, the suggestions that this user has rejected."""
    digests: tuple[str, ...] = ()
    """With `suggestions`, the batch to restore after an undo."""
    suggestions: tuple[str, ...] = ()


@router.post("/review")
def lease_batch(state: State, request: BatchRequest) -> Json:
    """Select a batch that no other user has open, and lease it to this user."""
    with state.open_queue() as (queue, catalogue):
        log_head = queue.log.get_head()
        with state.leases.lock:
            leased_digests = state.leases.get_digests_of_others(request.user_name)
            suggestions = list(map(catalogue.get_current_name, request.suggestions))
            batch = ReviewBatch(queue.get_items(request.digests), suggestions)
            for excluded_digests in (leased_digests | set(request.deferred_digests), leased_digests):
                if not batch.items:
                    batch = select_next_batch(
                        queue, catalogue, request.order, excluded_digests, request.rejected_labels
                    )
            state.leases.acquire(request.user_name, [item["digest"] for item in batch.items])
        return _serialize_progress(queue) | {
            "seen": log_head,
            "has_guess": batch.is_confident,
            "images": serialize_images(state, queue, catalogue, batch.items),
            "suggestions": [serialize_class(state, queue, catalogue, name, batch.items) for name in batch.suggestions],
        }


@router.get("/progress")
def get_progress(state: State) -> Json:
    with state.open_queue_read_only() as (queue, _):
        return _serialize_progress(queue)


@router.post("/sync")
def sync_queue(state: State) -> Json:
    """Apply the answers of other processes to the queue. The browser calls this before it renders a screen."""
    state.sync_queue()
    return {}


def _serialize_progress(queue: ReviewQueue) -> Json:
    pending_count = queue.count_pending()
    return {"waiting": pending_count, "done": queue.count_enqueued() - pending_count}
