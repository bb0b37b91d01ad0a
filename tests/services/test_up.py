"""`planktosift up`, with its real servers."""

import os
import re
import socket
import sqlite3
import subprocess
from contextlib import closing

import psutil
import pytest
from helpers import (
    draw_image,
    encode_image,
    get_aliases,
    is_listening,
    read_csv,
    run_cli,
    run_in_background,
    wait_until,
    write_files,
)
from instruments import BIN_NAME, make_ifcb_bin
from systems import interrupt
from up import create_http_client, find_free_ports, run_up, select_running

from planktosift.config.params_file import read_params, set_params

NO_SCHEDULES = ["schedules.watch=", "schedules.report=", "schedules.learn="]
REGISTERED_MODEL_PATH = "/api/2.0/mlflow/registered-models/get?name=planktosift"
BLOCKING_SCRIPT = """import pathlib, time
pathlib.Path("started").touch()
while pathlib.Path("blocked").exists():
    time.sleep(0.1)
"""


def install_blocking_stage(root, extra_stages=""):
    """Replace the stages of dvc.yaml with one that creates the file `started`, and sleeps while `blocked` exists."""
    stages = "stages:\n  block: {cmd: python block.py, always_changed: true}\n"
    write_files(root, {"dvc.yaml": stages + extra_stages, "block.py": BLOCKING_SCRIPT, "blocked": ""})


def check_startup(session, ports):
    assert all(f"http://127.0.0.1:{port}" in session.startup_output for port in ports.values())
    assert f"{ports['mlflow']}/#/models/planktosift\n" in session.startup_output
    assert "champion" in session.mlflow.get(REGISTERED_MODEL_PATH).text
    assert create_http_client(ports["prefect"]).post("/api/deployments/filter").status_code == 403
    assert session.deployments.keys() == {"watch", "learn", "report", "train"}
    assert session.deployments["learn"]["parameter_openapi_schema"]["properties"]["when_full"]["type"] == "boolean"
    child_pids = {child.pid for child in session.list_children()}
    addresses = {connection.laddr.ip for connection in psutil.net_connections() if connection.pid in child_pids}
    assert addresses == {"127.0.0.1"}


def check_scheduled_runs_do_not_accumulate(session):
    """While a train run holds the workspace lock, one scheduled watch run waits and the others are skipped."""

    def get_state_names():
        return {run["state_name"] for run in session.list_runs("watch")}

    wait_until(lambda: {"Waiting", "Skipped"} <= get_state_names(), timeout_seconds=300, poll_seconds=1)
    (waiting_run,) = (run for run in session.list_runs("watch") if run["state_name"] == "Waiting")
    assert "of the flow train, since" in waiting_run["state"]["message"]
    wait_until(
        lambda: "Waiting for another job" in session.get_log(waiting_run["id"]), timeout_seconds=60, poll_seconds=1
    )


def backdate_runs(root, finished_run_id):
    """Make every scheduled run overdue, and the finished run older than the retention period."""
    timestamp = "2020-01-01 00:00:00.000000"
    with closing(sqlite3.connect(root / ".planktosift/prefect/prefect.db")) as connection, connection:
        connection.execute(
            "UPDATE flow_run SET expected_start_time = ?1, next_scheduled_start_time = ?1 "
            "WHERE state_type = 'SCHEDULED'",
            [timestamp],
        )
        connection.execute("UPDATE flow_run SET end_time = ? WHERE id = ?", [timestamp, finished_run_id])


