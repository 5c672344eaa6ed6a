"""What a script's real run would be, and how that is known. The probe's own process reads it."""

import itertools
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from trainprobe.errors import WorkloadError
from trainprobe.words import counted, number

#: The first steps, which are watched closely.
STEPS = 3
NO_OPTIMIZER = (
    "The script computes gradients, but steps no torch.optim.Optimizer, so there is no rate to "
    "set. Call optimizer.step(); torch.optim.SGD does what `p -= lr * p.grad` does."
)
ACTS = (
    "The script draws its data from the model, as reinforcement learning does, so its loss does "
    "not say which setting trains better. Compare whole runs by their reward, or write a factory "
    "with `update` and `score`."
)
Fact = Literal["loop", "length", "schedule", "batch size", "clipping", "precision", "validation"]


class LoopIsSpent(WorkloadError):
    """Its argument says what the loop's body does in place of a training step."""

    def __str__(self) -> str:
        return (
            f"When the script's loop is made to take another step, it {self.args[0]}. Give it the "
            "arguments of a longer run, or describe its training in a factory."
        )


class RaisedInLoop(WorkloadError):
    """The script raised an exception in its dry run."""


class Note(NamedTuple):
    """The fields of a finding."""

    code: str
    severity: Literal["error", "warning", "note"]
    message: str


@dataclass(frozen=True, kw_only=True)
class RealRun:
    steps: int
    #: Not if `steps` is a mere guess, or that of a first phase.
    has_known_end: bool
    #: The highest group's learning rate: at each step, or at even intervals of a long run.
    rates: list[float]
    #: Each group's, at the step at which the highest is at its peak.
    peaks: list[float]
    #: What its peak seems to be at the first step, by its optimizers and their schedulers.
    first_rate: float
    #: Whether its optimizer began with state from a checkpoint.
    has_resumed: bool
    #: On each rank. `replicas` of those make one batch.
    batch_size: int | None
    replicas: int
    accumulation: int
    clip: float | None
    precision: Any
    #: Whether it lasts for a number of passes, so that a larger batch makes it fewer steps.
    by_epochs: bool
    #: The file and line at which the optimizer is made.
    optimizer_place: str
    #: For each fact, how it is known.
    evidence: dict[Fact, str]
    notes: list[Note]

    @property
    def peak(self) -> float:
        return max(self.peaks)

    @property
    def step_examples(self) -> int:
        return (self.batch_size or 0) * self.replicas * self.accumulation

    @property
    def schedule(self) -> str:
        return describe_schedule(self.rates, self.steps)

    def facts(self) -> dict[str, str]:
        batch = f"{self.batch_size or 'unknown'}"
        batch += f" on each of {self.replicas} ranks" * (self.replicas > 1)
        batch += f", and {self.accumulation} batches in a step" * (self.accumulation > 1)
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


def describe_schedule(rates: list[float], steps: int) -> str:
    """
    >>> describe_schedule([0.1] * 9, 9)
    'stays at 0.1'
    >>> describe_schedule([0.05, 0.1, 0.1, 0.01, 0.01], 5)
    'rises to 0.1 by step 2, falls to 0.01 in 1 change'
    """
    top = rates.index(max(rates))
    peak, changes = number(rates[top]), sum(a != b for a, b in itertools.pairwise(rates[top:]))
    start = f"starts at {peak}"
    if top:
        start = f"rises to {peak} by step {top * steps // len(rates) + 1:,}"
    if not changes:
        return f"{start}, then stays" if top else f"stays at {peak}"
    pace = " step by step" if changes > len(rates) / 2 else f" in {counted(changes, 'change')}"
    return f"{start}, falls to {number(rates[-1])}{pace}"
