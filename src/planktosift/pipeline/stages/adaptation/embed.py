"""Cache the adopted model's outputs for every packed image."""

from planktosift.config.params import Params
from planktosift.pipeline.adopted_bundle import read_adopted_bundle
from planktosift.pipeline.network_outputs import store_outputs
from planktosift.training_data.artifacts import PackedDataset
from planktosift.workspace.layout import Workspace


def run(workspace: Workspace, params: Params) -> None:
    bundle = read_adopted_bundle(workspace, params)
    store_outputs(workspace, bundle.network.create_engine(bundle.precision), PackedDataset(workspace).images)
