"""The stages of dvc.yaml, the code that runs them through DVC, and training rounds."""
