"""A description of a script's real run. A rank builds it, and the probe's process reads it."""

import itertools
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from trainprobe.errors import WorkloadError
from trainprobe.words import counted, number

#: How many optimizer steps are watched before the dry run.
FIRST_STEPS = 3
NO_OPTIMIZER = (
    "The script computes gradients, but steps no torch.optim.Optimizer, so there is no learning "
    "rate to set. Call optimizer.step(); torch.optim.SGD does what `p -= lr * p.grad` does."
)
REINFORCEMENT_LEARNING = (
    "The script draws its data from the model, as reinforcement learning does, so its loss does "
    "not show which setting trains better. Compare whole runs by their reward, or write a factory "
    "with `update` and `score`."
)
Fact = Literal["loop", "length", "schedule", "batch size", "clipping", "precision", "validation"]


class LoopExhaustedError(WorkloadError):
    """The loop cannot take another step. The argument describes what it does instead."""

    def __str__(self) -> str:
        return (
            f"When the script's loop is made to take another step, it {self.args[0]}. Give it the "
            "arguments of a longer run, or describe its training in a factory."
        )


class DryRunError(WorkloadError):
    """The script raised an exception in its dry run. The arguments are the step and the error."""


class ScriptFinding(NamedTuple):
    """The fields of a `Finding`. A rank cannot import that class, which needs pydantic."""

    code: str
    severity: Literal["error", "warning", "note"]
    message: str


@dataclass(frozen=True, kw_only=True)
class RealRun:
    """What the command would do if it were run to its end."""

    steps: int
    #: False if `steps` is a guess, or covers only the first of several phases.
    has_known_end: bool
    #: The highest group's learning rate: at each step, or at even intervals of a long run.
    lrs: list[float]
    #: Each group's learning rate, at the step where the highest one peaks.
    peak_lrs: list[float]
    #: The peak that `exec` would assume at the first step, from the optimizers and schedulers.
    assumed_peak_lr: float
    #: Whether its optimizer began with state from a checkpoint.
    has_resumed: bool
    #: The batch size on each rank. The batches of `replicas` ranks make one global batch.
    batch_size: int | None
    replicas: int
    accumulation: int
    clip: float | None
    precision: Any
    #: Whether it lasts for a number of epochs, so that a larger batch means fewer steps.
    by_epochs: bool
    #: The file and line at which the optimizer is made.
    optimizer_place: str
    #: For each fact, how it is known.
    evidence: dict[Fact, str]
    notes: list[ScriptFinding]

    @property
    def peak_lr(self) -> float:
        return max(self.peak_lrs)

    @property
    def step_examples(self) -> int:
        return (self.batch_size or 0) * self.replicas * self.accumulation

    @property
    def schedule(self) -> str:
        return describe_schedule(self.lrs, self.steps)

    def facts(self) -> dict[str, str]:
        """Describe each fact and how it is known, for `trainprobe check`."""
        batch = f"{self.batch_size or 'unknown'}"
        if self.replicas > 1:
            batch += f" on each of {self.replicas} ranks"
        if self.accumulation > 1:
            batch += f", and {self.accumulation} batches in a step"
        found: dict[Fact, str] = {
            "length": counted(self.steps, "step"),
            "schedule": self.schedule,
            "batch size": batch,
            "clipping": f"at a norm of {number(self.clip)}" if self.clip else "none",
            "precision": self.precision,
        }
        return {
            fact: f"{found[fact]} ({how})" if fact in found else how
            for fact, how in self.evidence.items()
        }


def describe_schedule(lrs: list[float], steps: int) -> str:
    """Describe in words the learning rates that were sampled from a run of `steps` steps.

    >>> describe_schedule([0.1] * 9, 9)
    'stays at 0.1'
    >>> describe_schedule([0.05, 0.1, 0.1, 0.01, 0.01], 5)
    'rises to 0.1 by step 2, falls to 0.01 in 1 change'
    """
    top = lrs.index(max(lrs))
    peak, changes = number(lrs[top]), sum(a != b for a, b in itertools.pairwise(lrs[top:]))
    start = f"starts at {peak}"
    if top:
        start = f"rises to {peak} by step {top * steps // len(lrs) + 1:,}"
    if not changes:
        return f"{start}, then stays" if top else f"stays at {peak}"
    pace = " step by step" if changes > len(lrs) / 2 else f" in {counted(changes, 'change')}"
    return f"{start}, falls to {number(lrs[-1])}{pace}"
