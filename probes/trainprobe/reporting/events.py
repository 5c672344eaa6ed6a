"""Everything that a probe can say. A `Report` is these events folded together."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, FiniteFloat, JsonValue, model_validator
from typing_extensions import Self

from trainprobe.reporting.charts import Chart
from trainprobe.reporting.wire import FORMAT, Numbers, Scalar, Text

Severity = Literal["note", "warning", "error"]
Confidence = Literal["high", "medium", "low"]


class BaseEvent(BaseModel):
    format: int = Field(FORMAT, ge=1, le=FORMAT)
    stage: Text = Field("", description="The path of nested probes that spoke; empty at the top.")

    def qualify(self, name: str) -> str:
        """The key under which a report files this stage's value, series or chart."""
        return f"{self.stage}/{name}" if self.stage else name


class Setup(BaseModel):
    """What was probed, how, and where."""

    options: dict[str, JsonValue] = {}
    params: dict[str, JsonValue] = {}
    seed: int | None = None
    device: Text | None = None
    workload: dict[str, Scalar] = {}
    versions: dict[str, Text] = {}


class Cost(BaseModel):
    """The work that the answer took, whether it was done now or taken from the cache."""

    steps: int = 0
    trained_examples: int = 0
    evaluated_examples: int = 0
    seconds: FiniteFloat = 0


class Started(BaseEvent, Setup):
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
    def _is_a_table(self) -> Self:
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
    """A measured value. `None` means "cannot tell", and a finding says why."""

    type: Literal["value"] = "value"
    name: Text
    value: Scalar
    unit: Text = ""
    label: Text = ""
    help: Text = ""


class Finding(BaseEvent):
    """Something worth knowing. The message gives the evidence and what to do."""

    type: Literal["finding"] = "finding"
    code: Text
    severity: Severity
    message: Text


class Summary(BaseEvent):
    """The answer in one sentence."""

    type: Literal["summary"] = "summary"
    text: Text


class Setting(BaseModel):
    name: Text
    value: Scalar
    reason: Text
    #: `None` for a setting that stays as it was.
    confidence: Confidence | None = None


class EditedRun(BaseModel):
    """A command that is right only once these keys of its config files are set."""

    command: Text
    #: By file and key.
    configs: dict[Text, dict[Text, Text]]


class Recipe(BaseEvent):
    """The settings for the real run, what it should take, and PyTorch lines that apply them."""

    type: Literal["recipe"] = "recipe"
    settings: list[Setting]
    code: Text
    #: A script's own command line, changed; and the advice that no flag of its own gives.
    command: Text | None = None
    edits: list[Text] = []
    #: In place of a `command`, where all the edits are to configs. A launch can make those.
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
