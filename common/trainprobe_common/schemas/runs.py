"""A run as the API shows it, and the changes that it takes."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, Field, model_validator
from typing_extensions import Self

from trainprobe import Report
from trainprobe.failure import Failure
from trainprobe.reporting import events
from trainprobe.reporting.wire import Scalar, Text
from trainprobe_common import limits
from trainprobe_common.schemas.fields import Kind, Name, Priority, Request, State, Tags
from trainprobe_common.schemas.jobs import Code, ScriptCall, Terms


class Changes(Request):
    """Only the fields that are given change."""

    name: Name | None = None
    project: Name | None = Field(None, description="`null` takes the run out of its project.")
    note: Annotated[Text, Field(max_length=limits.NOTE_CHARACTERS)] | None = None
    add_tags: Tags = []
    remove_tags: Tags = []
    priority: Priority | None = None
    first: bool | None = Field(None, description="Put it ahead of everyone's runs. Admins only.")


class Waiting(BaseModel):
    place: int = Field(description="In the queue, from 1.")
    reason: str


class Run(BaseModel):
    id: str
    name: str
    project: str | None
    group: str | None
    tags: list[str]
    note: str
    owner: str
    kind: Kind
    parent: str | None
    tracked: bool = Field(description="Whether it reports from its owner's process, not a worker.")
    state: State
    cancel_requested: bool
    probe: dict[str, Any]
    params: dict[str, Any]
    seed: int
    code: Code | None
    script: ScriptCall | None = Field(None, description="The same as `code.script`.")
    terms: Terms | None
    recipe: str | None = Field(description="The id of the run whose recipe a tracked run follows.")
    environment: dict[str, Any] = Field(description="A tracked run's host, command and versions.")
    waiting: Waiting | None = None
    attempt: int = Field(description="The latest attempt's number; 0 before the first.")
    progress: float | None = Field(description="From 0 to 1.")
    activity: str = Field(description="What the run is doing.")
    summary: str
    values: dict[str, Scalar]
    findings: list[events.Finding] = Field(description="What the server found in a tracked run.")
    failure: Failure | None = Field(description="Why it failed, or the signal that stopped it.")
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    heard_at: datetime | None = Field(
        None, description="Its last sign of life, if what reports it sends no heartbeat."
    )
    cursor: int = Field(description="The id of the latest event in the run's stream.")
    cells: dict[str, Any] = Field({}, description="In a list, the `columns` that were asked for.")

    def as_row(self) -> dict[str, Any]:
        """Its labels and its `cells`, as a row of a table."""
        labels = ("id", "name", "state", "project", "group", "tags", "owner", "created_at", "note")
        return {name: getattr(self, name) for name in labels} | self.cells

    @model_validator(mode="after")
    def _with_script(self) -> Self:
        if self.code:
            self.script = self.code.script = self.script or self.code.script
        return self


class Attempt(BaseModel):
    """A job's attempt, or a tracked run's segment."""

    number: int
    slot: str | None
    outcome: str | None
    started_at: datetime
    ended_at: datetime | None


class RunView(BaseModel):
    """A run at one instant, with long series thinned. Stream on from `run.cursor`."""

    run: Run
    report: Report
    attempts: list[Attempt]
    thinned: list[str] = Field(description="Series for which /series has more detail.")
    console: str = Field(description="The end of the console output.")
