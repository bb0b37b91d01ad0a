"""The error of the counts, from the ensemble and the answers to randomly drawn questions."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from planktosift.abundance.diagnostics import unpack_audit_records
from planktosift.abundance.series import Series
from planktosift.history.estimates import read_audit_records
from planktosift.history.state import get_state, set_state
from planktosift.statistics.audit import (
    AuditAnswers,
    Figure,
    calibrate_errors,
    compute_disagreement,
    estimate_answers_needed,
    estimate_errors,
    estimate_taxon_totals,
)
from planktosift.statistics.intervals import CountTerms
from planktosift.statistics.proportions import estimate_proportion

# With fewer answers to random draws, the error is the model's own expectation and not a measurement.
MIN_AUDIT_ANSWERS = 10
MAX_HISTORY_ENTRIES = 100
_HISTORY_KEY = "field errors"


class Accuracy(NamedTuple):
    summary: dict[str, Any]
    """The content of accuracy.json."""
    sample_errors: pd.DataFrame
    """The columns `error`, `error_low` and `error_high` of samples.csv."""
    unanswered_count: int


def compute_accuracy(series: Series) -> Accuracy:
    classes = series.classes
    blobs = read_audit_records(series.connection)
    records = unpack_audit_records(
        (blobs[sample_id] for sample_id in series.answered_sample_ids if sample_id in blobs), len(classes.columns)
    )
    audit = AuditAnswers(records["inclusion_probability"], records["answer"], records["probabilities"])
    terms = CountTerms._make(
        series.read_sum(name)[:, : len(classes.taxa)] for name in ("expected", "variance", "below", "above")
    )
    totals = CountTerms._make(term.sum(0, dtype=float) for term in terms)
    errors = estimate_errors(calibrate_errors(audit, totals), terms)

    answered_records = records[records["answer"] >= 0]
    answer_count = int(
        series.read_sum("by_people", series.answered_sample_ids)[:, : len(classes.columns)].sum(dtype=float)
    )
    unanswered_count = int(series.samples.objects.sum()) - answer_count
    is_measured = len(answered_records) >= MIN_AUDIT_ANSWERS
    error = _format_figure("error", errors.series)
    history = get_state(series.connection, _HISTORY_KEY, [])
    if is_measured:
        history = [entry for entry in history if entry["answers"] != answer_count]
        history.append({"answers": answer_count, "error": error["error"]})
    taxon_totals = zip(classes.taxa, *estimate_taxon_totals(audit, totals), strict=True) if is_measured else ()
    summary = error | {
        "measured": is_measured,
        "answers_needed": estimate_answers_needed(round(errors.series.value, 1), answer_count, unanswered_count),
        "disagreement": round(compute_disagreement(terms), 1),
        "audited": len(answered_records),
        "skipped": len(records) - len(answered_records),
        "answers": answer_count,
        "model_version": series.version,
        "taxa": _estimate_precisions(classes.taxa, answered_records),
        "totals": {name: _format_figure("total", Figure._make(figure)) for name, *figure in taxon_totals},
        "history": history,
    }
    sample_errors = pd.DataFrame(dict(zip(error, errors.samples, strict=True)), series.samples.index).round(1)
    return Accuracy(summary, sample_errors, unanswered_count)


def store_accuracy_history(series: Series, accuracy: Accuracy) -> None:
    """Store the errors of this report and the earlier ones, for the next."""
    if history := accuracy.summary["history"]:
        set_state(series.connection, _HISTORY_KEY, history[-MAX_HISTORY_ENTRIES:])


def _estimate_precisions(taxa: list[str], records: NDArray[Any]) -> dict[str, dict[str, Any]]:
    """Return the precision of the model's verdicts for each of `taxa` that is the verdict of an audit record."""
    precisions = {}
    for column in np.unique(records["verdict"][records["verdict"] < len(taxa)]):
        taxon_records = records[records["verdict"] == column]
        precision = estimate_proportion(taxon_records["answer"] == column, 1 / taxon_records["inclusion_probability"])
        precisions[taxa[column]] = _format_figure("precision", precision) | {"audited": len(taxon_records)}
    return precisions


def _format_figure(name: str, figure: Figure) -> dict[str, Any]:
    """Round `figure` for JSON, which has no infinity."""
    values = (round(float(value), 1) if math.isfinite(value) else None for value in figure)
    return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))
