"""A stratified split that keeps duplicates and groups together, and never reassigns an image."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from planktosift.io.samples.groups import find_connected_groups

# In descending order of how much a model sees of them.
SPLITS = ("train", "calibration", "test")
ANOMALY_ROLES = ("particle", "novel")
HELD_OUT_ROLES = (*SPLITS[1:], *ANOMALY_ROLES)
UNUSED_ROLE = "unused"
# Answers to questions that were drawn at random, which only evaluate models.
AUDIT_ROLE = "audit"


@dataclass
class _Component:
    """Images that share pixels or a group, and so belong to one split."""

    split: str = "train"
    is_assigned: bool = False
    image_indices: list[int] = field(default_factory=list)
    label_counts: Counter[str] = field(default_factory=Counter)


def assign_splits(
    labels: Sequence[str],
    digests: Sequence[str],
    groups: Sequence[str],
    *,
    fractions: Mapping[str, float],
    seed: int,
    previous_splits: Mapping[str, str],
    fill_every_split: bool = True,
) -> list[str]:
    """Return the split of each image.

    `fractions` gives each held-out split's target fraction of every class. `previous_splits` maps digests to their
    existing splits. Where a new image connects two of those, the held-out images become UNUSED_ROLE.
    """
    components: dict[int, _Component] = defaultdict(_Component)
    for index, component_id in enumerate(find_connected_groups(digests, groups)):
        components[component_id].image_indices.append(index)
    for component in components.values():
        previous_by_index = {index: previous_splits.get(digests[index]) for index in component.image_indices}
        if splits := [split for split in previous_by_index.values() if split is not None]:
            component.split = min(splits, key=SPLITS.index)
            component.is_assigned = True
        component.image_indices = [
            index for index, split in previous_by_index.items() if split in (None, component.split)
        ]
        component.label_counts.update(labels[index] for index in component.image_indices)

    def compute_hash_rank(component: _Component) -> bytes:
        return hashlib.sha256(f"{seed} {min(digests[index] for index in component.image_indices)}".encode()).digest()

    _fill_held_out_splits(sorted(components.values(), key=compute_hash_rank), fractions, fill_every_split)
    roles = [UNUSED_ROLE] * len(labels)
    for component in components.values():
        for index in component.image_indices:
            roles[index] = component.split
    return roles


def _fill_held_out_splits(components: list[_Component], fractions: Mapping[str, float], fill_every_split: bool) -> None:
    """Move unassigned `components` out of training wherever that brings the classes closer to `fractions`."""
    class_sizes: Counter[str] = Counter()
    counts_by_split: dict[str, Counter[str]] = {split: Counter() for split in SPLITS}
    for component in components:
        class_sizes.update(component.label_counts)
        counts_by_split[component.split].update(component.label_counts)

    def is_movable(component: _Component) -> bool:
        return not component.is_assigned and all(
            counts_by_split["train"][label] > count for label, count in component.label_counts.items()
        )

    def compute_move_cost(component: _Component, split: str) -> float:
        """Return the change in the sum over classes of (count - target)^2 / class size."""
        return sum(
            count
            * (count + 2 * (counts_by_split[split][label] - int(fractions[split] * class_sizes[label])))
            / class_sizes[label]
            for label, count in component.label_counts.items()
        )

    def move_component(component: _Component, split: str) -> None:
        counts_by_split["train"].subtract(component.label_counts)
        counts_by_split[split].update(component.label_counts)
        component.split = split
        component.is_assigned = True

    for split in (split for split in SPLITS[1:] if fractions.get(split)):
        for component in components:
            if is_movable(component) and compute_move_cost(component, split) < 0:
                move_component(component, split)
        # With a few large groups, every move overshoots the target. An oversized split is better than an empty one.
        if fill_every_split and not counts_by_split[split] and (movable := list(filter(is_movable, components))):
            move_component(min(movable, key=lambda component: compute_move_cost(component, split)), split)
