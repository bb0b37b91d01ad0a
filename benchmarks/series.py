"""Run a lab's routine on a series through the command line, and score each report against the truth.

    python benchmarks/series.py SERIES [--workspace W | --model BUNDLE] [--budgets 300 300] [--no-rounds]

The routine is `watch` and `report`, then for each budget `ask`, `label`, `learn`, `watch` and `report`. The truth
answers only what is asked. It starts from a copy of the trained workspace W, an adopted model, or no labels.
SERIES holds stream/, samples.csv and truth.csv; benchmarks/draw_series.py writes one. PLANKTOSIFT_SAMPLES names the
directory that holds score_counts.py. Each report gives one line of JSON, in percent.
"""

import argparse
import json
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from planktosift.config.params_file import set_params

COMMON_TAXON_MIN_OBJECTS = 200


class Routine:
    def __init__(self, series_directory: Path, work_directory: Path):
        self.stream = series_directory / "stream"
        self.truth = pd.read_csv(series_directory / "truth.csv", dtype=str)
        self.work_directory = work_directory
        self.workspace = work_directory / "workspace"
        self.answer_count = 0
        self.seconds_by_command: dict[str, float] = {}

    def run_command(self, *arguments):
        start_time = time.monotonic()
        command = [sys.executable, "-m", "planktosift", *map(str, arguments)]
        result = subprocess.run(command, cwd=self.workspace, capture_output=True, text=True)
        self.seconds_by_command[arguments[0]] = round(time.monotonic() - start_time, 1)
        with (self.work_directory / "log.txt").open("a") as log:
            log.write(result.stdout + result.stderr)
        if result.returncode:
            sys.exit(result.stdout + result.stderr)

    def answer_questions(self, budget):
        questions_path = self.work_directory / "questions.csv"
        answers_path = self.work_directory / "answers.csv"
        self.run_command("ask", "--budget", budget, "--out", questions_path)
        answers = self.truth.set_index("id").label[pd.read_csv(questions_path).id]
        answers.to_csv(answers_path)
        junk_options = [f"--junk={label}" for label in self.truth.label[self.truth.kind == "debris"].unique()]
        self.run_command("label", answers_path, *junk_options)
        self.answer_count += len(answers)

    def score_report(self):
        self.run_command("watch")
        self.run_command("report")
        report_directory = self.workspace / "reports/counts"
        counts = pd.read_csv(report_directory / "counts.csv", dtype={"model_version": str})
        audit = json.loads((report_directory / "accuracy.json").read_text())
        notices = pd.read_csv(report_directory / "notices.csv")
        score_counts = runpy.run_path(f"{os.environ['PLANKTOSIFT_SAMPLES']}/score_counts.py")["score_counts"]

        true_totals = self.truth.label[self.truth.kind != "debris"].value_counts()
        totals = counts[counts.kind == "taxon"].groupby("label").adjusted.sum().reindex(true_totals.index, fill_value=0)
        total_errors = (totals / true_totals - 1).abs()[true_totals >= COMMON_TAXON_MIN_OBJECTS]
        metrics = {
            "answers": self.answer_count,
            "model": counts.model_version.max(),
            **score_counts(counts, self.truth),
            "worst_common_taxon_error": round(100 * total_errors.max(), 1),
            "audit": [audit[key] for key in ("error_low", "error", "error_high")],
            "notices": notices.kind.value_counts().to_dict(),
            "seconds": self.seconds_by_command,
        }
        print(json.dumps(metrics), flush=True)


def run_routine(options, work_directory):
    series_directory = options.series.resolve()
    routine = Routine(series_directory, work_directory)
    if options.workspace:
        shutil.copytree(options.workspace, routine.workspace, symlinks=True)
    else:
        routine.workspace.mkdir(parents=True)
        model_options = ["--model", options.model.resolve()] if options.model else []
        routine.run_command("init", ".", "--stream", routine.stream, *model_options)
    sources = [f"watch.sources={routine.stream}", f"watch.samples={series_directory / 'samples.csv'}"]
    set_params(routine.workspace / "params.yaml", [*sources, "ask.weekly_budget=0", *options.setting])

    if options.workspace or options.model:
        routine.score_report()
    for budget in options.budgets:
        routine.answer_questions(budget)
        if options.rounds:
            routine.run_command("learn")
        routine.score_report()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("series", type=Path)
    parser.add_argument("--workspace", type=Path)
    parser.add_argument("--model", type=Path, metavar="BUNDLE")
    parser.add_argument("--budgets", type=int, nargs="+", default=[300, 300])
    parser.add_argument("--rounds", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--setting", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--keep", type=Path, help="A new directory to work in, which is not deleted afterwards.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_routine(arguments, (arguments.keep or Path(temporary_directory)).resolve())
