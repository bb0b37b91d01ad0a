"""Generate the auxiliary outliers, if there is a training image to generate them from."""

from PIL import Image

from planktosift.config.params import Params
from planktosift.io.image_store import write_images
from planktosift.training_data.artifacts import PackedDataset
from planktosift.workspace.layout import Workspace


def run(workspace: Workspace, params: Params) -> None:
    dataset = PackedDataset(workspace)
    if (dataset.table.role == "train").any():
        from planktosift.pipeline.stages import generate  # Slow to import.

        generate.run(workspace, params)
        return
    write_images(workspace.outliers, [], dataset.images.shape[1:])
    # DVC requires every declared output to exist.
    workspace.reports.mkdir(exist_ok=True)
    Image.new("L", (1, 1), 255).save(workspace.contact_sheet)
