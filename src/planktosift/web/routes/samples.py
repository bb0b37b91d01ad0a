"""The Samples screen: the list of samples, one sample's images, sign-off, and nearest neighbours."""

import pandas as pd
from fastapi import APIRouter
from pydantic import BaseModel, Field

from planktosift.abundance.series import Series
from planktosift.errors import UsageError
from planktosift.history.database import open_history
from planktosift.history.nearest_neighbours import find_nearest_neighbours
from planktosift.labels.actions import format_local_time
from planktosift.labels.log import Answer, SignOff
from planktosift.web.routes.answers import find_image_records
from planktosift.web.sample_tables import SampleFilter, fill_stations, list_filter_options, list_notices, serialize_rows
from planktosift.web.schemas import ActionRequest, Json, NonNegativeInt
from planktosift.web.serializers import serialize_images
from planktosift.web.state import State

router = APIRouter()

PAGE_SIZE = 100
# A larger sample is shown one class at a time, with at most this many of its images.
MAX_IMAGES = 1500
# The number of images per class in the overview of a larger sample.
PREVIEW_IMAGES = 24
NEIGHBOUR_COUNT = 120
# Candidates are objects that are counted as another class, but may belong to the requested one.
MAX_CANDIDATES = 120
MIN_CANDIDATE_PROBABILITY = 0.02
ALTERNATIVE_COUNT = 4
ESTIMATE_COLUMNS = [f"adjusted{bound}{unit}" for unit in ("", "_per_l") for bound in ("", "_low", "_high")]


class SampleListRequest(SampleFilter):
    name: str = ""
    """A case-insensitive substring of the sample name."""
    offset: NonNegativeInt = Field(0, alias="skip")


class SampleRequest(BaseModel):
    sample_id: int = Field(alias="number")
    label: str = ""
    """The class or group to show. Empty means all."""


class SignOffRequest(ActionRequest):
    sample_id: int = Field(alias="number")
    label: str | None
    """None signs off the whole sample."""
    digests_by_class: dict[str, list[str]] = Field(alias="shown")
    """The unanswered images that the user has seen, by the class under which they were shown."""


class NeighboursRequest(BaseModel):
    digest: str


@router.post("/samples")
def list_samples(state: State, request: SampleListRequest) -> Json:
    """Return one page of the samples that match `request`, newest first."""
    with state.open_updated_series() as series:
        samples = fill_stations(series.samples)
        sign_offs = series.log.list_sign_offs()
    matches = request.filter_samples(samples)[::-1]
    matches = matches[matches["sample"].str.contains(request.name, case=False, regex=False)]
    page = matches[request.offset : request.offset + PAGE_SIZE]
    notices = list_notices(state.workspace, page)
    rows = serialize_rows(page.reset_index())
    for row in rows:
        sample_sign_offs = _select_sign_offs(sign_offs, row)
        row["signed_by"] = next((sign_off.who for sign_off in sample_sign_offs if sign_off.label is None), None)
        row["signed_classes"] = len({sign_off.label for sign_off in sample_sign_offs} - {None})
        row["notices"] = sorted({notice["kind"] for notice in notices if notice["number"] == row["number"]})
    return {"samples": rows, "count": len(matches)} | list_filter_options(samples)


@router.post("/sample/counts")
def get_sample_counts(state: State, request: SampleRequest) -> Json:
    with state.open_updated_series() as series:
        return _serialize_counts(series, request.sample_id)


@router.post("/sample")
def get_sample(state: State, request: SampleRequest) -> Json:
    """Return a sample's counts and images. Images are ordered by ascending probability, answered ones last."""
    sample_id = request.sample_id
    with state.open_queue() as (queue, catalogue), state.open_updated_series() as series:
        log_head = queue.log.get_head()
        sample = _serialize_sample(series, sample_id)
        label = catalogue.get_current_name(request.label)
        if label and label not in series.kinds:
            raise UsageError(f"No class is named {label}.")
        probabilities = series.compute_probabilities(sample_id)
        members, candidates = _select_objects(series, series.read_objects(sample_id), probabilities, label)

        objects = pd.concat([members, candidates])
        state.image_cache.plan_prefetch(objects.sort_values("likeliest", kind="stable").digest.tolist())
        images = serialize_images(state, queue, catalogue, objects[["digest", "id"]].to_dict("records"))
        top_columns = (-probabilities.loc[objects.index].to_numpy()).argsort(1)[:, :ALTERNATIVE_COUNT]
        top_classes = probabilities.columns.to_numpy()[top_columns].tolist()
        for image, row, class_names in zip(images, serialize_rows(objects), top_classes, strict=True):
            image |= {key: row[key] for key in ("likeliest", "probability", "length_um")}
            image["alternatives"] = [name for name in class_names if name != series.unknown]
            # An answer that is not in the log is a label that was validated in EcoTaxa.
            image["validated"] = None if image["answer"] else row["answer"]
        return _serialize_counts(series, sample_id) | {
            "seen": log_head,
            "sample": sample,
            "label": label,
            "notices": list_notices(state.workspace, series.samples.loc[[sample_id]]),
            "images": images[: len(members)],
            "candidates": images[len(members) :],
        }


