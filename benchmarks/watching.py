"""Time `watch` against `classify` on the same files, in directories of 1,000. Then time an idle run, a small run, a
report and the flows.

usage: python benchmarks/watching.py WORKSPACE IMAGES.zip [COUNT]

`watch` always measures sizes. The ratio "before sizes" subtracts from it the time that `--sizes` adds to `classify`.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from streams import OBJECTS_PER_SAMPLE, copy_workspace, iter_distinct_crops, time_command, write_sample

from planktosift.config.params_file import set_params
from planktosift.review.queue import open_queue

DEFAULT_OBJECT_COUNT = 100_000
# Without `up`, each flow starts a temporary Prefect server.
FLOW_SCRIPT = """import os, runpy
os.environ["PREFECT_HOME"] = os.getcwd()
runpy.run_path(os.path.abspath("flows/{0}.py"))["{0}"]()"""


def main(workspace, crops, object_count):
    for index in range(object_count // OBJECTS_PER_SAMPLE):
        write_sample(workspace.root / f"inbox/{index}", crops)
    time_command("a first command", workspace, "models")
    os.sync()
    # Each of these is an array of wall-clock seconds and CPU seconds.
    classify_seconds = time_command("classify", workspace, "classify", "inbox", "--out", "plain.csv")
    sized_seconds = time_command("classify --sizes", workspace, "classify", "inbox", "--out", "sized.csv", "--sizes")
    watch_seconds = time_command(f"watch, {object_count:,} new", workspace, "watch")
    print(f"history: {workspace.history.stat().st_size / object_count:.0f} bytes an object")
    for baseline, ratios in {
        "classify": classify_seconds / watch_seconds,
        "classify, before sizes": classify_seconds / (watch_seconds - (sized_seconds - classify_seconds)),
        "classify --sizes": sized_seconds / watch_seconds,
    }.items():
        print("watch's rate is {:.0%} ({:.0%} by CPU time) of that of".format(*ratios), baseline)
    time_command("watch, nothing new", workspace, "watch")
    write_sample(workspace.root / "inbox/new", crops)
    time_command(f"watch, {OBJECTS_PER_SAMPLE:,} new", workspace, "watch")
    time_command("report", workspace, "report")
    shutil.rmtree(workspace.history.parent)
    for flow in ("watch", "report"):
        time_command(f"{flow} anew, as a flow", workspace, program=["-c", FLOW_SCRIPT.format(flow)])
    set_params(workspace.params, ["ask.weekly_budget=500"])
    with open_queue(workspace) as queue:
        # Reset the weekly budget, which the copied workspace may have used up.
        queue.set_state("allowance", [500, 0])
    time_command("watch, filling the queue", workspace, "watch")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch_directory:
        main(
            copy_workspace(sys.argv[1], Path(scratch_directory, "w")),
            iter_distinct_crops(sys.argv[2]),
            int(sys.argv[3]) if len(sys.argv) > 3 else DEFAULT_OBJECT_COUNT,
        )
