"""Detecting a workspace that started without labels and has not trained a model yet."""

from planktosift.registry.local_store import NoModelYetError
from planktosift.registry.lookup import find_bundle
from planktosift.workspace.layout import Workspace
from planktosift.workspace.next_steps import is_cold_start


def is_awaiting_first_model(workspace: Workspace) -> bool:
    if is_cold_start(workspace):
        try:
            find_bundle("champion", workspace.root)
        except NoModelYetError:
            return True
    return False
