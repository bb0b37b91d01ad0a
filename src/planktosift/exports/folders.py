"""Copies of the images in VERDICT/LABEL directories, with a table of their predictions and sources."""

import posixpath
from collections.abc import Iterable, Iterator

from planktosift.exports.job import ExportJob, encode_crop
from planktosift.imaging.decoding import IMAGE_SUFFIXES
from planktosift.io.filenames import UniqueNames, encode_filename, truncate_filename
from planktosift.io.outputs import create_output_directory
from planktosift.io.predictions import PREDICTION_COLUMNS, ScoredCrop
from planktosift.io.tables.writer import write_csv


def write_objects(scored_crops: Iterable[ScoredCrop], output: str, job: ExportJob) -> str:
    used_paths = UniqueNames()
    with create_output_directory(output, must_be_empty=True) as output_directory:

        def copy_images() -> Iterator[tuple[object, ...]]:
            """Copy each image, and yield its table row."""
            for scored in scored_crops:
                prediction, answer = job.resolve_prediction(scored)
                content, suffix = encode_crop(scored.crop, IMAGE_SUFFIXES)
                name = scored.crop.id.rpartition("/")[2]
                stem = posixpath.splitext(name)[0] if name.lower().endswith(suffix) else name
                class_directory = f"{prediction.verdict}/{_to_filename(prediction.label)}"
                relative_path = used_paths.allocate_name(f"{class_directory}/{_to_filename(stem)}") + suffix
                (output_directory / class_directory).mkdir(parents=True, exist_ok=True)
                (output_directory / relative_path).write_bytes(content)
                yield *prediction, relative_path, answer and answer.author

        write_csv(output_directory / "predictions.csv", [*PREDICTION_COLUMNS, "copy", "validated_by"], copy_images())
    return f"Copied {used_paths.count:,} images to {output}."


def _to_filename(text: str) -> str:
    return truncate_filename(encode_filename(text))
