"""The stages of dvc.yaml as a Prefect flow, one task a stage. `planktosift run` starts it."""

from pathlib import Path

from prefect import State, flow

from planktosift.services import flows


@flow(name="train", log_prints=True)
def train(changes: list[str] | None = None) -> State:
    """From labelled images to a registered model and its report.

    Args:
        changes: Edits to make to params.yaml first, each as KEY=VALUE, such as train.epochs=12.
            They are undone if the run fails or is cancelled.
    """
    return flows.train(Path(__file__).parents[1], changes)
