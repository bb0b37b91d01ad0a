"""Creating and running the app's server."""

import logging
import mimetypes
import socket
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager, closing
from http import HTTPStatus
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from fastapi.staticfiles import StaticFiles

from planktosift.errors import JobError, PlanktosiftError, UsageError
from planktosift.labels.log import ConflictError
from planktosift.web.routes import actions, answers, images, jobs, reports, review, samples, series, taxa
from planktosift.web.security import SecurityMiddleware, is_loopback
from planktosift.web.state import AppState
from planktosift.workspace.layout import Workspace

logger = logging.getLogger(__name__)

MIN_TOKEN_LENGTH = 16
SHUTDOWN_TIMEOUT_SECONDS = 5


def create_app(workspace: Workspace, default_user_name: str | None, token: str | None) -> FastAPI:
    """Create the app. `default_user_name` prefills the name prompt. With a `token`, every request must present it."""
    state = AppState(workspace)

    @asynccontextmanager
    async def run_lifespan(app: FastAPI) -> AsyncGenerator[None]:
        # This creates or migrates the log and the queue, so that no GET handler has to.
        try:
            state.sync_queue()
        except PlanktosiftError as error:
            logger.warning(str(error))
        with closing(state.jobs):
            yield

    app = FastAPI(docs_url=None, redoc_url=None, openapi_url=None, lifespan=run_lifespan)
    app.state.app_state = state
    app.middleware("http")(SecurityMiddleware(token))

    @app.exception_handler(PlanktosiftError)
    def handle_user_error(request: Request, error: PlanktosiftError) -> Response:
        status = HTTPStatus.CONFLICT if isinstance(error, ConflictError) else HTTPStatus.BAD_REQUEST
        return PlainTextResponse(str(error), status)

    @app.get("/api/person")
    def get_default_user_name() -> dict[str, str | None]:
        return {"who": default_user_name}

    for module in (images, answers, review, samples, series, taxa, actions, jobs):
        app.include_router(module.router, prefix="/api")
    app.include_router(reports.router, prefix="/reports")
    # Windows reads MIME types from its registry, where other programs may have changed them.
    mimetypes.add_type("text/javascript", ".js")
    mimetypes.add_type("text/css", ".css")
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


def validate_exposure(host: str, token: str | None) -> None:
    """Raise UsageError if `host` is not a loopback address and `token` is shorter than `MIN_TOKEN_LENGTH`."""
    if not is_loopback(host) and len(token or "") < MIN_TOKEN_LENGTH:
        raise UsageError(
            f"At {host}, other computers could reach the page. "
            f"Set PLANKTOSIFT_TOKEN to a secret of {MIN_TOKEN_LENGTH} or more characters."
        )


def format_url(host: str, port: int, token: str | None = None) -> str:
    """Return the URL to print. A `token` appears as a placeholder, since the URL is written to logs."""
    if host in ("0.0.0.0", "::"):
        host = "127.0.0.1"
    elif ":" in host:
        host = f"[{host}]"
    return f"http://{host}:{port}{'/?token=YOUR_TOKEN' if token else ''}"


def create_listener(host: str, port: int, port_option: str) -> socket.socket:
    """Return a listening socket. The error message names `port_option` as the way to choose another port."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise JobError(
            f"Cannot listen on port {port} of {host} ({str(error).partition(' (while')[0]}). "
            f"If Planktosift is running already, use that one; else choose another port with {port_option}."
        ) from error


def run_server(workspace: Workspace, listener: socket.socket, default_user_name: str | None, token: str | None) -> None:
    app = create_app(workspace, default_user_name, token)
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS)
    # With Nagle's algorithm, a response's body would wait 40 ms for the delayed ACK of its header.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    uvicorn.Server(config).run([listener])
