"""Serving a workspace's flows as Prefect deployments. `planktosift up` runs this module as a child process."""

import asyncio
import hashlib
import socket
import sys
from datetime import UTC, datetime
from typing import cast
from uuid import UUID

from planktosift.config.params import ScheduleConfig
from planktosift.config.params_file import read_params
from planktosift.errors import ConfigurationError
from planktosift.terminal import redirect_log
from planktosift.workspace.layout import Workspace

# Each is a file in flows/ and a key of `schedules` in params.yaml.
FLOW_NAMES = ("watch", "learn", "report", "train")
READY_MESSAGE = "Serving the deployments."
# Each run is a process. Four scheduled runs can be waiting, which leaves four for manual runs.
MAX_CONCURRENT_RUNS = 8
POLL_INTERVAL_SECONDS = 5


def get_cron_expressions(config: ScheduleConfig) -> dict[str, str | None]:
    """Return each flow's cron expression, or None if it has no schedule, after validating it with Prefect."""
    from prefect.client.schemas.schedules import CronSchedule

    expressions = {name: getattr(config, name) for name in FLOW_NAMES}
    for name, expression in expressions.items():
        try:
            CronSchedule(cron=expression or "0 0 * * *", timezone=config.timezone)
        except ValueError as error:
            raise ConfigurationError(
                f"params.yaml: schedules.{name} is '{expression}' in the time zone '{config.timezone}', which is not a "
                'valid schedule. Write one such as "30 2 * * *", in a zone such as UTC or Europe/Brussels.'
            ) from error
    return expressions


def serve_deployments(workspace: Workspace, *, is_shared_server: bool) -> None:
    """Serve until stopped. With `is_shared_server`, the deployment names include a hash of the host and workspace."""
    from prefect.flows import load_flow_from_entrypoint
    from prefect.runner import Runner
    from prefect.schedules import Cron

    config = read_params(workspace.params).schedules
    workspace_hash = hashlib.sha256(f"{socket.gethostname()} {workspace.root}".encode()).hexdigest()[:8]
    runner = Runner(
        "planktosift", query_seconds=POLL_INTERVAL_SECONDS, limit=MAX_CONCURRENT_RUNS, pause_on_shutdown=True
    )
    # The workspace lock serialises runs. A deployment's concurrency slot would not be released after a kill.
    for name, expression in get_cron_expressions(config).items():
        deployment_id = runner.add_flow(
            load_flow_from_entrypoint(f"flows/{name}.py:{name}"),
            f"planktosift-{workspace_hash}" if is_shared_server else "planktosift",
            schedules=[Cron(expression, timezone=config.timezone)] if expression else [],
            paused=False,
        )
        _close_stale_runs(cast(UUID, deployment_id))
    print(READY_MESSAGE)
    asyncio.run(runner.start())


def _close_stale_runs(deployment_id: UUID) -> None:
    """End the runs that a shutdown interrupted, or that became due during it. The next scheduled run covers them."""
    from prefect import get_client
    from prefect.client.schemas.filters import FlowRunFilter
    from prefect.states import Cancelled, Crashed

    stale_filter = FlowRunFilter.model_validate(
        {
            "deployment_id": {"any_": [deployment_id]},
            "state": {"type": {"any_": ["SCHEDULED", "PENDING", "RUNNING", "CANCELLING"]}},
            "expected_start_time": {"before_": datetime.now(UTC)},
        }
    )
    with get_client(sync_client=True) as client:
        while runs := client.read_flow_runs(flow_run_filter=stale_filter):
            for run in runs:
                if run.state_type != "SCHEDULED":
                    message = "`planktosift up` stopped during it."
                    client.set_flow_run_state(run.id, Crashed(message=message), force=True)
                elif run.auto_scheduled:
                    client.delete_flow_run(run.id)
                else:
                    message = "`planktosift up` was not running."
                    client.set_flow_run_state(run.id, Cancelled(message=message), force=True)


if __name__ == "__main__":
    with redirect_log():
        serve_deployments(Workspace.find(), is_shared_server="--shared" in sys.argv)
