"""The messages between the supervisor and the job process, sent as lines of JSON on pipes."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from trainprobe.failure import Failure
from trainprobe.reporting.events import AnyEvent
from trainprobe.workloads.finished_run import FinishedRun
from trainprobe_common.protocol import TrialAssignment
from trainprobe_common.schemas import ScriptCall, TrialEnded


class JobSpec(BaseModel):
    """Everything that a waiting job process needs to run one probe or trial."""

    #: An example, `file:factory`, or the program of a whole command.
    target: str
    #: How to start `target`, if it is a script.
    script: ScriptCall | None = None
    #: The file's path in its project.
    file: str = ""
    #: Environment variables that select the workspace, the GPUs and a script's Python.
    variables: dict[str, str]
    probe: dict[str, Any]
    params: dict[str, Any]
    seed: int
    cache: bool
    run_id: str = ""
    device: str = "auto"
    trial: TrialAssignment | None = None
    finished_runs: list[FinishedRun] = []
    is_helper: bool = False
    #: A search that is expected to take this long offers trials to free slots.
    share_seconds: float = 0
    #: Appended to the cause when the job fails on a missing file.
    missing_file_hint: str = ""


class Ready(BaseModel):
    """Torch is imported, and the job waits for its spec."""

    type: Literal["ready"] = "ready"


class Done(BaseModel):
    type: Literal["done"] = "done"
    failure: Failure | None = None


Action = Literal["offer", "collect", "take"]


class ServerRequest(BaseModel):
    """A request that the supervisor relays, since the job has no token. One line comes back."""

    type: Literal["request"] = "request"
    action: Action
    body: str


Message = Annotated[
    AnyEvent | TrialEnded | Ready | Done | ServerRequest, Field(discriminator="type")
]
