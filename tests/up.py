"""Starting `planktosift up`, and controlling it through the HTTP APIs that its web pages use."""

import subprocess
from contextlib import contextmanager, suppress
from itertools import takewhile

import httpx
import psutil
from helpers import find_free_port, run_in_background, wait_until

# Under Wine, Python does not start if stdout or stderr is a file.
PIPED_OUTPUT = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
TERMINAL_STATES = {"COMPLETED", "FAILED", "CANCELLED", "CRASHED"}


def create_http_client(port):
    """Keep-alive is disabled: a server may close an idle or failed connection just as the next request is sent."""
    limits = httpx.Limits(max_keepalive_connections=0)
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60, limits=limits)


def select_running(processes):
    running = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                running.append(process)
    return running


def find_free_ports():
    return {name: find_free_port() for name in ("prefect", "mlflow", "review")}


class UpSession:
    def __init__(self, process, ports):
        self.process = process
        self.startup_output = "".join(takewhile(lambda line: "Ctrl-C" not in line, process.stdout))
        assert process.poll() is None, self.startup_output
        self.prefect = create_http_client(ports["prefect"])
        self.mlflow = create_http_client(ports["mlflow"])
        self.review = create_http_client(ports["review"])
        if token := self.prefect.get("/api/csrf-token", params={"client": "test"}).json().get("token"):
            self.prefect.headers.update({"Prefect-Csrf-Token": token, "Prefect-Csrf-Client": "test"})
        self.deployments = {
            deployment["entrypoint"].rpartition(":")[2]: deployment for deployment in self.post("deployments/filter")
        }

    def send_request(self, method, path, **body):
        """Call Prefect's API. Like its own client, retry on 503, which it returns while its database is busy."""
        response = None

        def try_request():
            nonlocal response
            response = self.prefect.request(method, f"/api/{path}", json=body)
            return response.status_code != 503

        wait_until(try_request)
        return response.raise_for_status()

    def post(self, path, **body):
        return self.send_request("POST", path, **body).json()

    def start_run(self, flow_name, **parameters):
        deployment_id = self.deployments[flow_name]["id"]
        return self.post(f"deployments/{deployment_id}/create_flow_run", parameters=parameters)["id"]

    def cancel_run(self, run_id):
        self.post(f"flow_runs/{run_id}/set_state", state={"type": "CANCELLING"})

    def list_runs(self, flow_name):
        return self.post("flow_runs/filter", deployments={"id": {"any_": [self.deployments[flow_name]["id"]]}})

    def get_state(self, run_id):
        return self.post("flow_runs/filter", flow_runs={"id": {"any_": [run_id]}})[0]["state"]

    def wait_for_run(self, run_id):
        """Return the run's terminal state."""
        wait_until(lambda: self.get_state(run_id)["type"] in TERMINAL_STATES, timeout_seconds=600, poll_seconds=0.5)
        return self.get_state(run_id)

    def get_log(self, run_id):
        records = self.post("logs/filter", logs={"flow_run_id": {"any_": [run_id]}})
        return "\n".join(record["message"] for record in records)

    def get_artifacts(self):
        return {artifact["key"]: artifact["data"] for artifact in self.post("artifacts/latest/filter")}

    def list_children(self):
        return psutil.Process(self.process.pid).children(recursive=True)


@contextmanager
def run_up(root, ports, command=("planktosift",), **options):
    """Yield an UpSession for the workspace at `root`. `options` are those of `subprocess.Popen`."""
    arguments = [argument for name, port in ports.items() for argument in (f"--{name}-port", port)]
    with run_in_background(*command, "up", *arguments, cwd=root, **PIPED_OUTPUT, **options) as process:
        yield UpSession(process, ports)
