"""The class catalogue: the classes of a workspace, and the normalization and resolution of their names."""

import re
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

from planktosift.errors import UsageError
from planktosift.io.filesystems.base import normalize_unicode
from planktosift.labels.taxa import CLASS_KINDS, Taxa, read_taxa
from planktosift.workspace.layout import Workspace

MAX_NAME_LENGTH = 200
MIN_TYPO_WORD_LENGTH = 5


@dataclass
class ClassCatalogue:
    is_junk_by_class: dict[str, bool]
    """By current name, after the renames and merges in `taxa`."""
    taxa: Taxa

    @classmethod
    def from_classes(cls, stored_classes: Mapping[str, bool], taxa: Taxa, *, include_listed: bool = True) -> Self:
        """Build the catalogue from `stored_classes`, which maps the labels of a model or of answers to is_junk.

        With `include_listed`, each row of `taxa` of the kind taxon or junk also adds a class.
        """
        entries = taxa.entries if include_listed else {}
        listed_classes = {label: False for label, entry in entries.items() if entry.kind in CLASS_KINDS}
        return cls(taxa.resolve_classes(listed_classes | dict(stored_classes)), taxa)

    def __contains__(self, name: object) -> bool:
        return name in self.is_junk_by_class

    @property
    def sorted_names(self) -> list[str]:
        """All class names, sorted case-insensitively for display."""
        return sorted(self.is_junk_by_class, key=str.casefold)

    @property
    def taxon_names(self) -> list[str]:
        return sorted(name for name, is_junk in self.is_junk_by_class.items() if not is_junk)

    @property
    def junk_names(self) -> list[str]:
        return sorted(name for name, is_junk in self.is_junk_by_class.items() if is_junk)

    def get_current_name(self, stored_label: str) -> str:
        """Return the name that a label of a model or an answer has after renames and merges."""
        return self.taxa.get_current_name(stored_label)

    def resolve_name(self, user_input: str) -> str:
        """Return the current name of the class that matches `user_input` by `is_same_name`.

        Without a match, return the normalized input, which names a new class.
        """
        labels = [*self.is_junk_by_class, *self.taxa.entries]
        if user_input in labels:
            return self.get_current_name(user_input)
        name = normalize_name(user_input)
        tokens = tokenize_name(name)
        return self.get_current_name(next((label for label in labels if tokenize_name(label) == tokens), name))

    def find_typo_match(self, name: str) -> str | None:
        """Return the class of which `name` is probably a misspelling."""
        return find_typo_match(name, self.is_junk_by_class)

    def add_class(self, name: str, is_junk: bool = False) -> None:
        """Add a class in memory, unless it exists."""
        self.is_junk_by_class.setdefault(name, is_junk)


def load_catalogue(
    workspace: Workspace, *class_maps: Mapping[str, bool], include_listed: bool = True
) -> ClassCatalogue:
    """Build the catalogue from taxa.csv and `class_maps`, each from stored label to is_junk. Later maps override."""
    stored_classes = {label: is_junk for class_map in class_maps for label, is_junk in class_map.items()}
    return ClassCatalogue.from_classes(stored_classes, read_taxa(workspace), include_listed=include_listed)


def normalize_name(user_input: str) -> str:
    """Return `user_input` in NFC with whitespace collapsed. Raise UsageError if that is not a valid class name."""
    name = normalize_unicode(" ".join(user_input.split()))
    has_control_character = any(unicodedata.category(character) in ("Cc", "Cs") for character in name)
    if not name or len(name) > MAX_NAME_LENGTH or has_control_character:
        raise UsageError(f"{user_input[:40]!r} is no class name. Use 1 to {MAX_NAME_LENGTH} printable characters.")
    return name


def tokenize_name(name: str) -> list[str]:
    """Split `name` into case-folded words without accents, at spaces, underscores, dots and inner hyphens."""
    folded_name = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", name.casefold()))
    return re.sub(r"[_.]|(?<=\w)-(?=\w)", " ", folded_name).split() or [folded_name]


def is_same_name(first: str, second: str) -> bool:
    """Return whether two names differ only in case, accents or word separators."""
    return tokenize_name(first) == tokenize_name(second)


def find_typo_match(name: str, candidates: Collection[str]) -> str | None:
    """Return the first candidate that differs from `name` only in word boundaries, or by one typo in one word."""
    words = _tokenize_camel_case(name)
    for candidate in candidates:
        candidate_words = _tokenize_camel_case(candidate)
        if len(candidate_words) == len(words):
            differences = [pair for pair in zip(words, candidate_words, strict=True) if pair[0] != pair[1]]
            if len(differences) == 1 and _is_single_typo(*differences[0]):
                return candidate
        elif "".join(candidate_words) == "".join(words):
            return candidate
    return None


def _tokenize_camel_case(name: str) -> list[str]:
    """Tokenize `name`, also splitting before a capital letter, as in stageIV."""
    return tokenize_name(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))


def _is_single_typo(first: str, second: str) -> bool:
    """Return whether two different words are one insertion, deletion, substitution or transposition apart."""
    # Class lists distinguish related classes by a short word, a number or a final letter.
    is_short = max(len(first), len(second)) < MIN_TYPO_WORD_LENGTH
    if is_short or not (first + second).isalpha() or first[:-1] == second[:-1]:
        return False
    while first[:1] == second[:1]:
        first = first[1:]
        second = second[1:]
    transposed = first[1:2] + first[:1] + first[2:]
    return second in (first[1:], transposed) or second[1:] in (first, first[1:])
