"""Validate a data set's classes against the parameters."""

from collections.abc import Collection

from planktosift.config.params import Params
from planktosift.errors import ConfigurationError, InputError, suggest_name


def check_named_classes(params: Params, classes: Collection[str]) -> None:
    """Raise `ConfigurationError` if a class list in `params` has a name that is not in `classes`."""
    for key, names in params.class_lists.items():
        if missing := [name for name in names if name not in classes]:
            raise ConfigurationError(
                f"{key}: the data has no class '{missing[0]}'. {suggest_name(missing[0], classes)}"
            )


def check_trainable(classes: Collection[str], junk: Collection[str], source: str) -> None:
    """Require at least two `classes`, one of them not in `junk`. `source` names the data in the error message."""
    if len(classes) < 2:
        cause = f"only one class to train on ('{next(iter(classes))}')" if classes else "no labelled image to train on"
        raise InputError(
            f"{source}: {cause}. Training needs two or more classes, "
            "from class folders, a table of labels, or validated EcoTaxa objects."
        )
    if set(classes) <= set(junk):
        raise ConfigurationError("data.junk names every class. Leave at least one to be a taxon.")
