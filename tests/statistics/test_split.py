from collections import Counter, defaultdict

import numpy as np
import pytest
from helpers import draw_image
from hypothesis import given
from hypothesis import strategies as st

from planktosift.imaging.digests import compute_image_digest
from planktosift.io.samples.groups import parse_capture_minute
from planktosift.statistics.split import assign_splits

FRACTIONS = {"test": 0.2, "calibration": 0.1}
IMAGE = st.tuples(st.integers(0, 150), st.one_of(st.just(""), st.integers(0, 40).map(str)))
IMAGES = st.lists(IMAGE, min_size=30, max_size=120).map(
    lambda rows: [("abc"[pixels % 3], str(pixels), group) for pixels, group in rows]
)


def split_images(images, seed=0, previous_splits=None):
    return assign_splits(
        *zip(*images, strict=True), fractions=FRACTIONS, seed=seed, previous_splits=previous_splits or {}
    )


def assert_disjoint(images, roles):
    roles_by_key = defaultdict(set)
    for (_, digest, group), role in zip(images, roles, strict=True):
        if role != "unused":
            roles_by_key["pixels", digest].add(role)
            roles_by_key["group", group or object()].add(role)
    assert all(len(roles) == 1 for roles in roles_by_key.values())


@given(IMAGES, st.integers(0, 9))
def test_splits_are_disjoint_and_every_class_trains(images, seed):
    roles = split_images(images, seed)
    assert_disjoint(images, roles)
    assert "unused" not in roles
    assert {image[0] for image, role in zip(images, roles, strict=True) if role == "train"} == {
        image[0] for image in images
    }


@given(IMAGES, IMAGES)
def test_new_images_keep_previous_splits(old, new):
    previous = split_images(old)
    after = split_images(old + new, previous_splits={image[1]: role for image, role in zip(old, previous, strict=True)})
    assert all(new_role in (old_role, "unused") for old_role, new_role in zip(previous, after, strict=False))
    assert all(new_role == "train" for old_role, new_role in zip(previous, after, strict=False) if old_role == "train")
    assert_disjoint(old + new, after)


@given(IMAGES)
def test_split_ignores_image_order(images):
    assert split_images(images) == split_images(images[::-1])[::-1]


def test_class_fractions_after_growth():
    images = [
        (label, f"{label}{index}", "")
        for label, size in {"big": 200, "mid": 20, "tiny": 3}.items()
        for index in range(size)
    ]
    roles = split_images(images)
    assert Counter(zip((image[0] for image in images), roles, strict=True)) == {
        ("big", "train"): 140, ("big", "test"): 40, ("big", "calibration"): 20,
        ("mid", "train"): 14, ("mid", "test"): 4, ("mid", "calibration"): 2,
        ("tiny", "train"): 3,
    }  # fmt: skip
    assert split_images(images, seed=1) != roles
    previous_splits = {image[1]: role for image, role in zip(images, roles, strict=True)}
    extended_roles = split_images(
        images + [("tiny", f"new{index}", "") for index in range(17)], previous_splits=previous_splits
    )
    assert extended_roles[: len(roles)] == roles
    assert Counter(extended_roles[len(roles) :]) == {"train": 11, "test": 4, "calibration": 2}


def test_large_groups_fill_every_split():
    images = [("ab"[index % 2], str(index), str(index // 40)) for index in range(120)]
    assert Counter(split_images(images)) == {"train": 40, "calibration": 40, "test": 40}


@pytest.mark.parametrize(
    ("name", "minute"),
    [
        ("a/CAM-0P5X-1570543372901157-3725350526242-001629.jpeg", "201910081402"),
        ("D20130526T095207_IFCB013_00099.png", "201305260952"),
        ("2021-05-30_11-22-59_7.png", "202105301122"),
        ("20210530112259/8a1e00f25788cb2e.jpg", ""),
        ("f1570543372a.jpg", ""),
        ("00001234.png", ""),
    ],
)
def test_parse_capture_minute(name, minute):
    assert parse_capture_minute(name) == minute


def test_image_digest_invariance():
    image = draw_image()
    copies = [image, np.rot90(image), image[::-1], image.T, np.dstack([image] * 3)]
    assert len({compute_image_digest(np.ascontiguousarray(copy)) for copy in copies}) == 1
    previous = compute_image_digest(image)
    image[0, 0] += 1
    assert compute_image_digest(image) != previous
