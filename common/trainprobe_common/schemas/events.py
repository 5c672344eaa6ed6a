"""The service's own events, beside those of a probe."""

from typing import Annotated, Literal

from pydantic import Field, FiniteFloat, model_validator
from typing_extensions import Self

from trainprobe.reporting import events
from trainprobe.reporting.wire import Numbers, Text
from trainprobe.tuning.trial import TrialOutcome
from trainprobe_common import limits
from trainprobe_common.schemas.fields import Name, Settings, State

#: The code of a finding that is also sent to the run's owner.
ALERT = "alert"
#: A column that stands for `step` in a resumed run, and counts from where the run had got to.
RELATIVE_STEP = "relative_step"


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


class Histogram(events.BaseEvent):
    """Values of one step, counted in bins. It is not streamed."""

    type: Literal["histogram"] = "histogram"
    key: Name
    step: FiniteFloat
    relative: bool = Field(False, description="The step counts from where the run had got to.")
    counts: list[FiniteFloat] = Field(min_length=1, max_length=limits.HISTOGRAM_BINS)
    edges: list[FiniteFloat]

    @model_validator(mode="after")
    def _has_its_edges(self) -> Self:
        if len(self.edges) != len(self.counts) + 1 or self.edges != sorted(self.edges):
            raise ValueError("a histogram needs rising edges, one more than it has counts")
        return self


class Config(events.BaseEvent):
    """What `track` was given inside a launched job. It changes the run, and is not streamed."""

    type: Literal["config"] = "config"
    project: Name | None = Field(None, description="For a run that was launched with none.")
    params: Settings = {}
    environment: Settings = {}


class TrialEnded(events.BaseEvent):
    """What a trial's job tells its study. It is not streamed."""

    type: Literal["trial"] = "trial"
    outcome: TrialOutcome


class StateChanged(events.BaseEvent):
    """When a probe's `state` is `running`, a new attempt begins, and its report starts afresh."""

    type: Literal["state"] = "state"
    state: State
    attempt: int
    reason: Text = ""


JobEvent = Annotated[
    events.AnyEvent | Console | Metrics | Histogram | Config | TrialEnded,
    Field(discriminator="type"),
]
StreamEvent = Annotated[events.AnyEvent | Console | StateChanged, Field(discriminator="type")]
