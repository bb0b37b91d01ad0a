import os
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from helpers import draw_image, encode_image, read_csv, run_cli, run_program, write_files
from instruments import make_ifcb_bin

from planktosift.config.params_file import set_params
from planktosift.history.database import open_history
from planktosift.workspace.layout import Workspace

# The PID namespace terminates every process of the cluster when the script exits.
UNSHARE_COMMAND = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc"]


def test_ray_matches_local_engine_despite_node_loss(workspace, tmp_path):
    if not shutil.which("unshare") or subprocess.run([*UNSHARE_COMMAND, "true"], capture_output=True).returncode:
        pytest.skip("Ray is tested only in a network namespace, and this system cannot create one")
    images = [draw_image(seed) for seed in range(50)]
    files = make_ifcb_bin(images * 80) | {
        "a/truncated.png": encode_image(images[0])[:99],
        "a/intact.png": encode_image(images[1]),
    }
    bundle = workspace / "models/bundle"
    source = write_files(tmp_path / "source", files)
    run_cli("classify", source, "--model", bundle, "--out", tmp_path / "local.csv")
    set_params(workspace / "params.yaml", ["watch.settle_seconds=0", "ask.weekly_budget=0"])
    script = Path(__file__).parent.with_name("ray_cluster.py")
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    result = run_program(
        *UNSHARE_COMMAND, "python", script, workspace, source, cwd=tmp_path, env=environment, timeout=400
    )
    assert result.stdout.count("a/truncated.png: damaged image") == 3
    for name in ("local_cluster.csv", "existing_cluster.csv"):
        pd.testing.assert_frame_equal(read_csv(tmp_path / name), read_csv(tmp_path / "local.csv"), rtol=1e-9)
    with open_history(Workspace(workspace)) as connection:
        label_by_id = dict(
            map(tuple, connection.execute("SELECT id, label FROM objects JOIN predictions USING (object)"))
        )
    # a/intact.png duplicates an object of the bin.
    expected = read_csv(tmp_path / "local.csv").set_index("id").label.str.removeprefix("'")
    assert label_by_id == expected.drop("a/intact.png").to_dict()
