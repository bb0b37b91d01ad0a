"""Splits, metrics, model comparisons, abundance and drift, as functions on arrays."""
