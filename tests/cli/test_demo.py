"""`planktosift demo`, with a network that needs no download."""

import pandas as pd
import pytest
from helpers import QUICK_TRAINING_PARAMS, get_aliases, read_csv
from typer.testing import CliRunner

from planktosift.cli import app, demo
from planktosift.errors import UsageError


def run_demo(directory):
    return CliRunner().invoke(app, ["demo", str(directory)], catch_exceptions=False).output


def test_demo_produces_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "PARAM_OVERRIDES", [*demo.PARAM_OVERRIDES, *QUICK_TRAINING_PARAMS])
    output = run_demo(root := tmp_path / "demo")
    assert str(root / "reports/counts/index.html") in output
    assert (root / "reports/counts/index.html").exists()
    assert len(get_aliases(root)) == 2
    counts = read_csv(root / "reports/counts/counts.csv").groupby("label").adjusted.sum()
    true_counts = pd.read_csv(root / demo.TRUTH_FILE).label.value_counts()
    for label in ("synthetic_bristly_chain", "synthetic_ribbed_disc"):
        assert counts[label] == pytest.approx(true_counts[label], rel=0.2)
    assert counts["synthetic_two_horns"] > 0, "the novel taxon was not queued for review"


def test_demo_rejects_nonempty_directory(tmp_path):
    (tmp_path / "mine.txt").touch()
    with pytest.raises(UsageError, match="not empty"):
        run_demo(tmp_path)
    assert len(list(tmp_path.iterdir())) == 1
