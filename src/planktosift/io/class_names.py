"""Normalisation of names that differ only in letter case, spacing or Unicode form."""

import unicodedata
from functools import lru_cache


@lru_cache(4096)
def normalize_name(name: str) -> str:
    """Return the comparison key of `name`, which is equal for `Guinardia flaccida` and `guinardia_flaccida`."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


class LabelCanonicalizer:
    """Maps every spelling of a class to the first one seen. `replacements` records the labels that it changed."""

    def __init__(self) -> None:
        self._name_by_key: dict[str, str] = {}
        self.replacements: dict[str, str] = {}

    def canonicalize_label(self, label: str) -> str:
        name = self._name_by_key.setdefault(normalize_name(label), label)
        if name != label:
            self.replacements[label] = name
        return name
