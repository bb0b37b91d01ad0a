"""Commands that create a workspace and run its stages."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from planktosift.cli.common import ClassLevelOption, SamplesOption, exit_on_user_error, format_user_error
from planktosift.errors import UsageError, suggest_name
from planktosift.workspace.layout import Workspace

logger = logging.getLogger(__name__)

app = Typer()


@app.command("init")
def init_workspace(
    directory: Annotated[Path, Argument(metavar="DIR")],
    *,
    data: Annotated[
        str | None, Option(metavar="SOURCE", description="Any source with labels, demo (synthetic) or zoolake.")
    ] = None,
    stream: Annotated[
        list[str] | None,
        Option(metavar="SOURCE", description="A folder or s3:// prefix where images arrive. Repeatable."),
    ] = None,
    model: Annotated[
        Path | None, Option(metavar="BUNDLE", description="A colleague's model, to adopt as champion.")
    ] = None,
    junk: Annotated[
        list[str] | None, Option(metavar="CLASS", description="A class that is no taxon. Repeatable.")
    ] = None,
    split: Annotated[str | None, Option(metavar="CSV", description="Your own split: path, label, role.")] = None,
    preset: Annotated[
        str, Option(metavar="NAME", description="default, accurate or distilled (both for a GPU), paper or u3dal.")
    ] = "default",
    samples: SamplesOption = None,
    class_level: ClassLevelOption = "auto",
) -> None:
    """Make a new workspace, from labelled images, a model, or only a stream of images."""
    from planktosift.pipeline.initialization import initialize_workspace
    from planktosift.terminal import quote_argument

    initialize_workspace(
        directory,
        source=data,
        streams=stream or [],
        model=model,
        junk=junk or [],
        split=split,
        samples=samples,
        preset=preset,
        class_level=class_level,
    )
    if model:
        purpose = "To count"
        commands = ["planktosift watch" + ("" if stream else " FOLDER"), "planktosift report"]
    elif data:
        purpose = "To train"
        commands = ["dvc repro"]
    else:
        purpose = "To label some images and train on them"
        commands = ["planktosift ask --budget 300", "planktosift review", "planktosift learn"]
    description = "a workspace here"
    if directory != Path():
        description = f"the workspace {directory}"
        commands.insert(0, f"cd {quote_argument(str(directory))}")
    print(f"Made {description}. Its settings are in params.yaml. {purpose}:")
    print("\n".join(f"  {command}" for command in commands))


@app.command("reproduce")
def reproduce_experiment(
    name: Annotated[
        str, Argument(metavar="NAME", description="table2 to table6 of Pu et al., pu for them all, or u3dal.")
    ],
    *,
    seeds: Annotated[int, Option(ge=1, description="Pu: trainings for each cell.")] = 1,
    frozen: Annotated[bool, Option("--frozen", description="U3DAL: train only a linear head, which is quick.")] = False,
    initial: Annotated[int | None, Option(ge=2, description="U3DAL: labels at first; 1,000, or an eighth.")] = None,
    buffer: Annotated[int | None, Option(ge=1, description="U3DAL: labels in a round; as many as at first.")] = None,
    budget: Annotated[int | None, Option(ge=1, description="U3DAL: labels to ask for; three rounds' worth.")] = None,
    good_enough: Annotated[float | None, Option(metavar="PERCENT", description="U3DAL: stop at this accuracy.")] = None,
) -> None:
    """Run a paper's experiment on this workspace's data."""
    from planktosift.config.params_file import read_params
    from planktosift.pipeline.rounds import reproduce_stages
    from planktosift.reproductions.pu_tables import TABLES
    from planktosift.workspace.lock import lock_workspace

    name = name.lower()
    valid_names = [*TABLES, "pu", "u3dal"]
    if name not in valid_names:
        raise UsageError(f"There is no experiment '{name}'. {suggest_name(name, valid_names)}")
    with lock_workspace(workspace := Workspace.find()):
        reproduce_stages(workspace, ["generate"], logger.info)
        from planktosift.reproductions import pu, u3dal

        params = read_params(workspace.params)
        if name == "u3dal":
            print(u3dal.run_experiment(workspace, params, u3dal.Options(frozen, initial, buffer, budget, good_enough)))
        else:
            print(pu.run_experiments(workspace, params, list(TABLES) if name == "pu" else [name], seeds))


@app.command("stage", hidden=True)
def run_single_stage(name: str) -> None:
    """Run one stage of dvc.yaml. DVC calls this."""
    from planktosift.pipeline.dvc.stage_status import record_stage_status
    from planktosift.pipeline.stages import run_stage

    workspace = Workspace.find()
    with (
        exit_on_user_error(),
        record_stage_status(workspace, name, lambda error: format_user_error(error) or repr(error)),
    ):
        run_stage(name, workspace)


@app.command("dvc-repro", hidden=True)
def run_dvc_in_process(arguments: Annotated[list[str] | None, Argument()] = None, prune: bool = False) -> None:
    """Run `dvc repro` with the stages in this process. A round calls this."""
    from planktosift.pipeline.dvc.garbage_collection import collect_garbage
    from planktosift.pipeline.dvc.in_process import reproduce_in_process

    workspace = Workspace.find()
    if exit_code := reproduce_in_process(workspace, arguments or [], run_single_stage):
        raise SystemExit(exit_code)
    if prune:
        collect_garbage(workspace)
