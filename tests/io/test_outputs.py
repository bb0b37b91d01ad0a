import pytest
from helpers import draw_image, encode_image, write_files
from systems import HAS_LINKS, needs_links

from planktosift.errors import UsageError
from planktosift.io.outputs import check_output_is_not_input

PREDICTIONS_HEADER = "id,source,sample,verdict,label,confidence,anomaly_score,model_version\n"


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    files = dict.fromkeys(["set/labels.csv", "set/eco.zip", "samples.csv", "linked.csv", "other.csv"], "path,label\n")
    write_files(tmp_path, files | {"set/a.png": encode_image(draw_image()), "set/predictions.csv": PREDICTIONS_HEADER})
    if HAS_LINKS:
        (tmp_path / "set/more.csv").symlink_to(tmp_path / "linked.csv")
        (tmp_path / "alias").symlink_to(tmp_path / "set")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("output", "source"),
    [
        ("set/eco.zip", "set/eco.zip"),
        pytest.param("alias/../set/labels.csv", "alias/labels.csv", marks=needs_links),
        ("set/predictions.csv", "set/predictions.csv"),
        ("samples.csv", "set"),
        ("set/../set/labels.csv", "set"),
        pytest.param("alias/labels.csv", "set", marks=needs_links),
        pytest.param("linked.csv", "set", marks=needs_links),
    ],
)
def test_overwriting_input_rejected(output, source):
    with pytest.raises(UsageError, match="would destroy it"):
        check_output_is_not_input(output, [source, None, "samples.csv"])


@pytest.mark.parametrize("output", ["set/predictions.csv", "set/new.csv", "other.csv", "set"])
def test_other_outputs_allowed(output):
    assert check_output_is_not_input(output, ["set", "samples.csv", "missing"]) is None
