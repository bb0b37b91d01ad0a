from types import SimpleNamespace

import pandas as pd
import pytest
from helpers import launch_chromium

from planktosift.reporting.evaluation.findings import build_findings
from planktosift.reporting.evaluation.metrics import Evaluation


@pytest.fixture
def evaluation():
    rows = [
        *[("a", "test", "a", "taxon")] * 10,
        *[("a", "test", "b", "taxon")] * 6,
        *[("a", "test", "a", "unknown")] * 4,
        *[("b", "test", "b", "taxon")] * 20,
        *[("dirt", "particle", "a", "taxon")] * 10,
        *[("dirt", "particle", "bubble", "junk")] * 40,
    ]
    table = pd.DataFrame(rows, columns=["truth", "role", "label", "verdict"])
    return Evaluation(table, SimpleNamespace(classes=["a", "b", "bubble"], junk=["bubble"]))


def test_class_table_includes_particles_and_rejections(evaluation):
    row = evaluation.class_table.iloc[0]
    assert (row.precision, row.counted_rightly, row.found, row.particles_counted) == (100, 50, 50, 10)


def test_findings(evaluation):
    accuracy, false_acceptances, weak_taxa, confusions = build_findings(evaluation).values()
    assert "75% of them as the right taxon and 15% as another taxon. It set 10% aside" in accuracy[1]
    assert "20% for a known taxon, most often for a." in false_acceptances[0]
    assert "180 particles" in false_acceptances[1]
    assert weak_taxa == ["a: it found 50% of 20 test images, and 50% of what it counted was right."]
    assert confusions == ["It took 6 of 20 images of a for b."]


def test_page_layout_on_narrow_viewport(trained):
    with launch_chromium() as browser:
        page = browser.new_page(viewport={"width": 390, "height": 800})
        page.set_content((trained / "reports/report.html").read_text(encoding="utf-8"))
        assert page.locator("h2").first.inner_text() == "How good is this model?"
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.get_by_role("cell", name="newcomer").bounding_box()["height"] < 60
