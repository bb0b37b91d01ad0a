"""Run git commands."""

import subprocess
from pathlib import Path


def run_git(directory: Path, *arguments: str) -> str | None:
    """Run git in `directory`, and return its standard output. Return None if it fails or is not installed."""
    try:
        result = subprocess.run(["git", *arguments], cwd=directory, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        return None
    return result.stdout.strip() if result.returncode == 0 else None
