import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from planktosift.config.params import PRESETS, Params, flatten_params, validate_params
from planktosift.config.params_file import normalize_params_file, read_params, set_params, write_params
from planktosift.errors import ConfigurationError
from planktosift.pipeline.stages import STAGES

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture
def path(tmp_path):
    return Path(shutil.copy(CHECKOUT / "params.yaml", tmp_path))


def test_template_matches_defaults():
    assert YAML(typ="safe").load(CHECKOUT / "params.yaml") == Params().model_dump()


def test_dvc_yaml_tracks_all_stages_and_params():
    stages = YAML(typ="safe").load(CHECKOUT / "dvc.yaml")["stages"]
    assert tuple(stages) == STAGES
    tracked_keys = {key for stage in stages.values() for key in stage.get("params", [])}
    params = Params().model_dump(exclude={"promotion", "ask", "watch", "schedules"})
    assert all(
        key in tracked_keys or key.split(".")[0] in tracked_keys
        for key in flatten_params(params).keys() - {"image.pixel_um"}
    )


@pytest.mark.parametrize("preset", PRESETS)
def test_preset_round_trip_keeps_comments(path, preset):
    write_params(path, validate_params(PRESETS[preset]))
    assert flatten_params(read_params(path).model_dump()).items() >= PRESETS[preset].items()
    assert "# the share of known taxa" in path.read_text()


@given(
    name=st.one_of(
        st.sampled_from(["007", "NA", "no", "null", "1e3", "~", "${x}"]), st.text("aé#:'\"[,=< ", min_size=1)
    )
)
def test_class_name_round_trip(tmp_path_factory, name):
    path = Path(shutil.copy(CHECKOUT / "params.yaml", tmp_path_factory.mktemp("params")))
    write_params(path, validate_params({"data.junk": [name]}))
    assert read_params(path).data.junk == [name]


def test_lenient_parsing(path):
    text = "\ufeffdata:\r\n  junk: [007, NA, no]\r\n\r\ntrain:\r\n  Learning_Rate: 1e-3\r\n  device: CPU\r\nimage:\r\n"
    path.write_bytes(text.encode())
    params = read_params(path)
    assert (params.data.junk, params.train.learning_rate, params.train.device) == (["007", "NA", "no"], 0.001, "cpu")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("epochs: 8", "epoch: 8", "unknown key 'train.epoch'. Did you mean 'train.epochs'"),
        ("detector:", "detecter:", "unknown key 'detecter.name'. Did you mean 'detector.name'"),
        ("keep: 0.95", "keep: 95", "detector.keep is '95': .* less than or equal to 1"),
        ("keep: 0.95", "keep: nan", "detector.keep is 'nan'"),
        ("name: pattern", "name: mahalanobs", "Did you mean 'mahalanobis'"),
        ("count: 4000", "count: 1\n  count: 2", r"line \d+: not valid YAML .*duplicate"),
        ("count: 4000", "count: [", r"line \d+: not valid YAML"),
    ],
)
def test_invalid_param_is_named(path, old, new, message):
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ConfigurationError, match=f"params.yaml.*{message}"):
        read_params(path)


def test_set_params_is_atomic(path):
    original_content = path.read_bytes()
    with pytest.raises(ConfigurationError, match="unknown key 'nonsense'"):
        set_params(path, ["seed=3", "nonsense=1"])
    assert path.read_bytes() == original_content
    set_params(path, ["seed=3", "data.junk=[dirt, 007]", "detector.name=MSP"])
    params = read_params(path)
    assert (params.seed, params.data.junk, params.detector.name) == (3, ["dirt", "007"], "msp")


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: f"Settings for June\n\n{text}",
        lambda text: text.replace("train:", "TRAIN:").replace("  keep:", "  Keep:"),
        lambda text: "seed: 0\ntrain:\n",
    ],
    ids=["title", "capitals", "keys missing"],
)
def test_normalization_is_idempotent(path, transform):
    assert not normalize_params_file(path)
    path.write_text(transform(path.read_text()))
    assert read_params(path) == Params()
    assert normalize_params_file(path)
    assert not normalize_params_file(path)
    assert YAML(typ="safe").load(path) == Params().model_dump()
