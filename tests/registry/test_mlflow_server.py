import os
import subprocess

from helpers import find_free_port, is_listening, read_csv, run_cli, run_dvc, wait_until
from systems import NEW_PROCESS_GROUP, terminate_group


def test_external_tracking_server(workspace, labelled, tmp_path):
    port = find_free_port()
    command = [
        *("mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"),
        *("--backend-store-uri", f"sqlite:///{tmp_path}/server.db", "--artifacts-destination", "artifacts"),
    ]
    server_environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    environment = os.environ | {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}"}
    with subprocess.Popen(command, cwd=tmp_path, env=server_environment, **NEW_PROCESS_GROUP) as server:
        try:
            wait_until(lambda: is_listening(port))
            result = run_dvc(workspace, "repro", "-s", "register", env=environment)
            assert "Version 1 is now the champion" in result.output
            run_cli("classify", labelled / "NA", "--out", "predictions.csv", cwd=tmp_path, env=environment)
        finally:
            terminate_group(server, kill=True)
    assert read_csv(tmp_path / "predictions.csv").model_version.tolist() == ["1"] * 60

    result = run_cli("models", cwd=workspace, env=environment | {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}, ok=False)
    assert f"MLflow, at http://127.0.0.1:{port}" in result.stderr
