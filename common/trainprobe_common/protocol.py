"""What workers and tracked processes say to the server, and what it answers."""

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
    RunId,
    Settings,
    Terms,
)

#: Seconds since 1970, by the sender's clock.
Time = Annotated[float, Field(ge=0, le=1e11)]


class Slot(BaseModel):
    """A place that runs one job at a time."""

    worker: Name
    name: Name
    device: Name
    kind: DeviceKind = "cpu"
    memory_gb: float = Field(0, ge=0, le=1e6, description="The GPU's memory.")
    queues: list[Name] = Field(["default"], max_length=50)

    def __str__(self) -> str:
        return f"{self.worker}/{self.name}"


class Claim(BaseModel):
    id: Name = Field(description="A retry with the same id gets the same run.")
    slot: Slot
    version: Name
    probes: list[Name] = Field(
        max_length=200, description="The kinds that the worker can run, `command` and `helper`."
    )
    unavailable: Name | None = Field(None, description="Why the slot wants no run just now.")
    look_seconds: float = Field(3, gt=0, le=1e6, description="When it will look again by itself.")


class LaunchedCommand(BaseModel):
    """What a launched job runs."""

    words: list[str]
    overrides: Overrides
    #: Since the run's first attempt began.
    seconds_before: float
    #: The runs that earlier attempts made of their further `track` blocks.
    children: list[str] = []


class TrialAssignment(BaseModel):
    """Which of a study's trials a job is."""

    trial: Trial
    start: Start | None
    #: Whether it is the start of a study whose other trials are launched, and judged by a metric.
    by_metric: bool = False


class Assignment(BaseModel):
    run_id: str
    attempt: int
    token: str = Field(description="Good for writing to this attempt, and for nothing else.")
    heartbeat_seconds: float
    probe: dict[str, Any]
    params: dict[str, Any]
    seed: int
    code: Code
    terms: Terms
    #: The names of the machine's other slots that it has as well.
    other_slots: list[str] = []
    command: LaunchedCommand | None = None
    trial: TrialAssignment | None = None
    finished_runs: list[FinishedRun] = []
    is_helper: bool = Field(False, description="Whether it only trains the probe's offered trials.")


class SegmentStart(Labels):
    """A process begins to report. The first segment makes the run, and later ones resume it."""

    run_id: RunId
    id: Name = Field(description="A retry with the same id gets the same segment.")
    probe: Settings = Field({"kind": "track"}, description="A published report's options.")
    params: Settings = {}
    recipe: RunId | None = None
    environment: Settings = {}
    resumed: bool = Field(False, description="Whether the run should be there already.")
    began_at: Time | None = Field(None, description="Segments are ordered by this.")
    sent_at: Time | None = Field(None, description="It shows how wrong the sender's clock is.")
    abandoned: bool = Field(False, description="Its process is dead, and another sends for it.")
    job: Name | None = Field(None, description="The same for all ranks of a distributed job.")
    rank: int = Field(0, ge=0, description="Another rank joins the run of its job's rank 0.")


class Segment(BaseModel):
    run_id: str = Field(description="Another than was asked for, if that run has been deleted.")
    attempt: int
    token: str
    heartbeat_seconds: float
    sequence: int = Field(description="The last batch that the server has.")
    active_at: float | None = Field(None, description="When the segment last spoke.")
    warning: str | None = Field(None, description="For the process to print.")


class AttemptOutcome(BaseModel):
    """`released` hands the run back without spending an attempt. A tracked run is then `lost`."""

    state: Literal["succeeded", "failed", "cancelled", "released"]
    failure: Failure | None = None


class Heartbeat(BaseModel):
    at: Time | None = None


class ChildBatch(BaseModel):
    """What a launched job's further `track` block reports, to a child of the job's run."""

    type: Literal["child"] = "child"
    run_id: RunId
    segment: Name
    at: Time
    start: SegmentStart | None = Field(None, description="With the block's first batch.")
    events: list[JobEvent] = Field([], max_length=limits.EVENTS_PER_BATCH)
    end: AttemptOutcome | None = None


class Restart(BaseModel):
    """Another process of a launched job takes over its run, and may go back to an earlier step."""

    type: Literal["restart"] = "restart"


BatchEvent = Annotated[JobEvent | ChildBatch | Restart, Field(discriminator="type")]


class EventBatch(BaseModel):
    sequence: int = Field(ge=1, lt=2**31, description="Counts from 1. A repeat is ignored.")
    spans: int = Field(
        1, ge=1, lt=2**31, description="How many batches it stands for, ending with `sequence`."
    )
    events: list[BatchEvent] = Field([], max_length=limits.EVENTS_PER_BATCH)
    end: AttemptOutcome | None = None
    at: Time | None = Field(None, description="When it was written.")
    seconds: Time | None = Field(None, description="With `end`, how long a job's attempt took.")
    signal: Failure | None = Field(None, description="The cause, should the process now vanish.")


class Receipt(BaseModel):
    sequence: int = Field(0, description="The last batch that the server has.")
    cancel: bool = Field(description="Whether the run is to stop.")
    release: bool = Field(False, description="Whether to hand the run back: the slot is paused.")
