"""The Taxa screen."""

from collections import Counter
from contextlib import AbstractContextManager
from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field

from planktosift.io.tables.reader import read_table
from planktosift.io.tables.values import infer_decimal_mark
from planktosift.labels.catalogue import ClassCatalogue
from planktosift.labels.editor import TaxaEditor, edit_taxa
from planktosift.labels.review_queries import list_images_with_labels
from planktosift.labels.taxa import parse_entry
from planktosift.training_data.library import LABEL_ISSUE_COLUMNS, get_label_issues_path, read_library_table
from planktosift.web.schemas import Json, NonNegativeInt
from planktosift.web.serializers import list_library_images, list_stored_labels, serialize_class, serialize_images
from planktosift.web.state import AppState, State

router = APIRouter()

MAX_LABEL_ISSUES = 200


class ClassChangeRequest(BaseModel):
    operation: Literal["rename", "merge", "separate"] = Field(alias="verb")
    name: str
    target_name: str = Field("", alias="to")


class TaxonEntryRequest(BaseModel):
    """A row of taxa.csv. The JSON keys are its normalised column names."""

    label: str
    kind: str
    parent: str
    scientific_name: str = Field(alias="scientificname")
    scientific_name_id: str = Field(alias="scientificnameid")
    limit_per_l: str
    carbon: str


@router.get("/taxa")
def list_taxa(state: State) -> Json:
    """Return all classes and groups, and a warning for each row of taxa.csv that matches no class."""
    with state.open_queue_read_only() as (queue, catalogue):
        taxa = catalogue.taxa
        groups = taxa.get_groups()
        library_sizes = Counter[str]()
        for label, image_count in read_library_table(state.workspace).label.value_counts().items():
            library_sizes[catalogue.get_current_name(label)] += image_count

        def serialize_taxon(name: str) -> Json:
            entry = taxa.get_entry(name)
            return serialize_class(state, queue, catalogue, name) | {
                "kind": _get_kind(catalogue, name),
                "parent": next(iter(taxa.get_ancestors(name)), ""),
                "members": groups.get(name, []),
                "others": taxa.get_aliases(name),
                "library": library_sizes[name],
                "scientific_name": entry.scientific_name,
                "scientific_name_id": entry.scientific_name_id,
                "limit_per_l": entry.limit_per_l,
                "carbon": entry.carbon,
            }

        names = sorted({*catalogue.is_junk_by_class, *groups}, key=str.casefold)
        return {
            "taxa": list(map(serialize_taxon, names)),
            "unmatched": taxa.describe_unmatched_rows(state.get_stored_classes(queue)),
        }


@router.get("/taxa/images")
def list_class_images(state: State, name: str, limit: NonNegativeInt) -> Json:
    """Return at most `limit` answered images, and at most `limit` library images, of the class `name`."""
    with state.open_queue_read_only() as (queue, catalogue):
        log_head = queue.log.get_head()
        labels = list_stored_labels(catalogue, name)
        return {
            "seen": log_head,
            "answered": serialize_images(state, queue, catalogue, list_images_with_labels(queue.log, labels, limit)),
            "library": serialize_images(state, queue, catalogue, list_library_images(state.workspace, labels, limit)),
        }


@router.get("/taxa/doubted")
def list_label_issues(state: State) -> Json:
    """Return the unanswered library images that `taxa check` has flagged, most suspect first."""
    path = get_label_issues_path(state.workspace)
    if not path.exists():
        return {"checked": False, "count": 0, "images": [], "seen": 0}
    library = read_library_table(state.workspace)
    issues = list(read_table(str(path), dict.fromkeys(LABEL_ISSUE_COLUMNS, ())))
    with state.open_queue_read_only() as (queue, catalogue):
        log_head = queue.log.get_head()
        answers = queue.log.get_current_answers([issue["digest"] for issue in issues])
        open_issues = [
            issue
            for issue in issues
            if issue["digest"] in library.index
            and issue["digest"] not in answers
            and catalogue.get_current_name(issue["label"]) != catalogue.get_current_name(issue["suggestion"])
        ]
        page = open_issues[:MAX_LABEL_ISSUES]
        sides = library.extent[[issue["digest"] for issue in page]].round().tolist()
        rows = ({**issue, "width": side, "height": side} for issue, side in zip(page, sides, strict=True))
        images = serialize_images(state, queue, catalogue, rows)
        for image, issue in zip(images, page, strict=True):
            image["suggestion"] = catalogue.get_current_name(issue["suggestion"])
    return {"checked": True, "count": len(open_issues), "images": images, "seen": log_head}


@router.post("/taxa/change")
def change_class(state: State, request: ClassChangeRequest) -> Json:
    with _open_editor(state) as editor:
        match request.operation:
            case "rename":
                message = editor.rename_class(request.name, request.target_name)
            case "merge":
                message = editor.merge_classes(request.name, request.target_name)
            case "separate":
                message = editor.separate_class(request.name)
    return {"message": message, "name": editor.taxa.get_current_name(request.name)}


@router.post("/taxa/describe")
def update_taxon_entry(state: State, request: TaxonEntryRequest) -> Json:
    cells = {column: text.strip() for column, text in request.model_dump(by_alias=True).items()}
    with _open_editor(state) as editor:
        message = editor.update_entry(parse_entry(cells, infer_decimal_mark([cells["limit_per_l"], cells["carbon"]])))
    return {"message": message}


def _get_kind(catalogue: ClassCatalogue, name: str) -> str:
    if name not in catalogue:
        return "group"
    return "junk" if catalogue.is_junk_by_class[name] else "taxon"


def _open_editor(state: AppState) -> AbstractContextManager[TaxaEditor]:
    with state.open_queue() as (queue, _):
        return edit_taxa(state.workspace, state.get_stored_classes(queue))
