"""What a script's real run would be, and how that is known."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from trainprobe.reporting.events import Finding
from trainprobe.words import counted, number
from trainprobe.workloads.rates_by_step import RatesByStep

Fact = Literal["loop", "length", "schedule", "batch size", "clipping", "precision", "validation"]


@dataclass(kw_only=True)
class RealRun:
    rates: RatesByStep
    batch_size: int | None
    accumulation: int
    clip: float | None
    precision: Any
    #: Whether it lasts for a number of passes, so that a larger batch makes it fewer steps.
    by_epochs: bool
    #: The file and line at which the optimizer is made.
    optimizer_place: str
    #: For each fact, how it is known.
    evidence: dict[Fact, str]
    findings: list[Finding] = field(default_factory=list)

    @property
    def steps(self) -> int:
        return len(self.rates.highest)

    @property
    def schedule(self) -> str:
        return describe_schedule(self.rates.highest)

    def facts(self) -> dict[str, str]:
        batch = f"{self.batch_size or 'unknown'}" + (
            f", and {self.accumulation} batches in a step" if self.accumulation > 1 else ""
        )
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


def describe_schedule(rates: list[float]) -> str:
    """
    >>> describe_schedule([0.1] * 9)
    'stays at 0.1'
    >>> describe_schedule([0.05, 0.1, 0.1, 0.01, 0.01])
    'rises to 0.1 by step 2, falls to 0.01 in 1 change'
    """
    top = int(np.argmax(rates))
    peak, changes = number(rates[top]), int(np.count_nonzero(np.diff(rates[top:])))
    start = f"rises to {peak} by step {top + 1:,}" if top else f"starts at {peak}"
    if not changes:
        return f"{start}, then stays" if top else f"stays at {peak}"
    return f"{start}, falls to {number(rates[-1])} in {counted(changes, 'change')}"


def assumed_length(steps: int, why: str) -> Finding:
    return Finding(
        code="script_length_assumed",
        severity="warning",
        message=f"{why} A run of {counted(steps, 'step')} was assumed. The answer depends on that "
        "length: if it is wrong, give the right one with --run-steps.",
    )


def assumed_schedule(why: str) -> Finding:
    return Finding(
        code="script_schedule_assumed",
        severity="note",
        message=f"{why} The answer is for that schedule. A factory can state another.",
    )


def unfreezes(how: str) -> Finding:
    return Finding(
        code="script_unfreezes",
        severity="warning",
        message=f"{how} The trials leave those out, and they may need a far lower rate. Probe the "
        "script with all of them trained from the first step.",
    )


PLATEAU = "ReduceLROnPlateau follows the loss, which is not known, so it was taken never to act."
NO_VALIDATION = Finding(
    code="script_no_validation",
    severity="note",
    message="No validation batches were found that the training loss can score, so trials are "
    "scored on batches of the training data, and may not show overfitting. Evaluate on a "
    "DataLoader in the script, or give a factory a `val`.",
)
