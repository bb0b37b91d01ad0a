"""The explicit serialisation keys must cover every field of their records."""

from dataclasses import astuple

from planktosift.io.predictions import PREDICTION_COLUMNS, Prediction
from planktosift.io.records import Diagnostic, Sample


def test_sample_to_dict_covers_all_fields():
    sample = Sample("haul", "source", 1, 2.0, "header", "2024-06-01", 3.0, 4.0, 5.0, 6.0, "pier", 7.0, [8.0], 9, ["a"])
    assert tuple(sample.to_dict().values()) == astuple(sample)


def test_diagnostic_to_dict_covers_all_fields():
    diagnostic = Diagnostic("source", "a.png", "empty file")
    assert tuple(diagnostic.to_dict().values()) == astuple(diagnostic)


def test_prediction_columns_match_field_types():
    assert list(PREDICTION_COLUMNS.values()) == list(Prediction.__annotations__.values())
