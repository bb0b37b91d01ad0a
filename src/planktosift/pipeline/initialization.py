"""`planktosift init`: create a workspace, declare its junk classes, and adopt a model."""

from collections.abc import Sequence
from pathlib import Path

from planktosift.errors import UsageError
from planktosift.labels.catalogue import normalize_name
from planktosift.labels.editor import edit_taxa
from planktosift.pipeline.adoption import adopt_bundle, read_verified_bundle
from planktosift.workspace.create import create_workspace
from planktosift.workspace.layout import Workspace
from planktosift.workspace.lock import lock_workspace


def initialize_workspace(
    directory: Path,
    *,
    source: str | None,
    streams: Sequence[str],
    model: Path | None,
    junk: Sequence[str],
    split: str | None,
    samples: str | None,
    preset: str,
    class_level: str,
) -> Workspace:
    """Create a workspace in `directory`. The arguments are the options of `planktosift init`; `source` is --data."""
    bundle = read_verified_bundle(model) if model else None
    # With a library, the junk classes go into data.junk instead.
    junk_names = [] if source else list(map(normalize_name, junk))
    if bundle:
        for path in (Workspace(directory).adopted, Workspace(directory).champion):
            if path.exists():
                raise UsageError(f"{directory} already has {path.relative_to(directory)}. Choose a new directory.")
    workspace = create_workspace(
        directory,
        source=source,
        junk=junk,
        split=split,
        samples=samples,
        preset=preset,
        class_level=class_level,
        streams=streams,
        adopts_model=bool(bundle),
    )
    # No image has these labels yet. Listing them in taxa.csv makes the review page offer them.
    with edit_taxa(workspace, bundle.is_junk_by_class if bundle else {}) as editor:
        for name in junk_names:
            editor.set_junk(editor.catalogue.resolve_name(name), is_junk=True)
    if bundle:
        with lock_workspace(workspace):
            adopt_bundle(workspace, bundle)
    return workspace
