"""The events that the service adds to those of a probe."""

from typing import Annotated, Literal

from pydantic import Field, FiniteFloat, model_validator
from typing_extensions import Self

from trainprobe.reporting import events
from trainprobe.reporting.wire import Numbers, Text
from trainprobe.tuning.trial import TrialOutcome
from trainprobe_common import limits
from trainprobe_common.schemas.fields import Name, Settings, State

#: The code of a finding that is also sent as an alert.
ALERT = "alert"
#: Replaces the `step` column when steps count from the point at which the run was resumed.
RELATIVE_STEP = "relative_step"


class Console(events.BaseEvent):
    """A piece of the job's standard output and error."""

    type: Literal["console"] = "console"
    text: Text


class Metrics(events.BaseEvent):
    """Points of several metrics: `counts[0]` points of `names[0]`, then those of `names[1]`, etc.

    Each metric gets a chart. The event stream sends its points as `rows` events, with the columns
    `step`, `time` and `value`.
    """

    type: Literal["metrics"] = "metrics"
    names: list[Text] = Field(min_length=1, max_length=limits.SERIES_PER_RUN)
    counts: list[Annotated[int, Field(ge=1)]]
    steps: Numbers
    times: Numbers
    values: Numbers
    relative: bool = Field(
        False, description="Whether the steps count from where the run was resumed."
    )

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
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
    """A histogram of values at one step. It is not sent in the event stream."""

    type: Literal["histogram"] = "histogram"
    key: Name
    step: FiniteFloat
    relative: bool = Field(
        False, description="Whether the step counts from where the run was resumed."
    )
    counts: list[FiniteFloat] = Field(min_length=1, max_length=limits.HISTOGRAM_BINS)
    edges: list[FiniteFloat]

    @model_validator(mode="after")
    def _check_edges(self) -> Self:
        if len(self.edges) != len(self.counts) + 1 or self.edges != sorted(self.edges):
            raise ValueError("a histogram needs rising edges, one more than it has counts")
        return self


class Config(events.BaseEvent):
    """The arguments of `track` in a launched job. They update the run, and are not streamed."""

    type: Literal["config"] = "config"
    project: Name | None = Field(None, description="Used only if the run has no project.")
    params: Settings = {}
    environment: Settings = {}


class TrialEnded(events.BaseEvent):
    """The result that a trial's job reports to its study. It is not sent in the event stream."""

    type: Literal["trial"] = "trial"
    outcome: TrialOutcome


class StateChanged(events.BaseEvent):
    """The run's state changed. For a probe, `running` starts a new attempt with an empty report."""

    type: Literal["state"] = "state"
    state: State
    attempt: int
    reason: Text = ""


JobEvent = Annotated[
    events.AnyEvent | Console | Metrics | Histogram | Config | TrialEnded,
    Field(discriminator="type"),
]
StreamEvent = Annotated[events.AnyEvent | Console | StateChanged, Field(discriminator="type")]
