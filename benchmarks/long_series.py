"""Time `report` on ten years of an IFCB: from scratch, with nothing new, and with one more sample.

    python benchmarks/long_series.py WORKSPACE IMAGES.zip [--samples 250000] [--objects 5] [--keep DIRECTORY]

Ten samples of 1,000 images are watched, and the others repeat parts of those in the history. The latest 200, which are
searched for newcomers, are full size. The time from scratch also grows with `--objects`. The last report runs without
the block index, and so shows how much time copying the unchanged blocks of counts.csv saves.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from streams import OBJECTS_PER_SAMPLE, copy_workspace, extend_history, iter_distinct_crops, time_command, write_sample

from planktosift.abundance.newcomers import MAX_RECENT_SAMPLES
from planktosift.workspace.layout import Workspace

WATCHED_SAMPLE_COUNT = 10


def main(options, root):
    crops = iter_distinct_crops(options.images)
    if not root.exists():
        workspace = copy_workspace(options.workspace, root)
        for day in range(WATCHED_SAMPLE_COUNT):
            write_sample(root / f"inbox/2009-01-{1 + day:02}", crops)
        time_command(f"watch, {WATCHED_SAMPLE_COUNT} samples", workspace, "watch")
        extend_history(
            workspace,
            [options.objects] * (options.samples - MAX_RECENT_SAMPLES - WATCHED_SAMPLE_COUNT)
            + [OBJECTS_PER_SAMPLE] * MAX_RECENT_SAMPLES,
        )
        time_command(f"report, {options.samples:,} from scratch", workspace, "report")
    workspace = Workspace(root)
    sample_count = len(list((root / "inbox").iterdir()))
    time_command("report, nothing new", workspace, "report")
    # Each run with --keep needs images that the history lacks.
    write_sample(
        root / f"inbox/{2040 + sample_count}-01-01", (crop[sample_count - WATCHED_SAMPLE_COUNT + 1 :] for crop in crops)
    )
    time_command("watch, one more sample", workspace, "watch")
    time_command("report, one more sample", workspace, "report")
    shutil.rmtree(workspace.lock.with_name("counts"))
    time_command("report, without the block index", workspace, "report")
    parquet_size = sum(part.stat().st_size for part in (workspace.counts / "counts.parquet").iterdir())
    sizes = {path.name: path.stat().st_size for path in (workspace.history, workspace.counts / "counts.csv")}
    print(
        ", ".join(f"{name} {size / 2**20:,.0f} MB" for name, size in (sizes | {"counts.parquet": parquet_size}).items())
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--samples", type=int, default=250_000)
    parser.add_argument("--objects", type=int, default=5, help="In each of the older samples.")
    parser.add_argument("--keep", type=Path, help="A working directory. If it exists, only a sample is added.")
    with tempfile.TemporaryDirectory() as temporary_directory:
        options = parser.parse_args()
        main(options, (options.keep or Path(temporary_directory, "w")).resolve())