def test_schedules_recover_after_kill(workspace):
    ports = find_free_ports()
    params_path = workspace / "params.yaml"
    files = make_ifcb_bin([draw_image(1), draw_image(2)]) | {"net/a.png": encode_image(draw_image(3))}
    write_files(workspace / "inbox", files)
    # The sixth field of a cron expression is the second.
    schedules = [*NO_SCHEDULES, "schedules.watch=* * * * * */20"]
    set_params(params_path, ["watch.sources=inbox", "watch.settle_seconds=1", *schedules])
    install_blocking_stage(workspace)
    original_seed = read_params(params_path).seed
    with run_up(workspace, ports) as session:
        check_startup(session, ports)

        wait_until(lambda: "watch-metrics" in session.get_artifacts(), timeout_seconds=300, poll_seconds=1)
        report_run = session.start_run("report")
        assert session.wait_for_run(report_run)["type"] == "COMPLETED"
        assert "2 samples" in session.get_artifacts()["report"]
        (report_url,) = re.findall(r"\((http.*)\)", session.get_artifacts()["report"])
        report_page = session.review.get(report_url).text
        assert BIN_NAME in report_page
        assert session.review.get("/api/progress").json()["waiting"] == 3
        counts = read_csv(workspace / "reports/counts/counts.csv").query("kind != 'group'")
        assert counts.groupby("sample")["count"].sum().to_dict() == {BIN_NAME: 2, "net": 1}

        killed_run = session.start_run("train", changes=["seed=77"])
        wait_until((workspace / "started").exists, timeout_seconds=300)
        check_scheduled_runs_do_not_accumulate(session)

        # An earlier release limited each deployment to one run.
        session.send_request("PATCH", f"deployments/{session.deployments['train']['id']}", concurrency_limit=1)
        queued_run = session.start_run("learn")
        future_state = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2999-01-01T00:00:00Z"}}
        learn_deployment_id = session.deployments["learn"]["id"]
        missed_run = session.post(f"deployments/{learn_deployment_id}/create_flow_run", state=future_state)["id"]
        assert any(run["state_type"] == "SCHEDULED" for run in session.list_runs("watch"))
        children = session.list_children()
        session.process.kill()
    wait_until(lambda: not select_running(children), timeout_seconds=60)

    backdate_runs(workspace, report_run)
    set_params(params_path, NO_SCHEDULES)
    (workspace / "blocked").unlink()
    write_files(workspace, {"reports/counts/index.html": "a newer report"})
    with run_up(workspace, ports) as session:
        assert read_params(params_path).seed == original_seed
        assert session.get_state(killed_run)["type"] in ("CRASHED", "CANCELLED")
        assert session.get_state(queued_run)["type"] in ("CRASHED", "CANCELLED")
        assert session.get_state(missed_run)["type"] == "CANCELLED"
        assert not any(run["state_type"] in ("SCHEDULED", "RUNNING") for run in session.list_runs("watch"))
        assert session.deployments["train"]["global_concurrency_limit"] is None
        assert session.wait_for_run(session.start_run("train", changes=["seed=78"]))["type"] == "COMPLETED"
        assert read_params(params_path).seed == 78
        assert session.review.get(report_url).text == report_page
        wait_until(lambda: not session.list_runs("report"), timeout_seconds=60, poll_seconds=1)

        children = session.list_children()
        interrupt(session.process)
        assert session.process.wait(90) == 0
    assert not select_running(children)
    assert not any(map(is_listening, ports.values()))


@pytest.fixture
def external_servers(tmp_path):
    """Start a user's own Prefect and MLflow servers. Yield their ports, and the variables that name them."""
    ports = find_free_ports()
    server_variables = {
        "PREFECT_HOME": str(tmp_path),
        "PREFECT_UI_ENABLED": "false",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    options = {
        "stdout": subprocess.DEVNULL,
        "stderr": subprocess.DEVNULL,
        "cwd": tmp_path,
        "env": os.environ | server_variables,
    }
    client_variables = {
        "PREFECT_API_URL": f"http://127.0.0.1:{ports['prefect']}/api",
        "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{ports['mlflow']}/",
    }
    with (
        run_in_background("prefect", "server", "start", "--port", ports["prefect"], **options),
        run_in_background("mlflow", "server", "--port", ports["mlflow"], "--workers", 1, **options),
    ):
        wait_until(lambda: is_listening(ports["prefect"]) and is_listening(ports["mlflow"]), timeout_seconds=300)
        yield ports, client_variables


def test_cancel_and_train_on_external_servers(workspace, external_servers):
    ports, variables = external_servers
    params_path = workspace / "params.yaml"
    set_params(params_path, NO_SCHEDULES)
    install_blocking_stage(workspace, "  register: {cmd: flows/stage register, always_changed: true}\n")
    original_params = params_path.read_text()
    with run_up(workspace, ports, env=os.environ | variables) as session:
        assert not any({"prefect", "mlflow"} & set(child.cmdline()) for child in session.list_children())
        cancelled_run = session.start_run("train", changes=["seed=77"])
        wait_until((workspace / "started").exists, timeout_seconds=300)
        stage_processes = [child for child in session.list_children() if {"dvc", "block.py"} & set(child.cmdline())]
        assert len(stage_processes) >= 2
        assert read_params(params_path).seed == 77
        session.cancel_run(cancelled_run)
        assert session.wait_for_run(cancelled_run)["type"] == "CANCELLED"
        assert not select_running(stage_processes)
        assert params_path.read_text() == original_params

        (workspace / "blocked").unlink()
        assert session.wait_for_run(session.start_run("train"))["type"] == "COMPLETED"
        assert "champion" in session.mlflow.get(REGISTERED_MODEL_PATH).text
        assert f"({variables['MLFLOW_TRACKING_URI']}#/models/planktosift)" in session.get_artifacts()["train"]
        assert get_aliases(workspace) == {"1": ["champion"]}


def test_port_in_use_error(workspace):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = run_cli("up", "--prefect-port", listener.getsockname()[1], cwd=workspace, ok=False)
    assert "in use" in result.stderr
    assert "--prefect-port" in result.stderr


def test_unreachable_server_error(workspace):
    environment = os.environ | {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{find_free_ports()['mlflow']}"}
    assert "unset MLFLOW_TRACKING_URI" in run_cli("up", cwd=workspace, env=environment, ok=False).stderr


def test_invalid_schedule_error(workspace):
    set_params(workspace / "params.yaml", ["schedules.learn=every night"])
    assert "schedules.learn is 'every night'" in run_cli("up", cwd=workspace, ok=False).stderr
