"""The requests that workers and tracked processes send to the server, and its responses.

An attempt is one try at a job on a worker. A segment is the same for a tracked run: the part of it
that one process reports.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from trainprobe.failure import Failure
from trainprobe.tuning.trial import Start, Trial
from trainprobe.workloads.finished_run import FinishedRun
from trainprobe_common import limits
from trainprobe_common.schemas import (
    Code,
    DeviceKind,
    JobEvent,
    Labels,
    Name,
    Overrides,
    Resources,
    RunId,
    Settings,
)

#: Seconds since 1970, by the sender's clock.
Time = Annotated[float, Field(ge=0, le=1e11)]


class Slot(BaseModel):
    """A worker's place for one job at a time, usually one GPU."""

    worker: Name
    name: Name
    device: Name
    kind: DeviceKind = "cpu"
    memory_gb: float = Field(0, ge=0, le=1e6, description="The GPU's memory.")
    queues: list[Name] = Field(["default"], max_length=50)

    def __str__(self) -> str:
        return f"{self.worker}/{self.name}"


class Claim(BaseModel):
    """A slot's request for its next run."""

    id: Name = Field(description="A retry with the same id gets the same run.")
    slot: Slot
    version: Name
    probes: list[Name] = Field(
        max_length=200,
        description="The probe kinds that the worker can run, including `command` and `helper`.",
    )
    unavailable: Name | None = Field(
        None, description="Why the slot cannot take a run now, if it cannot."
    )
    look_seconds: float = Field(3, gt=0, le=1e6, description="Seconds until the slot polls again.")


class LaunchedCommand(BaseModel):
    """The command of a launched job."""

    words: list[str]
    overrides: Overrides
    #: Seconds since the run's first attempt started.
    seconds_before: float
    #: The child runs that earlier attempts created, one for each `track` block after the first.
    children: list[str] = []


class TrialAssignment(BaseModel):
    """The trial of a study that a job is to train."""

    trial: Trial
    start: Start | None
    #: Whether the study's other trials are launched commands, ranked by a metric that they log.
    by_metric: bool = False


class Assignment(BaseModel):
    """All that a worker needs to run one attempt of a job."""

    run_id: str
    attempt: int
    token: str = Field(description="Allows writing to this attempt only.")
    heartbeat_seconds: float
    probe: dict[str, Any]
    params: dict[str, Any]
    seed: int
    code: Code
    terms: Resources
    #: The names of the machine's other slots that the job also occupies.
    other_slots: list[str] = []
    command: LaunchedCommand | None = None
    trial: TrialAssignment | None = None
    finished_runs: list[FinishedRun] = []
    is_helper: bool = Field(
        False, description="Whether the job only trains trials that a search offers."
    )


class SegmentStart(Labels):
    """A process starts to report. The first segment creates the run, and later ones resume it."""

    run_id: RunId
    id: Name = Field(description="A retry with the same id gets the same segment.")
    probe: Settings = Field({"kind": "track"}, description="A published report's options.")
    params: Settings = {}
    recipe: RunId | None = None
    environment: Settings = {}
    resumed: bool = Field(False, description="Whether the run is expected to exist.")
    began_at: Time | None = Field(None, description="Segments are ordered by this.")
    sent_at: Time | None = Field(
        None, description="Used to measure the error of the sender's clock."
    )
    abandoned: bool = Field(
        False, description="The process has died, and another is sending its data."
    )
    job: Name | None = Field(None, description="The same for all ranks of a distributed job.")
    rank: int = Field(0, ge=0, description="A rank above 0 joins the run of its job's rank 0.")


class Segment(BaseModel):
    """The server's response to a new segment, with the token for writing to it."""

    run_id: str = Field(
        description="May differ from the requested id, as when that run was deleted."
    )
    attempt: int
    token: str
    heartbeat_seconds: float
    sequence: int = Field(description="The last batch that the server has.")
    active_at: float | None = Field(None, description="When the segment last sent data.")
    warning: str | None = Field(None, description="A warning for the process to print.")


class AttemptOutcome(BaseModel):
    """How an attempt or a segment ended.

    `released` returns a job to the queue without counting as a failed attempt. A tracked run that
    is released becomes `lost`.
    """

    state: Literal["succeeded", "failed", "cancelled", "released"]
    failure: Failure | None = None


class Heartbeat(BaseModel):
    at: Time | None = None


class ChildBatch(BaseModel):
    """Events for a child run. Each `track` block of a launched job after its first has one."""

    type: Literal["child"] = "child"
    run_id: RunId
    segment: Name
    at: Time
    start: SegmentStart | None = Field(None, description="Sent with the block's first batch.")
    events: list[JobEvent] = Field([], max_length=limits.EVENTS_PER_BATCH)
    end: AttemptOutcome | None = None


class Restart(BaseModel):
    """A new process of a launched job has taken over, and may resume from an earlier step."""

    type: Literal["restart"] = "restart"


BatchEvent = Annotated[JobEvent | ChildBatch | Restart, Field(discriminator="type")]


class EventBatch(BaseModel):
    sequence: int = Field(ge=1, lt=2**31, description="Counts from 1. A repeat is ignored.")
    spans: int = Field(
        1,
        ge=1,
        lt=2**31,
        description="How many batches were merged into this one. `sequence` is the last of them.",
    )
    events: list[BatchEvent] = Field([], max_length=limits.EVENTS_PER_BATCH)
    end: AttemptOutcome | None = None
    at: Time | None = Field(None, description="When the batch was written.")
    seconds: Time | None = Field(None, description="With `end`, the duration of a job's attempt.")
    signal: Failure | None = Field(
        None,
        description="A signal that the process received. It is the cause if the process then "
        "vanishes.",
    )


class Receipt(BaseModel):
    sequence: int = Field(0, description="The last batch that the server has.")
    cancel: bool = Field(description="Whether the run should stop.")
    release: bool = Field(
        False, description="Whether to return the run to the queue, because its slot was paused."
    )
