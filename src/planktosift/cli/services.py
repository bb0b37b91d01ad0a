"""Commands that start Prefect."""

from typing import Annotated

from typer import Option, Typer

from planktosift.cli.common import HostOption
from planktosift.workspace.layout import Workspace

app = Typer()


@app.command("up")
def start_services(
    host: HostOption = "127.0.0.1", prefect_port: int = 4200, mlflow_port: int = 5000, review_port: int = 8765
) -> None:
    """Run the schedules, and serve Prefect's UI, MLflow's UI and the review page."""
    from planktosift.services.up import run_services

    run_services(Workspace.find(), host, {"prefect": prefect_port, "mlflow": mlflow_port, "review": review_port})


@app.command("run")
def run_training_flow(
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", description="Edit params.yaml first. Undone if the run fails."),
    ] = None,
) -> None:
    """Run the stages of `dvc repro` as a Prefect flow."""
    from planktosift.services.flow_runner import run_flow
    from planktosift.workspace.param_overrides import validate_overrides

    # An invalid override is rejected before Prefect starts, which takes seconds.
    validate_overrides(workspace := Workspace.find(), overrides or [])
    run_flow(workspace, "train", changes=overrides)
