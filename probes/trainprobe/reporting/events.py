"""The events that a probe can emit. A `Report` is built by applying them in order."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, FiniteFloat, JsonValue, model_validator
from typing_extensions import Self

from trainprobe.reporting.charts import Chart
from trainprobe.reporting.wire import FORMAT, Numbers, Scalar, Text

Severity = Literal["note", "warning", "error"]
Confidence = Literal["high", "medium", "low"]


class BaseEvent(BaseModel):
    format: int = Field(FORMAT, ge=1, le=FORMAT)
    stage: Text = Field("", description="The path of the nested stage that emitted it, if any.")

    def qualify(self, name: str) -> str:
        """Return the key under which a report stores this stage's value, series or chart."""
        return f"{self.stage}/{name}" if self.stage else name


class ProbeSetup(BaseModel):
    """What was probed, how, and where."""

    options: dict[str, JsonValue] = {}
    params: dict[str, JsonValue] = {}
    seed: int | None = None
    device: Text | None = None
    workload: dict[str, Scalar] = {}
    versions: dict[str, Text] = {}


class Cost(BaseModel):
    """The work behind the answer, including work that was reused from the cache."""

    steps: int = 0
    trained_examples: int = 0
    evaluated_examples: int = 0
    seconds: FiniteFloat = 0


class Started(BaseEvent, ProbeSetup):
    type: Literal["started"] = "started"


class Progress(BaseEvent):
    type: Literal["progress"] = "progress"
    done: int = Field(ge=0, lt=2**53)
    total: int = Field(ge=1, lt=2**53)
    label: Text = ""


class Rows(BaseEvent):
    """Rows to append to a series, by column."""

    type: Literal["rows"] = "rows"
    series: Text
    numbers: dict[Text, Numbers] = {}
    text: dict[Text, list[Text]] = {}

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        lengths = {*map(len, self.numbers.values()), *map(len, self.text.values())}
        if len(lengths) != 1 or 0 in lengths:
            raise ValueError("rows need at least one column, and columns of equal, non-zero length")
        if both := self.numbers.keys() & self.text.keys():
            raise ValueError(f"column `{min(both)}` cannot hold both numbers and text")
        return self

    @property
    def count(self) -> int:
        return max([*map(len, self.numbers.values()), *map(len, self.text.values())])


class Drawing(BaseEvent):
    """A chart's description. A later one of the same name replaces it."""

    type: Literal["chart"] = "chart"
    name: Text
    chart: Chart


class Value(BaseEvent):
    """A measured value. `None` means that it could not be measured, and a finding says why."""

    type: Literal["value"] = "value"
    name: Text
    value: Scalar
    unit: Text = ""
    label: Text = ""
    help: Text = ""


class Finding(BaseEvent):
    """A note, warning or error. Its message gives the evidence and what to do.

    Example:
        errors = [each.code for each in report.findings if each.severity == "error"]
    """

    type: Literal["finding"] = "finding"
    code: Text
    severity: Severity
    message: Text


class Summary(BaseEvent):
    """The answer in one sentence."""

    type: Literal["summary"] = "summary"
    text: Text


class RecipeSetting(BaseModel):
    """One setting of a recipe, with the reason for its value."""

    name: Text
    value: Scalar
    reason: Text
    #: `None` for a setting that is unchanged.
    confidence: Confidence | None = None


class EditedRun(BaseModel):
    """A command, and the edits to its config files that must be made before it is run."""

    command: Text
    #: The new values, by file and then by key.
    configs: dict[Text, dict[Text, Text]]


class Recipe(BaseEvent):
    """The settings for the real run, the code that applies them, and its expected cost."""

    type: Literal["recipe"] = "recipe"
    settings: list[RecipeSetting]
    code: Text
    #: For a script: its command line with the advised settings.
    command: Text | None = None
    #: The changes that no flag can make, as instructions.
    edits: list[Text] = []
    #: Set instead of `command` if all the edits are to config files, which `launch` can edit.
    edited_run: EditedRun | None = None
    seconds: FiniteFloat | None = None
    memory_bytes: int | None = None


class Reused(BaseEvent):
    """Work that was taken from the cache."""

    type: Literal["reused"] = "reused"
    what: Text


class Finished(BaseEvent):
    type: Literal["finished"] = "finished"
    cost: Cost


AnyEvent = (
    Started | Progress | Rows | Drawing | Value | Finding | Summary | Recipe | Reused | Finished
)
Event = Annotated[AnyEvent, Field(discriminator="type")]
