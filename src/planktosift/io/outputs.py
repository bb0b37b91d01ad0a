"""Output files and directories, local or in S3, that become visible only when they are complete."""

import os
import tempfile
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from planktosift.errors import UsageError
from planktosift.io import s3
from planktosift.io.atomic import create_staging_directory, write_atomically
from planktosift.io.filesystems import open_filesystem
from planktosift.io.tables.reader import is_predictions_table

MAX_CONCURRENT_UPLOADS = 16


def check_output_is_not_input(output: str, inputs: Iterable[str | None]) -> None:
    """Raise `UsageError` if `output` is one of `inputs`, or a file inside one, through any path or link.

    An earlier predictions table inside an input directory may be overwritten.
    """
    is_remote = s3.is_s3_url(output)
    if not (_object_exists(output) if is_remote else Path(output).expanduser().is_file()):
        return
    is_predictions = _is_predictions_file(output)
    for source in filter(None, inputs):
        if s3.is_s3_url(source) != is_remote:
            continue
        if _is_same_file(source, output):
            description = "an input"
        elif not is_predictions and _contains_file(source, output):
            description = f"a file of the source {source}"
        else:
            continue
        raise UsageError(
            f"{output} is {description}, and writing would destroy it. Choose another name for the output."
        )


@contextmanager
def create_output_file(output: str, *suffixes: str) -> Generator[Path]:
    """Yield a temporary path that is published as `output` if the block succeeds.

    `output` is a path or an S3 URL, and must end in one of the lower-case `suffixes`.
    """
    if not output.lower().endswith(suffixes) or Path(output).is_dir():
        raise UsageError(f"{output}: this output is a file whose name ends in {' or '.join(suffixes)}.")
    if not s3.is_s3_url(output):
        with write_atomically(Path(output).expanduser()) as temporary_path:
            yield temporary_path
        return
    # This request reports a wrong bucket or wrong credentials before the work is done.
    s3.get_first_object(output)
    with tempfile.TemporaryDirectory() as temporary_directory:
        temporary_path = Path(temporary_directory, "output")
        yield temporary_path
        s3.upload_file(temporary_path, output)


@contextmanager
def create_output_directory(output: str, must_be_empty: bool) -> Generator[Path]:
    """Yield a temporary directory whose files are added to `output`, a path or an S3 URL, if the block succeeds."""
    if _has_entries(output.rstrip("/") + "/") and must_be_empty:
        raise UsageError(f"{output} is not empty, and two exports would mix. Choose a new folder.")
    if s3.is_s3_url(output):
        with tempfile.TemporaryDirectory() as temporary_directory:
            yield Path(temporary_directory)
            _upload_directory(Path(temporary_directory), output.rstrip("/"))
        return

    directory = Path(output).expanduser().absolute()
    if directory.is_file():
        raise UsageError(f"{output} is a file, and this output is a folder. Choose another name.")
    directory.parent.mkdir(parents=True, exist_ok=True)
    # The staging directory is hidden, since it may be inside the source, and on the same disk, so a move is a rename.
    with create_staging_directory(directory if directory.exists() else directory.parent) as staging_directory:
        yield staging_directory
        directory.mkdir(exist_ok=True)
        for entry in staging_directory.iterdir():
            entry.replace(directory / entry.name)


def _object_exists(url: str) -> bool:
    entry = s3.get_first_object(url)
    return entry is not None and entry["Key"] == s3.split_url(url)[1]


def _is_predictions_file(location: str) -> bool:
    if location.lower().endswith(".parquet"):
        return True
    filesystem = open_filesystem(location, open_archive=False)
    return filesystem.named_file is not None and is_predictions_table(filesystem.read_head_text(filesystem.named_file))


def _is_same_file(source: str, output: str) -> bool:
    if s3.is_s3_url(output):
        return s3.split_url(source) == s3.split_url(output)
    source_path = Path(source).expanduser()
    return source_path.is_file() and source_path.samefile(Path(output).expanduser())


def _contains_file(source: str, output: str) -> bool:
    if s3.is_s3_url(output):
        return output[len("s3://") :].startswith(source[len("s3://") :].rstrip("/") + "/")
    if not Path(source).expanduser().is_dir():
        return False
    # A link inside `source` may point to `output`, so comparing paths is not enough.
    output_path = Path(output).expanduser()
    size = output_path.stat().st_size
    files = open_filesystem(source, open_archive=False).list_files()
    return any(file.size == size and output_path.samefile(os.fsdecode(file.address)) for file in files)


def _has_entries(location: str) -> bool:
    if s3.is_s3_url(location):
        return s3.get_first_object(location) is not None
    directory = Path(location).expanduser()
    return directory.is_dir() and any(directory.iterdir())


def _upload_directory(directory: Path, prefix_url: str) -> None:
    def upload_file(path: Path) -> None:
        s3.upload_file(path, f"{prefix_url}/{path.relative_to(directory).as_posix()}")

    paths = (path for path in directory.rglob("*") if path.is_file())
    with ThreadPoolExecutor(MAX_CONCURRENT_UPLOADS) as pool:
        for _ in pool.map(upload_file, paths, buffersize=2 * MAX_CONCURRENT_UPLOADS):
            pass
