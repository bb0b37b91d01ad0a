"""Rounds with real retraining, through the commands, in copies of a workspace.

usage: python benchmarks/rounds.py WORKSPACE [taxa] [debris] [answers]

The workspace has been through `dvc repro` on a zip, and has images of the roles test, particle and novel.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import planktosift
from planktosift.config.params_file import read_params

EXPERIMENTS = [("taxa", 0), ("taxa", 1), ("taxa", 2), ("debris", 0), ("answers", 200), ("answers", 2000)]


def run_cli(root, *arguments):
    return subprocess.run(["planktosift", *map(str, arguments)], cwd=root, check=True, capture_output=True, text=True)


def time_round(root):
    start_time = time.perf_counter()
    lines = run_cli(root, "learn").stdout.splitlines()
    print(f"The round took {time.perf_counter() - start_time:.0f} s.", *(line for line in lines if "Version" in line))


def measure_new_taxon(root, table, source, seed):
    """Print the accuracy before and after a round on 30 labels of one novel taxon."""
    novel = table[table.role == "novel"].sample(frac=1, random_state=seed)
    sizes = novel.label.value_counts().sort_index()
    novel = novel[novel.label == np.random.default_rng(0).permutation(sizes.index[sizes >= 40])[seed]]
    print(novel.label.iloc[0])
    labelled_rows = novel.groupby("label").head(30)
    labelled_rows[["id", "label"]].to_csv(root / "answers.csv", index=False)
    run_cli(root, "label", "answers.csv", "--source", source.filename)
    time_round(root)
    for version in (1, 2):
        model = planktosift.load(version, root)
        metrics = {}
        for name, rows in {
            "old taxa": table[table.role == "test"],
            "new taxa": novel.drop(labelled_rows.index),
        }.items():
            predictions = model.classify(list(map(source.read, rows.id)))
            is_correct = predictions.label == rows.label.to_numpy()
            metrics |= {
                f"{name} right": is_correct.mean(),
                f"{name} right and kept": (is_correct & (predictions.verdict == "taxon")).mean(),
            }
        print(f"Version {version}:", json.dumps({name: round(100 * fraction, 2) for name, fraction in metrics.items()}))


def measure_debris_queries(root, table, source, seed):
    """Print the fraction of queued images that are debris, over three rounds, as in loop.py.

    The organisms are test images with one pixel column removed, because exact copies would not be queued. For that
    reason only the debris is answered.
    """
    rng = np.random.default_rng(seed)
    organisms = table[table.role == "test"].sample(frac=1, random_state=0)
    for round_index, rows in enumerate(np.array_split(rng.permutation(table.index[table.role == "particle"]), 3)):
        stream_organisms = organisms[: len(rows) // 9]
        organisms = organisms[len(rows) // 9 :]
        stream = root / f"stream{round_index}"
        source.extractall(stream, [*table.id[rows], *stream_organisms.id])
        for name in stream_organisms.id:
            image = Image.open(stream / name)
            image.crop((1, 0, *image.size)).save(stream / name, "PNG")
        for budget, keep_queue in ((len(rows) // 18, False), (200, True)):
            shutil.copytree(root / "labels", root / "labels.before", dirs_exist_ok=True)
            run_cli(root, "ask", stream, "--budget", budget, "--out", "asked.csv")
            queued_rows = pd.read_csv(root / "asked.csv").merge(table, on="id", suffixes=("_model", ""))
            debris_fraction = (queued_rows.role == "particle").mean()
            print(f"After {round_index} rounds, {debris_fraction:.0%} of {budget} picks are debris.")
            if not keep_queue:
                shutil.rmtree(root / "labels")
                (root / "labels.before").rename(root / "labels")
        if round_index < 2:
            junk = queued_rows[queued_rows.role == "particle"]
            junk[["id", "label"]].to_csv(root / "answers.csv", index=False)
            run_cli(root, "label", "answers.csv", *(f"--junk={name}" for name in set(junk.label)))
            time_round(root)


def measure_round_time(root, table, source, count):
    """Print the duration of a round on `count` answers."""
    table[table.role == "particle"].sample(count, random_state=0)[["id", "label"]].to_csv(root / "a.csv", index=False)
    print(f"{count:,} answers")
    junk = (f"--junk={name}" for name in set(table.label[table.role == "particle"]))
    run_cli(root, "label", "a.csv", "--source", source.filename, *junk)
    time_round(root)


if __name__ == "__main__":
    for experiment, argument in EXPERIMENTS:
        if sys.argv[2:] and experiment not in sys.argv[2:]:
            continue
        with tempfile.TemporaryDirectory() as temporary_directory:
            root = shutil.copytree(sys.argv[1], Path(temporary_directory, "w"), symlinks=True)
            subprocess.run(["dvc", "status", "--quiet"], cwd=root)
            table = pd.read_parquet(root / "data/split/roles.parquet")
            source = zipfile.ZipFile(read_params(root / "params.yaml").data.source)
            {"taxa": measure_new_taxon, "debris": measure_debris_queries, "answers": measure_round_time}[experiment](
                root, table, source, argument
            )
