"""Read the bundle that a workspace has adopted from another lab."""

from pathlib import Path

from planktosift.config.params import Params
from planktosift.errors import ModelError
from planktosift.io.json_files import read_json
from planktosift.model.bundle import Bundle, read_bundle
from planktosift.model.filenames import MANIFEST_FILE
from planktosift.workspace.layout import Workspace


def read_adopted_bundle(workspace: Workspace, params: Params) -> Bundle:
    if not (directory := Path(workspace.resolve_location(str(params.data.model)))).is_dir():
        raise ModelError(
            f"{directory}: no such directory. Run `dvc pull` in a clone, or correct data.model in params.yaml."
        )
    return read_bundle(directory)


def list_bundle_files(bundle: Bundle) -> dict[Path, str]:
    """Return the expected digest of each file that is present. A copy for CPU scoring may lack the weights."""
    digest_by_name = read_json(bundle.directory / MANIFEST_FILE)["files"]
    return {
        path: digest_by_name[path.name] for path in sorted(bundle.directory.iterdir()) if path.name in digest_by_name
    }