@router.post("/sample/sign")
def sign_off_sample(state: State, request: SignOffRequest) -> Json:
    """Answer the images that were shown, and return the number that remain unanswered as `left`.

    The action is a sign-off only if that number is 0.
    """
    with state.open_queue() as (queue, catalogue), state.open_updated_series() as series:
        sample = _serialize_sample(series, request.sample_id)
        objects = series.read_objects(request.sample_id)
        label = request.label and catalogue.get_current_name(request.label)
        label_by_digest = {
            digest: catalogue.get_current_name(name)
            for name, digests in request.digests_by_class.items()
            for digest in digests
        }
        has_known_classes = all(name in catalogue for name in label_by_digest.values())
        if not (has_known_classes and label_by_digest.keys() <= set(objects.digest)):
            raise UsageError("This sample or its classes have changed. Reload the page.")
        is_unanswered = objects.answer.isna() & ~objects.digest.isin(list(label_by_digest))
        if label:
            is_unanswered &= objects.likeliest == label
        unanswered_count = int(is_unanswered.sum())
        if not queue.log.has_action(request.action_id) and (label_by_digest or not unanswered_count):
            records = find_image_records(state, queue, list(label_by_digest))
            answers = [
                Answer(record, name, catalogue.is_junk_by_class[name])
                for record, name in zip(records, label_by_digest.values(), strict=True)
            ]
            queue.log.add_answers(
                answers,
                request.user_name,
                origin="page" if unanswered_count else "sign-off",
                note=", ".join(filter(None, [sample["sample"], label])),
                action=request.action_id,
                expected_head=request.expected_head,
                sign_off=None if unanswered_count else SignOff(sample["source"], sample["sample"], label),
            )
    return {"left": unanswered_count}


@router.post("/similar")
def find_similar_images(state: State, request: NeighboursRequest) -> Json:
    """Update the neighbour index, and return the image `digest` followed by its nearest neighbours."""
    with state.open_queue() as (queue, catalogue), open_history(state.workspace) as connection:
        log_head = queue.log.get_head()
        neighbours = find_nearest_neighbours(state.workspace, connection, request.digest, NEIGHBOUR_COUNT)
        rows = [{"digest": request.digest}, *({"digest": match.digest, "id": match.id} for match in neighbours)]
        state.image_cache.plan_prefetch([row["digest"] for row in rows])
        return {"seen": log_head, "images": serialize_images(state, queue, catalogue, rows)}


def _select_objects(
    series: Series, objects: pd.DataFrame, probabilities: pd.DataFrame, label: str
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows of `objects` to show as members of `label` (all classes if it is empty), and as candidates."""
    classes = series.classes
    objects = objects.sort_values("probability", kind="stable").sort_values("answer", key=pd.notna, kind="stable")
    is_member = objects.likeliest.isin(classes.groups.get(label, [label])) if label else objects.digest.notna()
    limit = MAX_IMAGES if is_member.sum() <= MAX_IMAGES or label in classes.columns else PREVIEW_IMAGES
    members = objects[is_member].groupby("likeliest").head(limit)
    if label not in classes.taxa:
        return members, objects[:0]
    top_probabilities = probabilities[label][~is_member & objects.answer.isna()].nlargest(MAX_CANDIDATES)
    return members, objects.loc[top_probabilities.index[top_probabilities >= MIN_CANDIDATE_PROBABILITY]]


def _select_sign_offs(sign_offs: list[SignOff], sample: Json) -> list[SignOff]:
    """Return those of `sign_offs` (oldest first) that belong to `sample`, newest first."""
    key = sample["source"], sample["sample"]
    return [sign_off for sign_off in reversed(sign_offs) if (sign_off.source, sign_off.sample) == key]


def _serialize_sample(series: Series, sample_id: int) -> Json:
    if sample_id not in series.samples.index:
        raise UsageError(f"There is no sample number {sample_id}. It may have been excluded, or is still being read.")
    return serialize_rows(fill_stations(series.samples.loc[[sample_id]]).reset_index())[0]


def _serialize_counts(series: Series, sample_id: int) -> Json:
    """Return the sample's sign-offs and, per class, its estimate and its numbers of all and of unanswered images."""
    sample = _serialize_sample(series, sample_id)
    objects = series.read_objects(sample_id)
    counts = series.read_counts([sample_id])[["label", "kind", *ESTIMATE_COLUMNS]]
    for column, subset in {"images": objects, "open": objects[objects.answer.isna()]}.items():
        counts[column] = counts.label.map(subset.likeliest.value_counts()).fillna(0).astype(int)
    sign_offs = [
        {
            "label": sign_off.label and series.classes.table.get_current_name(sign_off.label),
            "who": sign_off.who,
            "time": format_local_time(sign_off.time),
            "action": sign_off.action,
        }
        for sign_off in _select_sign_offs(series.log.list_sign_offs(), sample)
    ]
    return {"counts": serialize_rows(counts), "sign_offs": sign_offs}
