"""The bodies of the API's requests and answers."""

import json
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    StringConstraints,
    field_validator,
    model_validator,
)

from trainprobe import Report, events
from trainprobe.errors import suggest
from trainprobe.examples import EXAMPLES
from trainprobe.failure import Failure
from trainprobe.options import MAX_SEED, AnyProbe
from trainprobe.targets import DEFAULT_FACTORY
from trainprobe.wire import Scalar, Text
from trainprobe_client import limits

State = Literal["queued", "running", "succeeded", "failed", "cancelled"]
ENDED = ("succeeded", "failed", "cancelled")


def _plain_json(settings: dict[str, JsonValue]) -> dict[str, JsonValue]:
    try:
        text = json.dumps(settings, allow_nan=False, ensure_ascii=False)
        text.encode()
    except ValueError:
        raise ValueError("it should hold only finite numbers and valid Unicode") from None
    if len(text) > limits.SETTINGS_CHARACTERS:
        raise ValueError(f"it should be at most {limits.SETTINGS_CHARACTERS:,} characters of JSON")
    return settings


_NO_CONTROLS = r"^[^\x00-\x1f\x7f]*$"
Name = Annotated[
    str,
    StringConstraints(
        strip_whitespace=True, min_length=1, max_length=limits.NAME_CHARACTERS, pattern=_NO_CONTROLS
    ),
]
PathText = Annotated[str, StringConstraints(max_length=4096, pattern=_NO_CONTROLS)]
Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
Settings = Annotated[dict[str, JsonValue], AfterValidator(_plain_json)]


class Request(BaseModel):
    """A misspelt field in a request is an error, not a silent default."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Git(Request):
    commit: Name | None = Field(description="`null` before a repository's first commit.")
    dirty: bool


class Origin(Request):
    """Where the code lay, so that a worker on that machine can find what was left out."""

    machine: Name
    root: PathText
    cwd: PathText


class BundleRef(Request):
    digest: Digest = Field(description="The SHA-256 of a zip file that was put to /bundles.")
    file: PathText = Field(description="The workload file's path in the bundle.")
    git: Git | None = None
    origin: Origin | None = None


class Code(Request):
    """What a job runs."""

    example: str | None = Field(None, description=f"One of: {', '.join(EXAMPLES)}.")
    bundle: BundleRef | None = None
    factory: Name = Field(DEFAULT_FACTORY, description="The function that returns the workload.")


class Submission(Code):
    """A probe, and one of `example`, `source` or `bundle` to run it on."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"probe": {"kind": "lr-range"}, "example": "fashion"}]}
    )

    source: str | None = Field(
        None, max_length=limits.SOURCE_CHARACTERS, description="The text of a workload file."
    )
    probe: AnyProbe
    params: Settings = Field({}, description="Keyword arguments for the factory.")
    seed: int = Field(0, ge=0, le=MAX_SEED)
    name: Name | None = None
    project: Name | None = None
    time_limit: float | None = Field(None, gt=0, description="Seconds after which the job fails.")
    cache: bool = Field(True, description="Whether the worker may reuse and keep finished work.")

    @field_validator("example")
    @classmethod
    def _is_built_in(cls, example: str | None) -> str | None:
        if example is not None and example not in EXAMPLES:
            raise ValueError(f"there is no example of that name. {suggest(example, EXAMPLES)}")
        return example

    @field_validator("factory")
    @classmethod
    def _is_a_python_name(cls, factory: str) -> str:
        if not factory.isidentifier():
            raise ValueError("it should be the name of a function, such as `workload`")
        return factory

    @model_validator(mode="after")
    def _has_code(self) -> Self:
        if sum(code is not None for code in (self.example, self.source, self.bundle)) != 1:
            raise ValueError("give exactly one of `example`, `source` and `bundle`")
        return self


class Run(BaseModel):
    id: str
    name: str
    project: str | None
    owner: str
    state: State
    cancel_requested: bool
    probe: dict[str, Any]
    params: dict[str, Any]
    seed: int
    code: Code
    attempt: int = Field(description="The latest attempt's number; 0 before the first.")
    progress: float | None = Field(description="From 0 to 1.")
    activity: str = Field(description="What the run is doing.")
    summary: str
    values: dict[str, Scalar]
    failure: Failure | None
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    cursor: int = Field(description="The id of the latest event in the run's stream.")


class RunPage(BaseModel):
    runs: list[Run]
    total: int


class RunView(BaseModel):
    """A run at one instant, with long series thinned. Stream on from `run.cursor`."""

    run: Run
    report: Report
    console: str = Field(description="The end of the console output.")


class Console(events.BaseEvent):
    """A piece of the job's standard output and error."""

    type: Literal["console"] = "console"
    text: Text


class StateChanged(events.BaseEvent):
    """When `state` is `running`, a new attempt begins, and the report starts afresh."""

    type: Literal["state"] = "state"
    state: State
    attempt: int
    reason: Text = ""


JobEvent = Annotated[events.AnyEvent | Console, Field(discriminator="type")]
StreamEvent = Annotated[events.AnyEvent | Console | StateChanged, Field(discriminator="type")]
