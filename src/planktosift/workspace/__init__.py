"""A directory with dvc.yaml and params.yaml: its paths, creation, upgrade and locking."""
