"""Starting and polling background jobs."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field

from planktosift.acquisition import QUESTION_BATCH_SIZE
from planktosift.web.schemas import Json
from planktosift.web.state import State
from planktosift.workspace.layout import Workspace

router = APIRouter()

JobName = Literal["ask", "learn", "check", "report", "dwc"]
ARCHIVE_NAME = "darwin-core.zip"
# A command-line argument cannot contain NUL.
ARGUMENT_PATTERN = "^[^\\x00]*$"


class JobOptions(BaseModel):
    """The metadata of the Darwin Core archive. Other jobs ignore it."""

    title: str = Field("", pattern=ARGUMENT_PATTERN, max_length=1000)
    creator: str = Field("", pattern=ARGUMENT_PATTERN, max_length=1000)


@router.get("/jobs/{name}")
def get_job_status(state: State, name: JobName) -> Json:
    return state.jobs.get_status(name)


@router.post("/jobs/{name}")
def start_job(state: State, name: JobName, options: JobOptions) -> Json:
    state.jobs.start_job(name, _build_arguments(state.workspace, name, options))
    return state.jobs.get_status(name)


def _build_arguments(workspace: Workspace, name: JobName, options: JobOptions) -> list[str]:
    match name:
        case "ask":
            return ["ask", f"--budget={QUESTION_BATCH_SIZE}"]
        case "check":
            return ["taxa", "check"]
        case "dwc":
            values = {"--title": options.title, "--creator": options.creator}
            metadata_options = [f"{option}={value}" for option, value in values.items() if value.strip()]
            return ["export", "dwc", f"--out={workspace.counts / ARCHIVE_NAME}", *metadata_options]
        case _:
            return [name]
