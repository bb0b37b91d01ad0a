"""`planktosift up`: the servers and the scheduler as child processes, started and stopped together."""

import os
import signal
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress

from filelock import FileLock, Timeout

from planktosift.config.params import Params
from planktosift.config.params_file import read_params
from planktosift.errors import JobError, WorkspaceError
from planktosift.registry.first_model import is_awaiting_first_model
from planktosift.registry.tracking import create_client, get_local_uri, relocate_artifacts
from planktosift.services.environment import MODELS_PAGE, build_service_environment
from planktosift.services.process import Service, is_responding
from planktosift.services.schedules import READY_MESSAGE, get_cron_expressions
from planktosift.web.server import create_listener, format_url, validate_exposure
from planktosift.workspace.layout import Workspace
from planktosift.workspace.lock import get_lock_path
from planktosift.workspace.next_steps import describe_missing_model
from planktosift.workspace.supervisor import STOP_SIGNALS, wait_for_supervisor

POLL_INTERVAL_SECONDS = 1
HEALTH_PATHS = {"prefect": "/api/health", "mlflow": "/health", "review": "/"}
# If its variable is set, a server is the user's own, and `up` does not start one.
EXTERNAL_URL_VARIABLES = {"prefect": "PREFECT_API_URL", "mlflow": "MLFLOW_TRACKING_URI"}


def run_services(workspace: Workspace, host: str, ports: Mapping[str, int]) -> None:
    """Run until a stop signal, or until a service exits. `ports` has the keys prefect, mlflow and review."""
    token = os.environ.get("PLANKTOSIFT_TOKEN")
    params = read_params(workspace.params)
    validate_exposure(host, token)
    cron_expressions = get_cron_expressions(params.schedules)
    external_urls = _get_external_urls()
    urls = {name: external_urls.get(name) or format_url(host, port) for name, port in ports.items()}
    local_ports = {name: port for name, port in ports.items() if name not in external_urls}
    services = {name: Service(workspace, name) for name in (*local_ports, "schedules")}

    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, _handle_stop_signal)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        try:
            stack.enter_context(FileLock(get_lock_path(workspace, "up"), timeout=0))
        except Timeout:
            raise WorkspaceError("`planktosift up` is running in this workspace already.") from None
        for service in services.values():
            wait_for_supervisor(service.lock_path)
        _check_ports(host, local_ports)
        variables = build_service_environment(workspace, urls)

        def start_service(name: str, *module_arguments: object) -> None:
            address_options = ("--host", host, "--port", ports[name]) if name in ports else ()
            stack.enter_context(services[name].run([*module_arguments, *address_options], variables))

        print("Starting. This takes up to a minute.", flush=True)
        if "prefect" in services:
            start_service("prefect", "prefect", "server", "start")
        if "mlflow" in services:
            relocate_artifacts(workspace)
            create_client(workspace)  # Creates the store.
            start_service("mlflow", "mlflow", "server", *_build_mlflow_options(workspace))
        start_service("review", "planktosift", "review")
        for name in local_ports:
            services[name].wait_for_url(urls[name] + HEALTH_PATHS[name])
        scheduler_options = ["--shared"] if "prefect" in external_urls else []
        start_service("schedules", "planktosift.services.schedules", *scheduler_options)
        services["schedules"].wait_for_message(READY_MESSAGE)

        review_url = format_url(host, ports["review"], token)
        _print_summary(workspace, params, urls | {"review": review_url}, cron_expressions)
        while True:
            time.sleep(POLL_INTERVAL_SECONDS)
            for service in services.values():
                service.poll()
    print("Stopped.")


def _check_ports(host: str, ports: Mapping[str, int]) -> None:
    """Bind all `ports` at once and release them, so that one that is in use or given twice raises an error."""
    with ExitStack() as listeners:
        for name, port in ports.items():
            listeners.enter_context(create_listener(host, port, f"--{name}-port"))


def _build_mlflow_options(workspace: Workspace) -> list[str]:
    return [
        *("--backend-store-uri", get_local_uri(workspace)),
        *("--default-artifact-root", workspace.artifacts.as_uri()),
        "--no-serve-artifacts",
        *("--workers", "1"),
    ]


def _print_summary(
    workspace: Workspace, params: Params, urls: Mapping[str, str], cron_expressions: Mapping[str, str | None]
) -> None:
    models_page = MODELS_PAGE if urls["mlflow"].startswith("http") else ""
    print(f"Runs and schedules (Prefect): {urls['prefect']}")
    print(f"Models and metrics (MLflow):  {urls['mlflow']}{models_page}")
    print(f"Review page:                  {urls['review']}")
    for flow_name, expression in cron_expressions.items():
        schedule = f"{expression} ({params.schedules.timezone})" if expression else "on demand"
        print(f"  {flow_name}: {schedule}")
    if not params.watch.sources:
        print("watch has no folder yet. List some under watch.sources in params.yaml.")
    if is_awaiting_first_model(workspace):
        print(describe_missing_model(workspace))
    print(f"Ctrl-C stops everything. Logs are in {workspace.logs}.", flush=True)


def _handle_stop_signal(signal_number: int, frame: object) -> None:
    """Raise KeyboardInterrupt once. Further signals are ignored, so that they cannot interrupt the shutdown."""
    for stop_signal in STOP_SIGNALS:
        signal.signal(stop_signal, signal.SIG_IGN)
    raise KeyboardInterrupt


def _get_external_urls() -> dict[str, str]:
    """Return the base URLs of the user's own servers, after a health check. MLflow's may also be a database URI."""
    urls = {}
    for name, variable in EXTERNAL_URL_VARIABLES.items():
        if not os.environ.get(variable):
            continue
        url = os.environ[variable].rstrip("/")
        if (name == "prefect" or url.startswith("http")) and not is_responding(f"{url}/health"):
            raise JobError(f"No server answers at {url}. Start it, or unset {variable}.")
        urls[name] = url.removesuffix("/api")
    return urls
