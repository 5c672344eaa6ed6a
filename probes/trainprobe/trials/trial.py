"""A trial's spec and result, and the interface of a trial runner."""

import math
import statistics
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from pydantic import BaseModel, ConfigDict

from trainprobe.trials.budget import Budget


class TrialSpec(BaseModel):
    """A short training run from the probe's starting point. `None` keeps the baseline setting.

    It is plain JSON, so the same value serves as a cache key and as a row of a recorded table.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    #: The trial's length. The entire schedule is compressed into it.
    examples: int
    #: The peak learning rate.
    lr: float | None = None
    #: Examples in one step.
    batch_size: int | None = None
    #: The maximum examples in one forward pass. A larger step accumulates gradients.
    largest_batch: int | None = None
    #: A schedule's name, or each step's share of the peak.
    schedule: str | tuple[float, ...] | None = None
    #: For a batch that grows: each phase's multiple of `batch_size`, and its steps.
    growth: tuple[tuple[int, int], ...] = ()
    clip: float | None = None
    weight_decay: float | None = None
    #: Adam's betas. For an optimizer with `momentum`, the first sets that.
    betas: tuple[float | None, float | None] = (None, None)
    #: Trials of one seed have the same batches and random draws.
    seed: int = 0
    #: About how many held-out examples to score it on. With 0, its last training losses are used.
    score_examples: int = 0


@dataclass(frozen=True, kw_only=True)
class TrialResult:
    #: It diverged if a loss or a score was not finite. It was stopped if time ran out.
    state: Literal["complete", "diverged", "stopped"]
    #: The training loss of each step.
    losses: list[float]
    #: One for each batch that scored it; lower is better. Only a complete trial has any.
    scores: list[float] = field(default_factory=list)
    #: In examples, as a `Budget` counts them.
    cost: float = 0.0
    #: The median time of a step.
    seconds: float = 0.0
    #: What the trial's observer measured, as JSON data.
    measured: Any = None

    @property
    def score(self) -> float:
        return statistics.fmean(self.scores) if self.scores else math.inf


class TrialRunner(Protocol):
    """Trains trials, or looks them up, and charges its budget for them."""

    budget: Budget

    def cost(self, spec: TrialSpec) -> float:
        """Return what the trial will be charged if it runs to its end."""

    def run(self, spec: TrialSpec, label: str) -> TrialResult:
        """Run a trial. `label` names it in charts and in the progress bar."""

    def run_with_helpers(
        self, spec: TrialSpec, label: str, offered: dict[str, TrialSpec]
    ) -> tuple[TrialResult, dict[str, TrialResult]]:
        """Run a trial while each free slot trains one of the `offered`, in their order.

        Returns its result, and theirs by label. Every trial that was started is charged, even if it
        gives no result.
        """


def second_half(losses: list[float]) -> list[float]:
    """Return the losses that score a trial with no held-out examples."""
    return losses[len(losses) // 2 :]
