"""What a worker and the server say to each other."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from trainprobe.failure import Failure
from trainprobe_client import limits
from trainprobe_client.schemas import Code, JobEvent, Name


class Slot(BaseModel):
    """A place that runs one job at a time."""

    worker: Name
    name: Name
    device: Name


class Claim(BaseModel):
    id: Name = Field(description="A retry with the same id gets the same run.")
    slot: Slot
    version: Name
    probes: list[Name] = Field(max_length=200, description="The kinds that the worker can run.")


class Assignment(BaseModel):
    run_id: str
    attempt: int
    token: str = Field(description="Good for writing to this attempt, and for nothing else.")
    heartbeat_seconds: float
    probe: dict[str, Any]
    params: dict[str, Any]
    seed: int
    code: Code
    time_limit: float | None
    cache: bool


class Outcome(BaseModel):
    """`released` hands the run back without spending an attempt."""

    state: Literal["succeeded", "failed", "cancelled", "released"]
    failure: Failure | None = None


class EventBatch(BaseModel):
    sequence: int = Field(ge=1, lt=2**31, description="Counts from 1. A repeat is ignored.")
    events: list[JobEvent] = Field([], max_length=limits.EVENTS_PER_BATCH)
    end: Outcome | None = None


class Receipt(BaseModel):
    cancel: bool = Field(description="Whether the run is to stop.")
