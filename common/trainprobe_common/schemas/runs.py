"""A run as the API returns it, and the request that changes one."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, Field, model_validator
from typing_extensions import Self

from trainprobe import Report
from trainprobe.failure import Failure
from trainprobe.reporting import events
from trainprobe.reporting.wire import Scalar, Text
from trainprobe_common import limits
from trainprobe_common.schemas.fields import Kind, Name, Priority, RequestBody, State, Tags
from trainprobe_common.schemas.jobs import Code, Resources, ScriptCall


class RunChanges(RequestBody):
    """Only the fields that are given change."""

    name: Name | None = None
    project: Name | None = Field(None, description="`null` takes the run out of its project.")
    note: Annotated[Text, Field(max_length=limits.NOTE_CHARACTERS)] | None = None
    add_tags: Tags = []
    remove_tags: Tags = []
    priority: Priority | None = None
    first: bool | None = Field(
        None, description="Move the run to the front of the queue. Admins only."
    )


class Waiting(BaseModel):
    place: int = Field(description="The run's place in the queue, counting from 1.")
    reason: str


class Run(BaseModel):
    """A run's labels, state and summary at the time of the request. Its points are in its report.

    Example:
        run = client.get("b7k2m9xq4d")
        print(run.state, run.summary, run.values)
    """

    id: str
    name: str
    project: str | None
    group: str | None
    tags: list[str]
    note: str
    owner: str
    kind: Kind
    parent: str | None
    tracked: bool = Field(
        description="Whether the user's process reports the run, and not a worker."
    )
    state: State
    cancel_requested: bool
    probe: dict[str, Any]
    params: dict[str, Any]
    seed: int
    code: Code | None
    script: ScriptCall | None = Field(None, description="The same as `code.script`.")
    terms: Resources | None = Field(description="A job's resources. `null` for a tracked run.")
    recipe: str | None = Field(description="The id of the run whose recipe a tracked run follows.")
    environment: dict[str, Any] = Field(description="A tracked run's host, command and versions.")
    waiting: Waiting | None = None
    attempt: int = Field(description="The latest attempt's number; 0 before the first.")
    progress: float | None = Field(description="From 0 to 1.")
    activity: str = Field(description="What the run is doing.")
    summary: str = Field(description="The run's main result, in words.")
    values: dict[str, Scalar] = Field(description="A probe's values, or metrics' latest values.")
    findings: list[events.Finding] = Field(description="What the server found in a tracked run.")
    failure: Failure | None = Field(description="Why it failed, or the signal that stopped it.")
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    heard_at: datetime | None = Field(
        None, description="When the run last sent data, if its sender has no heartbeat."
    )
    cursor: int = Field(description="The id of the latest event in the run's stream.")
    cells: dict[str, Any] = Field(
        {}, description="In a list of runs, the values of the requested `columns`."
    )

    def as_row(self) -> dict[str, Any]:
        """Flatten the run into a row of a table.

        Returns:
            A dict of the run's id, name, state, project, group, tags, owner, creation time and
            note, and of its `cells`.

        Example:
            runs = client.list(columns=["params.lr", "min.val/loss"]).runs
            frame = pandas.DataFrame([run.as_row() for run in runs])
        """
        labels = ("id", "name", "state", "project", "group", "tags", "owner", "created_at", "note")
        return {name: getattr(self, name) for name in labels} | self.cells

    @model_validator(mode="after")
    def _copy_script(self) -> Self:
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
    """A snapshot of a run, with long series downsampled. Stream later events from `run.cursor`."""

    run: Run
    report: Report
    attempts: list[Attempt]
    thinned: list[str] = Field(
        description="The downsampled series. /series has more of their points."
    )
    console: str = Field(description="The end of the console output.")
