"""Commands that list, promote and train model versions."""

from typing import Annotated

from typer import Argument, Option, Typer

from planktosift.cli.common import print_flushed, print_lines, print_table
from planktosift.workspace.layout import Workspace

app = Typer()
ReasonOption = Annotated[str, Option(metavar="TEXT", description="Why, for the registry's record.")]


@app.command("models")
def list_models() -> None:
    """List the registered versions."""
    from planktosift.registry.tracking import relocate_artifacts
    from planktosift.registry.versions import Registry
    from planktosift.workspace.next_steps import describe_missing_model

    workspace = Workspace.find()
    # This repairs MLflow's absolute paths, and writes only if the workspace has moved.
    relocate_artifacts(workspace)
    versions = Registry(workspace).list_versions()
    if not versions:
        print(describe_missing_model(workspace))
        return
    metric_names = ("accuracy", "known_kept", "particle.auroc", "novel.auroc")
    print_table(
        ["version", "aliases", "created", "detector", "test set", *metric_names],
        (
            [version.number, ", ".join(version.aliases), f"{version.created:%Y-%m-%d %H:%M}", version.detector]
            + [version.test_set if version.metrics else "-"]
            + [f"{version.metrics[name]:.1f}" if name in version.metrics else "-" for name in metric_names]
            for version in versions
        ),
    )
    if len({version.test_set for version in versions if version.metrics}) > 1:
        print(
            "\nFigures of different test sets cannot be compared. The gate compares versions on the same images, "
            "and each version's tag `gate` in MLflow has its table."
        )


@app.command("promote")
def promote_version(
    version: Annotated[str, Argument(metavar="[VERSION]")] = "challenger",
    force: Annotated[bool, Option("--force", description="Do not ask the gate.")] = False,
    reason: ReasonOption = "",
) -> None:
    """Make a version the champion, if it passes the gate."""
    from planktosift.config.params_file import read_params
    from planktosift.registry import promotion
    from planktosift.registry.versions import Registry
    from planktosift.workspace.lock import lock_workspace

    with lock_workspace(workspace := Workspace.find()):
        print(promotion.promote_version(Registry(workspace), read_params(workspace.params), version, force, reason))


@app.command("rollback")
def roll_back_champion(reason: ReasonOption = "") -> None:
    """Go back to the champion before this one."""
    from planktosift.registry import promotion
    from planktosift.registry.versions import Registry
    from planktosift.workspace.lock import lock_workspace

    with lock_workspace(workspace := Workspace.find()):
        print(promotion.roll_back_champion(Registry(workspace), reason))


@app.command("learn")
def learn_from_answers(
    when_full: Annotated[bool, Option("--when-full", description="Only if there are ask.buffer new labels.")] = False,
    full: Annotated[bool, Option("--full", description="Train from the start, even if no label is new.")] = False,
) -> None:
    """Train on the new answers, starting from the champion."""
    from planktosift.pipeline import rounds
    from planktosift.workspace.lock import lock_workspace

    with lock_workspace(workspace := Workspace.find()):
        if full:
            rounds.run_full_training(workspace, print_flushed)
        else:
            print_lines(rounds.run_round(workspace, when_full, print_flushed))
