import os
import shutil
import sysconfig
from pathlib import Path

import pytest
from helpers import CLASSES, QUICK_TRAINING_PARAMS, draw_classes, run_cli, run_dvc
from hypothesis import settings
from systems import sanitize_filename

import planktosift
from planktosift.config.params_file import set_params
from planktosift.terminal import redirect_log

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")

for name in ("MLFLOW_TRACKING_URI", "PREFECT_API_URL", "PREFECT_HOME", "PYTHONDONTWRITEBYTECODE"):
    os.environ.pop(name, None)
os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
os.environ["OMP_NUM_THREADS"] = "1"
# No test may reach a real AWS account or a cloud metadata address.
for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
    os.environ.pop(name, None)
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="test",
    AWS_SECRET_ACCESS_KEY="test",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
)

# These modules take longest. They start first, so that neither worker is idle at the end of the run.
SLOWEST_MODULES = (
    "faults",
    "up",
    "learn",
    "pipeline",
    "reproductions",
    "packaging",
    "stored",
    "promotion",
    "docker",
    "watch",
)


def pytest_collection_modifyitems(items):
    ranks = {f"test_{name}": rank for rank, name in enumerate(SLOWEST_MODULES)}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks)))


@pytest.fixture(autouse=True)
def log_to_stderr():
    """Print messages as the command line does, so that `capsys` captures them."""
    with redirect_log():
        yield


@pytest.fixture(scope="session")
def samples():
    if not os.environ.get("PLANKTOSIFT_SAMPLES"):
        pytest.skip("PLANKTOSIFT_SAMPLES does not name a directory of real samples")
    return Path(os.environ["PLANKTOSIFT_SAMPLES"])


@pytest.fixture(scope="session")
def labelled(tmp_path_factory):
    return draw_classes(tmp_path_factory.mktemp("labelled"), CLASSES)


@pytest.fixture(scope="session")
def trained(tmp_path_factory, labelled):
    """A workspace after `dvc repro`. Tests that change it take `workspace`, a copy."""
    root = tmp_path_factory.mktemp("trained") / sanitize_filename("the lab's 100% ?")
    run_cli("init", root, "--data", labelled, "--junk", "bubbles")
    set_params(root / "params.yaml", [*QUICK_TRAINING_PARAMS, "split.particles=debris", "split.novel=newcomer"])
    run_dvc(root, "repro")
    return root


@pytest.fixture
def workspace(trained, tmp_path):
    return Path(shutil.copytree(trained, tmp_path / "copy", symlinks=True))


@pytest.fixture(scope="session")
def classifier(trained):
    return planktosift.load("champion", trained)


@pytest.fixture(scope="session")
def stream(tmp_path_factory):
    """New images, in directories that give their true classes: two known taxa, a junk class, and two that are new."""
    classes = {name: (CLASSES[name][0], 30) for name in ("007", "NA", "bubbles")}
    new_classes = {"<b>horns<%2Fb> &": ("three_horns", 40), "flakes": ("debris", 30)}
    return draw_classes(tmp_path_factory.mktemp("stream"), classes | new_classes, seed=5)
