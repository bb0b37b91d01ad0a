"""Generators of auxiliary outliers for training."""
