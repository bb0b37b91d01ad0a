"""Run `dvc repro` with Planktosift's stages in DVC's own process.

DVC starts a process for each stage, and their imports take as long as a round's training. It has no option to avoid
this, so its internal function `dvc.stage.run._run` is replaced. DVC still decides which stages run, and records them.
If a release of DVC stops calling that function, each stage runs in its own process again.
"""

import gc
import re
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import dvc.cli
import dvc.stage.run

from planktosift.workspace.layout import Workspace
from planktosift.workspace.template_files import has_custom_launcher

_STAGE_COMMAND_PATTERN = re.compile(r'"flows/stage" (\w+)')


def reproduce_in_process(workspace: Workspace, arguments: Sequence[str], run_stage: Callable[[str], None]) -> int:
    """Run `dvc repro` with `arguments`, and return its exit code.

    `run_stage` is called with the name of each stage to run. If it raises, the process exits.
    """
    run_subprocess: Any = getattr(dvc.stage.run, "_run", None)

    def run_command(executable: str | None, cmd: str, **options: Any) -> None:
        if not (match := _STAGE_COMMAND_PATTERN.fullmatch(cmd)) or has_custom_launcher(workspace):
            return run_subprocess(executable, cmd, **options)
        try:
            run_stage(match[1])
        except Exception:
            # DVC would suppress the traceback.
            sys.exit(traceback.format_exc())
        # Windows cannot replace a file that a stage has left memory-mapped.
        gc.collect()

    dvc.stage.run._run = run_command
    return int(dvc.cli.main(["repro", *arguments]))
