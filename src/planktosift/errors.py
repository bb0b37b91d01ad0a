"""Errors that a user can fix. The command line, the flows and the app show their message without a traceback."""

import difflib
from collections.abc import Iterable

MAX_LISTED_NAMES = 20


class PlanktosiftError(Exception):
    """Base class of this package's errors. The message names the cause and the remedy."""


class UsageError(PlanktosiftError):
    """An argument or a request is invalid, such as an unknown class name or an option out of range."""


class ConfigurationError(PlanktosiftError):
    """A setting in params.yaml is invalid, or needs a library or device that is not available."""


class InputError(PlanktosiftError):
    """A source, a table or another input file is missing, malformed or ambiguous."""


class UnreadableError(InputError):
    """One object cannot be read. Readers skip it, and report the message as the reason."""


class StorageError(PlanktosiftError):
    """A read or write failed on a disk, in a database or in S3, or would overwrite data."""


class WorkspaceError(PlanktosiftError):
    """The workspace is missing, is of a later release, or lacks the results of an earlier step."""


class ModelError(PlanktosiftError):
    """A bundle or a registered version is missing, damaged, incompatible, or refused by the gate."""


class JobError(PlanktosiftError):
    """A stage, a training run, a worker or a server failed."""


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that offers the valid name closest to `name`, or lists valid names if none is close."""
    names = sorted(valid_names)
    name_by_casefold = {valid_name.casefold(): valid_name for valid_name in names}
    if matches := difflib.get_close_matches(name.casefold(), name_by_casefold, n=1):
        return f"Did you mean '{name_by_casefold[matches[0]]}'?"
    return f"Choose from: {', '.join(names[:MAX_LISTED_NAMES])}{', ...' if len(names) > MAX_LISTED_NAMES else ''}."
