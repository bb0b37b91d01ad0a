"""The schema of params.yaml, its presets, and functions that read and edit the file."""
