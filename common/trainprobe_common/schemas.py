"""The bodies of the API's requests and answers."""

import json
import re
import secrets
from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    StringConstraints,
    ValidationError,
    field_validator,
    model_validator,
)
from typing_extensions import Self

from trainprobe import OptionError, Report
from trainprobe.errors import suggest
from trainprobe.examples import EXAMPLES
from trainprobe.failure import Failure
from trainprobe.options import MAX_SEED, AnyProbe
from trainprobe.reporting import events
from trainprobe.reporting.wire import Numbers, Scalar, Text, storable
from trainprobe.tuning.trial import Outcome
from trainprobe.workloads.script import MOST_STEPS, split_words
from trainprobe.workloads.targets import DEFAULT_FACTORY
from trainprobe_common import limits
from trainprobe_common.params import parse_text

State = Literal["queued", "running", "succeeded", "failed", "cancelled", "lost"]
Role = Literal["admin", "member", "viewer", "worker"]
DeviceKind = Literal["cuda", "mps", "cpu"]
Kind = Literal["probe", "tracked", "command", "study"]
#: The kinds of run that log metrics.
TRAINING = ("tracked", "command")
#: The code of a finding that is also sent to the run's owner.
ALERT = "alert"
#: A column that stands for `step` in a resumed run, and counts from where the run had got to.
RELATIVE_STEP = "relative_step"
ENDED = ("succeeded", "failed", "cancelled")


def new_run_id() -> str:
    """With no look-alikes, and no vowels to spell words with."""
    return "".join(secrets.choice("23456789bcdfghjkmnpqrstvwxz") for _ in range(10))


def as_name(text: str) -> str:
    """Any text, cut to what a `Name` may hold. It may come out empty."""
    return re.sub(r"[\x00-\x1f\x7f]", " ", storable(text)).strip()[: limits.NAME_CHARACTERS].strip()


def _plain_json(settings: dict[str, JsonValue]) -> dict[str, JsonValue]:
    try:
        text = json.dumps(settings, allow_nan=False, ensure_ascii=False)
        text.encode()
    except ValueError:
        raise ValueError("it should hold only finite numbers and valid Unicode") from None
    if "\\u0000" in text.replace("\\\\", ""):
        raise ValueError("it should hold no NUL character")
    if len(text) > limits.SETTINGS_CHARACTERS:
        raise ValueError(f"it should be at most {limits.SETTINGS_CHARACTERS:,} characters of JSON")
    if "\n" + " " * limits.JSON_DEPTH in json.dumps(settings, indent=1):
        raise ValueError(f"it should be nested at most {limits.JSON_DEPTH} deep")
    return settings


def _or_text(read: Callable[[str], object], kind: Any) -> BeforeValidator:
    """Lets a field also be given as people type it."""

    def validate(given: object) -> object:
        if len(str(given)) > limits.SETTINGS_CHARACTERS:
            raise ValueError(f"it should be at most {limits.SETTINGS_CHARACTERS:,} characters")
        try:
            return read(given) if isinstance(given, str) else given
        except OptionError as error:
            raise ValueError(str(error).removesuffix(".")) from None

    return BeforeValidator(validate, json_schema_input_type=kind | str)


