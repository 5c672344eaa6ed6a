"""The shape of the real run's learning rate schedule, as fractions of its peak."""

import copy
import math
from collections.abc import Callable
from statistics import fmean

from torch.optim import Optimizer

from trainprobe.engine.schedulers import MakeScheduler, SchedulerDryRun
from trainprobe.workloads.defaults import ASSUMED_STEPS

WARMUP_SHARE = 0.05

#: Each maps the fraction done of the steps after the warm-up to a fraction of the peak.
SHAPES: dict[str, Callable[[float], float]] = {
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "linear": lambda done: 1 - done,
    "constant": lambda done: 1.0,
    "wsd": lambda done: min(1.0, (1 - done) / 0.2),
}


def warmup_steps(steps: int) -> int:
    return max(1, round(WARMUP_SHARE * steps))


def named_shape(name: str, step: int, steps: int, warmup: float = WARMUP_SHARE) -> float:
    """Return a named schedule's fraction of the peak at a step, after a linear warm-up.

    >>> [round(named_shape("linear", step, 6, warmup=1 / 3), 2) for step in range(6)]
    [0.5, 1.0, 1.0, 0.75, 0.5, 0.25]
    """
    rising = max(1, round(warmup * steps))
    return (
        (step + 1) / rising if step < rising else SHAPES[name]((step - rising) / (steps - rising))
    )


class ScheduleShape:
    """The shape of the real run's schedule, which can be scaled to any peak and any length.

    A user's scheduler gets one dry run to record its shape, so this works even if its numbers are
    hard-coded. `epochs` is the real run's number of epochs, if known.
    """

    def __init__(
        self,
        given: str | MakeScheduler,
        steps: int | None,
        optimizer: Optimizer,
        epochs: int | None = None,
    ) -> None:
        self.given = given
        self.steps = int(steps or ASSUMED_STEPS)
        self._dry_run = None
        if not isinstance(given, str):
            self._dry_run = SchedulerDryRun(given, optimizer, self.steps, epochs)

    @property
    def doubt(self) -> str | None:
        """A warning, if the scheduler has had its dry run and seems not to count steps."""
        return self._dry_run.doubt if self._dry_run else None

    @property
    def name(self) -> str:
        return self.given if isinstance(self.given, str) else "custom"

    def with_length(self, steps: int) -> "ScheduleShape":
        """Return the same shape at another length. The dry run keeps the original length."""
        stretched = copy.copy(self)
        stretched.steps = int(steps)
        return stretched

    def compressed(self, steps: int) -> list[float]:
        """Return the entire schedule, squeezed into this many steps."""
        return [self._at(step, steps) for step in range(steps)]

    def first_steps(self, steps: int) -> list[float]:
        """Return the first steps of the real run's schedule, stretched if the run is shorter."""
        return [self._at(step, max(steps, self.steps)) for step in range(steps)]

    def _at(self, step: int, steps: int) -> float:
        if self._dry_run is None:
            return named_shape(self.name, step, steps)
        shares = self._dry_run.shares
        if steps >= len(shares):
            return shares[(2 * step + 1) * len(shares) // (2 * steps)]
        # Average, since single samples of a cyclic schedule could all fall on its peaks.
        return fmean(shares[step * len(shares) // steps : (step + 1) * len(shares) // steps])
