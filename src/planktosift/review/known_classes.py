"""The classes of a workspace: those of the champion, of the answers and of taxa.csv."""

from contextlib import suppress

from planktosift.errors import PlanktosiftError
from planktosift.labels.catalogue import ClassCatalogue, load_catalogue
from planktosift.model.bundle import Bundle
from planktosift.registry.lookup import find_bundle
from planktosift.review.queue import ReviewQueue
from planktosift.workspace.layout import Workspace


def find_champion(workspace: Workspace) -> tuple[Bundle | None, str | None]:
    """Return the champion's bundle and version, or (None, None) if it cannot be loaded."""
    # Labelling must work before the first model, with a damaged bundle, and while the registry is unreachable.
    with suppress(PlanktosiftError):
        return find_bundle("champion", workspace.root)
    return None, None


def get_stored_classes(queue: ReviewQueue, bundle: Bundle | None) -> dict[str, bool]:
    """Return `is_junk` for the classes of the model and the answers, by stored name (before taxa.csv's renames)."""
    model_classes = bundle.is_junk_by_class if bundle else queue.get_model_classes()
    return model_classes | queue.get_answered_classes()


def load_known_classes(workspace: Workspace, queue: ReviewQueue, bundle: Bundle | None) -> ClassCatalogue:
    return load_catalogue(workspace, get_stored_classes(queue, bundle))
