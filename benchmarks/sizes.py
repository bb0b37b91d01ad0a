"""Size errors against the exact values of synthetic solids, and against FlowCam's and WHOI's values for real objects.

usage: PLANKTOSIFT_SAMPLES=DIRECTORY python benchmarks/sizes.py
"""

import csv
import os
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np

from planktosift.imaging.decoding import configure_image_libraries
from planktosift.imaging.image_statistics import compute_image_statistics, compute_statistics_and_sizes
from planktosift.imaging.sizes import Sizes, measure_sizes
from planktosift.io.readers import read_sources
from planktosift.io.records import ReadReport

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from instruments import render_solid

SOLIDS = [
    *[("spheroid", 20, 20), ("spheroid", 60, 60), ("spheroid", 60, 30), ("spheroid", 90, 16)],
    *[("rod", 80, 12), ("rod", 60, 24), ("capsule", 100, 14)],
]


def read_crops(source):
    return list(read_sources([str(source)], ReadReport()))


def format_ratios(ratios):
    return f"median difference {np.median(np.abs(np.subtract(ratios, 1))):.0%}, median ratio {np.median(ratios):.2f}"


def compare_with_solids():
    for blur, noise in ((0, 0), (0.8, 2), (1.5, 5)):
        errors = []
        for (shape, length, width), angle, levels in product(SOLIDS, (0, 0.3, np.pi / 4, 1.2), ((200, 60), (10, 180))):
            image, area, volume = render_solid(shape, length, width, angle, *levels, blur, noise)
            errors.append(np.divide(measure_sizes(image), (area, np.sqrt(4 * area / np.pi), length, width, volume)) - 1)
        max_errors = ", ".join(
            f"{name} {error:.1%}" for name, error in zip(Sizes._fields, np.abs(errors).max(0), strict=True)
        )
        print(f"{len(errors)} drawn solids, blur {blur} px, noise {noise}; the worst errors: {max_errors}")


def compare_with_flowcam(run_directory):
    lines = next(run_directory.glob("*.lst")).read_text().splitlines()
    field_count = int(lines[1].partition("|")[2])
    fields = [line.partition("|")[0] for line in lines[2 : 2 + field_count]]
    rows = csv.DictReader(lines[2 + field_count :], fields, delimiter="|")
    pairs = [
        (measure_sizes(crop.load()).to_micrometres(crop.pixel_um), row)
        for crop, row in zip(read_crops(run_directory), rows, strict=True)
    ]
    for filter_column in ("abd_diameter", "length"):
        selected = [(sizes, row) for sizes, row in pairs if float(row[filter_column]) > 10 * float(row["cal_const"])]
        print(f"FlowCam, {len(selected)} objects whose {filter_column} is over 10 px")
        print("  diameter:", format_ratios([sizes.diameter / float(row["abd_diameter"]) for sizes, row in selected]))
        print("  length:", format_ratios([sizes.length / float(row["length"]) for sizes, row in selected]))


def compare_with_ifcb(formats_directory):
    with (formats_directory / "ifcb-sizes.csv").open() as file:
        biovolume_by_id = {row["id"]: float(row["summed_biovolume_px3"]) for row in csv.DictReader(file)}
    ratios = [
        measure_sizes(crop.load()).biovolume / biovolume_by_id[crop.id]
        for crop in read_crops(formats_directory / "ifcb")
        if biovolume_by_id.get(crop.id)
    ]
    print(f"IFCB, {len(ratios)} objects, biovolume:", format_ratios(ratios))


def measure_cpu_cost(source):
    images = [crop.load() for crop in read_crops(source)[::5]]

    def measure_microseconds(function):
        start_time = time.process_time()
        for image in images:
            function(image)
        return (time.process_time() - start_time) / len(images) * 1e6

    without_sizes, with_sizes = (
        min(measure_microseconds(function) for _ in range(5))
        for function in (compute_image_statistics, compute_statistics_and_sizes)
    )
    print(f"Measuring adds {with_sizes - without_sizes:.0f} µs of CPU time to a crop of {source.name}")


if __name__ == "__main__":
    configure_image_libraries()
    samples_directory = Path(os.environ["PLANKTOSIFT_SAMPLES"])
    compare_with_solids()
    compare_with_flowcam(samples_directory / "formats/flowcam/morphocut")
    compare_with_ifcb(samples_directory / "formats")
    measure_cpu_cost(samples_directory / "data/year.zip")
