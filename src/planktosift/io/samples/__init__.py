"""Samples: their metadata tables, and their identification from object ids and paths."""
