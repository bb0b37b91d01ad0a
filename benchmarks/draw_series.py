"""Write a series for benchmarks/series.py: the year, another year drawn from a pool of images, or a series with debris.

    python benchmarks/draw_series.py OUTPUT [--seed N] [--dataset isiis] [--debris 0.97] [--sample-size 20]
    python benchmarks/draw_series.py OUTPUT --mix SERIES --debris 0.7

With no options, OUTPUT is the year as published. --seed draws other synthetic communities from its images, or from 70%
of the evaluation images of --dataset; OUTPUT/split.csv then holds the other images, for `init --split`. --mix adds the
year's debris to a random part of another series. PLANKTOSIFT_SAMPLES names the directory that holds data/.
"""

import argparse
import os
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

KIND_BY_ROLE = {"test": "taxon", "particle": "debris", "novel": "novel"}


def subsample_to_debris_fraction(pool, debris_fraction, rng):
    """Drop debris or organisms at random, so that the expected fraction of debris is `debris_fraction`."""
    is_debris = pool.kind == "debris"
    odds = debris_fraction / (1 - debris_fraction) * (~is_debris).sum() / is_debris.sum() if debris_fraction else 1
    return pool[rng.random(len(pool)) < np.where(is_debris, odds, 1 / odds)]


def assign_ids(truth):
    return truth.assign(
        id=[f"{row.sample}/{index}{Path(row.path).suffix}" for index, row in enumerate(truth.itertuples())]
    )


def draw_year(pool, options):
    """Return the truth and the sample table of a synthetic year. Each image of `pool` is used at most once."""
    rng = np.random.default_rng(options.seed or 0)
    newcomer = pool.label[pool.kind == "novel"].mode()[0]
    taxa = pool.label[pool.kind == "taxon"].unique()
    pool = pool[~pool.label.isin(rng.choice(taxa, len(taxa) // 5, replace=False))]
    is_included = (pool.kind != "novel") | (rng.random(len(pool)) < 0.3)
    pool = pool[np.where(pool.label == newcomer, options.newcomer, is_included)]
    pool = subsample_to_debris_fraction(pool, options.debris, rng).assign(month=0)
    for label, class_rows in pool.groupby("label"):
        abundance = rng.lognormal(0, 0.3 if class_rows.kind.iloc[0] == "debris" else 1, 12)
        abundance[: rng.integers(3, 10) if label == newcomer else 0] = 0
        pool.loc[class_rows.index, "month"] = 1 + rng.choice(12, len(class_rows), p=abundance / abundance.sum())
    pool = pool.sample(frac=1, random_state=options.seed or 0)
    hours = 8 * (pool.groupby("month").cumcount() // options.sample_size) if options.sample_size else 0
    times = pd.to_datetime([f"2024-{month:02}-01" for month in pool.month]) + pd.to_timedelta(hours, "h")
    pool = pool.assign(time=times, sample=[f"s{time:%Y%m%d_%H}" for time in times])
    samples = pool[["sample", "time"]].drop_duplicates().assign(latitude=51.2, longitude=2.7, volume_ml=5)
    return assign_ids(pool), samples


def mix_debris(year, options):
    """Return the truth and the sample table of the series `options.mix`, with the debris of `year` spread over it."""
    rng = np.random.default_rng(options.seed or 0)
    truth = pd.read_csv(options.mix / "truth.csv")
    truth["path"] = [str(options.mix.resolve() / "stream" / object_id) for object_id in truth.id]
    debris = year[year.kind == "debris"]
    debris = debris.assign(sample=rng.choice(truth["sample"], len(debris)))
    pool = subsample_to_debris_fraction(pd.concat([truth, debris]), options.debris, rng)
    return assign_ids(pool.sample(frac=1, random_state=rng)), pd.read_csv(options.mix / "samples.csv")


def write_series(options):
    data_directory = Path(os.environ["PLANKTOSIFT_SAMPLES"], "data")
    options.output.mkdir(parents=True)
    if options.dataset == "year":
        truth = pd.read_csv(data_directory / "year.truth.csv").assign(path=lambda rows: rows.id)
        samples = pd.read_csv(data_directory / "year.samples.csv")
    else:
        split = pd.read_csv(data_directory / f"{options.dataset}.split.csv")
        truth = split.assign(kind=split.role.map(KIND_BY_ROLE)).dropna(subset="kind").sample(frac=0.7, random_state=0)
        split.drop(truth.index).to_csv(options.output / "split.csv", index=False)
    if options.mix:
        truth, samples = mix_debris(truth, options)
    elif options.seed is not None or options.dataset != "year":
        truth, samples = draw_year(truth, options)

    with zipfile.ZipFile(data_directory / f"{options.dataset}.zip") as archive:
        for row in truth.itertuples():
            path = options.output / "stream" / row.id
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(Path(row.path).read_bytes() if Path(row.path).is_absolute() else archive.read(row.path))
    samples.to_csv(options.output / "samples.csv", index=False)
    truth[["id", "sample", "label", "kind"]].to_csv(options.output / "truth.csv", index=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("--seed", type=int)
    parser.add_argument("--dataset", default="year")
    parser.add_argument("--mix", type=Path, metavar="SERIES")
    parser.add_argument("--debris", type=float, help="The fraction of the objects that is debris.")
    parser.add_argument("--sample-size", type=int, help="The number of objects in a sample.")
    parser.add_argument("--newcomer", action=argparse.BooleanOptionalAction, default=True)
    write_series(parser.parse_args())
