"""Files for other tools.

Each of EXPORT_FORMATS is a module of that name with `write_objects(scored_crops, output, job)`.
The format `dwc` exports counts instead of objects, through `occurrences.export_occurrences`.
"""

import importlib
from collections.abc import Iterable

from planktosift.errors import UsageError, suggest_name
from planktosift.exports.job import ExportJob
from planktosift.io.predictions import ScoredCrop

__all__ = ["EXPORT_FORMATS", "ExportJob", "write_export"]

EXPORT_FORMATS = ("ecotaxa", "ifcb", "folders")


def write_export(export_format: str, scored_crops: Iterable[ScoredCrop], output: str, job: ExportJob) -> str:
    """Write `scored_crops` to `output`, a path or an S3 URL, and return a summary."""
    if export_format.lower() not in EXPORT_FORMATS:
        suggestion = suggest_name(export_format, [*EXPORT_FORMATS, "dwc"])
        raise UsageError(f"There is no export format '{export_format}'. {suggestion}")
    exporter = importlib.import_module(f"{__name__}.{export_format.lower()}")
    return str(exporter.write_objects(scored_crops, output, job))