_NO_CONTROLS = r"^[^\x00-\x1f\x7f]*$"
Name = Annotated[
    str,
    StringConstraints(
        strip_whitespace=True, min_length=1, max_length=limits.NAME_CHARACTERS, pattern=_NO_CONTROLS
    ),
]
PathText = Annotated[str, StringConstraints(max_length=4096, pattern=_NO_CONTROLS)]
RUN_ID = r"^[0-9A-Za-z]{6,40}$"
RunId = Annotated[str, StringConstraints(pattern=RUN_ID)]
Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
Settings = Annotated[dict[str, JsonValue], AfterValidator(_plain_json)]
Tags = Annotated[list[Name], Field(max_length=limits.TAGS_PER_RUN)]
Words = Annotated[
    list[Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")]],
    _or_text(split_words, list[str]),
]
Priority = Annotated[
    int, Field(ge=-1000, le=1000, description="Higher goes first, among the owner's own runs.")
]


class Request(BaseModel):
    """A misspelt field in a request is an error, not a silent default."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


Body = TypeVar("Body", bound=BaseModel)


def checked(kind: type[Body], fields: dict[str, Any]) -> Body:
    """A request's body, or an error that names the field, before anything is sent."""
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        field = "".join(f"`{name}`: " for name in problem["loc"][:1])
        raise OptionError(f"{field}{problem['msg'].removeprefix('Value error, ')}.") from None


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
    file: PathText = Field(description="The workload file's path in the bundle, if it has one.")
    git: Git | None = None
    origin: Origin | None = None


class ScriptCall(Request):
    """How to start a file that is an ordinary training script."""

    path: PathText | None = Field(
        None, description="What the advised command calls the file, or a name for `python -m`."
    )
    args: Words = Field(
        [], description="The script's arguments: a list, or one text as a shell reads it."
    )
    lr_flag: Name | None = Field(None, description="The flag that sets its rate, if not found.")
    steps: int | None = Field(
        None, ge=1, le=MOST_STEPS, description="The real run's steps, if not found."
    )


class Code(Request):
    """What a job runs."""

    example: str | None = Field(None, description=f"One of: {', '.join(EXAMPLES)}.")
    bundle: BundleRef | None = None
    factory: Name = Field(DEFAULT_FACTORY, description="The function that returns the workload.")
    script: ScriptCall | None = Field(None, description="For a script, which needs no factory.")


class Terms(Request):
    """Where a job may run, within which limits, and how urgently."""

    queue: Name = Field("default", description="Only workers that serve this queue take it.")
    device: DeviceKind | None = None
    min_gpu_memory: float | None = Field(None, gt=0, description="In GB.")
    time_limit: float | None = Field(None, gt=0, description="Seconds after which the job fails.")
    memory_limit: float | None = Field(None, gt=0, description="GB of host memory, likewise.")
    priority: Priority = 0
    cache: bool = Field(True, description="Whether the worker may reuse and keep finished work.")


class Labels(Request):
    name: Name | None = None
    project: Name | None = None
    group: Name | None = Field(None, description="Runs to be compared, such as those of a grid.")
    tags: Tags = []
    parent: RunId | None = Field(
        None, description="The run that this one is part of, or came from."
    )


class Submission(Code, Terms, Labels):
    """A probe, and one of `example`, `source` or `bundle` to run it on."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"probe": {"kind": "lr-range"}, "example": "fashion"}]}
    )

    source: str | None = Field(
        None, max_length=limits.SOURCE_CHARACTERS, description="The text of a workload file."
    )
    file_name: Name | None = Field(None, description="What to call `source`, as in train.py.")
    probe: AnyProbe
    params: Annotated[Settings, _or_text(parse_text, dict[str, JsonValue])] = Field(
        {}, description="Keyword arguments for the factory: an object, or text as in `a=8 b=tanh`."
    )
    seed: int = Field(0, ge=0, le=MAX_SEED)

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
        if self.script and (self.example or self.params or self.factory != DEFAULT_FACTORY):
            raise ValueError("a script takes its own `args`, and no example, factory or params")
        return self


class Launch(Terms, Labels):
    """A command to run with a project's code. With `recipe` or `repeat`, both may be left out."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"command": "python -V"}]})

    command: Words = Field([], description="A list, or one text. It is not run by a shell.")
    bundle: BundleRef | None = None
    recipe: RunId | None = Field(None, description="A checkup of a script, for its command.")
    repeat: RunId | None = Field(None, description="An earlier launch, to run again as it was.")
    gpus: int = Field(1, ge=1, le=256, description="The slots to take together, on one machine.")
    watch: bool = Field(False, description="Record the loss, rate and layers of any script.")
    stop_on_divergence: bool = Field(False, description="Cancel it if its loss stays diverged.")

    @model_validator(mode="after")
    def _has_a_command(self) -> Self:
        if not (self.command or self.recipe or self.repeat):
            raise ValueError("give a `command`, or the `recipe` of a checkup")
        return self


class Grid(Request):
    """Runs that differ only in some params. They share a group, which is made if none is given."""

    run: Submission
    cells: list[Settings] = Field(
        min_length=1, max_length=limits.GRID_RUNS, description="Each run's own params."
    )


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
        labels = ("id", "name", "state", "project", "group", "tags", "owner", "created_at")
        return {name: getattr(self, name) for name in labels} | self.cells

    @model_validator(mode="after")
    def _with_script(self) -> Self:
        if self.code:
            self.script = self.code.script = self.script or self.code.script
        return self


Notes = Annotated[list[str], Field(description="About names that are unknown or ambiguous.")]


class RunPage(BaseModel):
    runs: list[Run]
    total: int
    notes: Notes = []


class ColumnChoices(BaseModel):
    params: list[str]
    metrics: list[str]
    usual: list[str] = Field(description="The params that differ, and the main metrics.")


class Spread(BaseModel):
    mean: float | None
    deviation: float | None = Field(description="The sample's standard deviation.")
    count: int = Field(description="The runs that have a finite number here.")


class Group(BaseModel):
    key: dict[str, float | str | None]
    runs: int
    cells: dict[str, Spread]


class GroupPage(BaseModel):
    groups: list[Group]
    total: int
    notes: Notes = []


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


class Console(events.BaseEvent):
    """A piece of the job's standard output and error."""

    type: Literal["console"] = "console"
    text: Text


class Metrics(events.BaseEvent):
    """Points of many metrics: first `counts[0]` of `names[0]`, and so on.

    Each metric gets a chart. The stream gives its points as `rows` of `step`, `time` and `value`.
    """

    type: Literal["metrics"] = "metrics"
    names: list[Text] = Field(min_length=1, max_length=limits.SERIES_PER_RUN)
    counts: list[Annotated[int, Field(ge=1)]]
    steps: Numbers
    times: Numbers
    values: Numbers
    relative: bool = Field(False, description="The steps count from where the run had got to.")

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        lengths = {sum(self.counts), len(self.steps), len(self.times), len(self.values)}
        if len(self.names) != len(self.counts) or len(lengths) > 1:
            raise ValueError("each name needs a count, and each point a step, a time and a value")
        return self

    @property
    def count(self) -> int:
        return len(self.values)

    @property
    def numbers(self) -> dict[str, list[float]]:
        step = RELATIVE_STEP if self.relative else "step"
        return {step: self.steps, "time": self.times, "value": self.values}


class Config(events.BaseEvent):
    """What `track` was given inside a launched job. It changes the run, and is not streamed."""

    type: Literal["config"] = "config"
    project: Name | None = Field(None, description="For a run that was launched with none.")
    params: Settings = {}
    environment: Settings = {}


class TrialEnded(events.BaseEvent):
    """What a trial's job tells its study. It is not streamed."""

    type: Literal["trial"] = "trial"
    outcome: Outcome


class StateChanged(events.BaseEvent):
    """When a probe's `state` is `running`, a new attempt begins, and its report starts afresh."""

    type: Literal["state"] = "state"
    state: State
    attempt: int
    reason: Text = ""


JobEvent = Annotated[
    events.AnyEvent | Console | Metrics | Config | TrialEnded, Field(discriminator="type")
]
StreamEvent = Annotated[events.AnyEvent | Console | StateChanged, Field(discriminator="type")]
