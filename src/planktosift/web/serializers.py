"""The JSON for images, answers and classes, which all screens share."""

import json
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from planktosift.history.database import open_history
from planktosift.history.review_queries import list_object_samples
from planktosift.labels.actions import format_local_time
from planktosift.labels.catalogue import ClassCatalogue
from planktosift.labels.review_queries import list_images_with_labels
from planktosift.review.examples import find_nearest_examples
from planktosift.review.queue import ReviewQueue
from planktosift.training_data.library import read_library_table
from planktosift.web.schemas import Json
from planktosift.web.state import AppState
from planktosift.workspace.layout import Workspace

IMAGE_KEYS = ("digest", "width", "height", "id", "source", "sample", "reason", "verdict", "label", "confidence")
EXAMPLE_COUNT = 3

type ImageRow = sqlite3.Row | Mapping[str, Any]


def serialize_images(
    state: AppState, queue: ReviewQueue, catalogue: ClassCatalogue, rows: Iterable[ImageRow]
) -> list[Json]:
    """Return the `IMAGE_KEYS` that each of `rows` has, with its sample's metadata and its current `answer`.

    `label` is the model's prediction, and `answer` is a person's.
    """
    images = [{key: value for key, value in dict(row).items() if key in IMAGE_KEYS} for row in rows]
    digests = [image["digest"] for image in images]
    answers = serialize_answers(queue, catalogue, digests)
    sample_metadata = _load_sample_metadata(state, digests)
    for image in images:
        image |= sample_metadata.get(image["digest"], {})
        image["label"] = image.get("label") and catalogue.get_current_name(image["label"])
        image["answer"] = answers.get(image["digest"])
    return images


def serialize_answers(queue: ReviewQueue, catalogue: ClassCatalogue, digests: Sequence[str]) -> dict[str, Json]:
    """Return the current answer of each of `digests` that has one."""
    return {
        digest: {
            "label": catalogue.get_current_name(answer["label"]),
            "who": answer["who"],
            "time": format_local_time(answer["time"]),
        }
        for digest, answer in queue.log.get_current_answers(digests).items()
    }


def serialize_class(
    state: AppState, queue: ReviewQueue, catalogue: ClassCatalogue, name: str, items: Sequence[sqlite3.Row] = ()
) -> Json:
    """Return the class `name` with example images, which resemble the queue items `items` if any are given."""
    labels = list_stored_labels(catalogue, name)
    examples: Sequence[ImageRow] = (
        (find_nearest_examples(queue, labels, items, EXAMPLE_COUNT) if items else [])
        or list_images_with_labels(queue.log, labels, EXAMPLE_COUNT)
        or list_library_images(state.workspace, labels, EXAMPLE_COUNT)
    )
    return {
        "name": name,
        "junk": catalogue.is_junk_by_class.get(name, False),
        "examples": [{key: example[key] for key in ("digest", "width", "height")} for example in examples],
    }


def list_stored_labels(catalogue: ClassCatalogue, name: str) -> list[str]:
    """Return `name` and its aliases: the labels under which images of that class may be stored."""
    return [name, *catalogue.taxa.get_aliases(name)]


def list_library_images(workspace: Workspace, labels: Sequence[str], limit: int) -> list[Json]:
    table = read_library_table(workspace)
    table = table[table.label.isin(labels)].head(limit)
    sides = table.extent.astype(float).round()
    return table.assign(width=sides, height=sides).reset_index(names="digest").to_dict("records")


def _load_sample_metadata(state: AppState, digests: Sequence[str]) -> dict[str, Json]:
    """Return the sample's id (`number`), name, time and pixel size for each recorded object among `digests`."""
    if not state.workspace.history.exists():
        return {}
    with open_history(state.workspace) as connection:
        objects = list_object_samples(connection, digests)
    samples = state.get_sample_metadata()
    samples = samples[samples.index.isin([row["sample_id"] for row in objects])]
    sample_by_id = json.loads(samples.to_json(orient="index"))
    return {
        row["digest"]: {
            "number": row["sample_id"],
            "sample": sample["sample"],
            "time": sample["time"],
            "pixel_um": sample["pixel_um"] or row["pixel_um"] or sample["default_pixel_um"],
        }
        for row in objects
        if (sample := sample_by_id.get(str(row["sample_id"])))
    }
