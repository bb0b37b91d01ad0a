"""`planktosift demo`: the commands of a lab's first week, run in sequence on synthetic images."""

import shlex
from contextlib import chdir
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Typer

from planktosift.cli.common import print_flushed
from planktosift.errors import UsageError

app = Typer()
# A fraction of the default training, which is enough for drawn shapes.
PARAM_OVERRIDES = [
    "image.size=64",
    "outliers.count=500",
    "teacher.frozen=",
    "train.epochs=2",
    "train.min_steps=0",
    "train.batch_size=32",
    "train.outliers_per_batch=8",
    "train.unlabelled=1000",
    "watch.settle_seconds=0",
    "ask.weekly_budget=0",
]
TRUTH_FILE = "synthetic_truth.csv"
STREAM_DIRECTORY = "synthetic_inbox"


@app.command("demo")
def run_demo(context: Context, directory: Annotated[Path, Argument(metavar="[DIR]")] = Path("demo")) -> None:
    """Train, count, review and learn on synthetic images, in a new workspace. Run again, it makes another round."""
    import pandas as pd

    from planktosift.config.params_file import set_params
    from planktosift.datasets import demo_stream
    from planktosift.pipeline.rounds import reproduce_stages
    from planktosift.terminal import quote_argument
    from planktosift.workspace.layout import Workspace
    from planktosift.workspace.lock import lock_workspace

    def run_command(command_line: str, comment: str) -> None:
        """Run a command in this process, so that the libraries are imported only once."""
        print_flushed(f"\n$ planktosift {command_line}    # {comment}")
        context.find_root().command.main(shlex.split(command_line), "planktosift", standalone_mode=False)

    workspace = Workspace(directory.resolve())
    stream_directory = workspace.root / STREAM_DIRECTORY
    if not stream_directory.is_dir() and workspace.root.exists() and any(workspace.root.iterdir()):
        raise UsageError(f"{directory} is not empty, and is no earlier demo. Choose a new directory.")
    stream_directory.mkdir(parents=True, exist_ok=True)
    with chdir(workspace.root):
        if not workspace.exists():
            run_command(
                f"init . --data demo --stream {STREAM_DIRECTORY} --junk synthetic_bubble --junk synthetic_debris",
                "a drawn library, and a folder of samples",
            )
        if not Path(TRUTH_FILE).exists():
            set_params(workspace.params, [*PARAM_OVERRIDES, "watch.samples=samples.csv"])
            demo_stream.write_demo_stream(Path(STREAM_DIRECTORY), Path("samples.csv"), Path(TRUTH_FILE))
        print_flushed("\n$ dvc repro    # train, evaluate and register a model")
        with lock_workspace(workspace):
            reproduce_stages(workspace, [], print_flushed)
        run_command("watch", "classify six monthly samples")
        run_command(f"ask {STREAM_DIRECTORY} --budget 150 --out asked.csv", "choose what is most worth a review")
        if len(queued_ids := pd.read_csv("asked.csv").id):
            pd.read_csv(TRUTH_FILE).set_index("id").loc[queued_ids].to_csv("answers.csv")
            run_command(
                "label answers.csv --who demo", "the shapes that were drawn stand in for an ecologist's answers"
            )
        run_command("learn", "a short round on those answers")
        run_command("watch", "score the samples with the champion")
        run_command("report", "write the counts")
    print("\nThese plankton are drawn, so the figures say nothing of real ones.")
    print(f"The counts: {workspace.counts / 'index.html'}\nThe model:  {workspace.report}")
    print(f"The app:    cd {quote_argument(str(directory))}, then planktosift review")
