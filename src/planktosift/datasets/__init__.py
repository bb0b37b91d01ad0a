"""Built-in data sets, whose names `data.source` accepts instead of a path."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from planktosift.datasets import demo, zoolake


@dataclass(frozen=True)
class Dataset:
    write_archive: Callable[[Path], None]
    """Writes a zip of class directories to the given path."""
    credit: str
    roles: dict[str, str] = field(default_factory=dict)
    """The split role of each class that is not a taxon to train on."""


DATASETS = {
    "demo": Dataset(
        demo.write_demo_library,
        "Synthetic: drawn by Planktosift. Its figures say nothing of real plankton.",
        demo.ROLES,
    ),
    "zoolake": Dataset(zoolake.download_zoolake, zoolake.CREDIT, zoolake.ROLES),
}
