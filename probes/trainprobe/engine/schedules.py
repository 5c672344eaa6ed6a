"""The shape of the real run's learning rate, as a share of its peak."""

import copy
import math
from collections.abc import Callable
from statistics import fmean

from torch.optim import Optimizer

from trainprobe.engine.schedulers import MakeScheduler, Rehearsal
from trainprobe.workloads.defaults import ASSUMED_STEPS

WARMUP_SHARE = 0.05

#: After the warm-up: from the share of the remaining run that is done, to the share of the peak.
SHAPES: dict[str, Callable[[float], float]] = {
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "linear": lambda done: 1 - done,
    "constant": lambda done: 1.0,
    "wsd": lambda done: min(1.0, (1 - done) / 0.2),
}


def warmup_steps(steps: int) -> int:
    return max(1, round(WARMUP_SHARE * steps))


def named_shape(name: str, step: int, steps: int, warmup: float = WARMUP_SHARE) -> float:
    """
    >>> [round(named_shape("linear", step, 6, warmup=1 / 3), 2) for step in range(6)]
    [0.5, 1.0, 1.0, 0.75, 0.5, 0.25]
    """
    rising = max(1, round(warmup * steps))
    return (
        (step + 1) / rising if step < rising else SHAPES[name]((step - rising) / (steps - rising))
    )


class Schedule:
    """A user's scheduler is rehearsed once for its shape, so that any peak and length can be
    laid over it, even if it has fixed numbers inside.

    `epochs` is the real run's, where both its length and that of a pass are known.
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
        self._rehearsal = None
        if not isinstance(given, str):
            self._rehearsal = Rehearsal(given, optimizer, self.steps, epochs)

    @property
    def doubt(self) -> str | None:
        """Why the scheduler was not followed step by step, if it has been needed and was not."""
        return self._rehearsal.doubt if self._rehearsal else None

    @property
    def name(self) -> str:
        return self.given if isinstance(self.given, str) else "custom"

    def lasting(self, steps: int) -> "Schedule":
        """The same shape over another length. A scheduler is still rehearsed at its own."""
        stretched = copy.copy(self)
        stretched.steps = int(steps)
        return stretched

    def compressed(self, steps: int) -> list[float]:
        """The whole schedule in this many steps."""
        return [self._at(step, steps) for step in range(steps)]

    def opening(self, steps: int) -> list[float]:
        """The first steps of the real run, which is stretched if it has fewer."""
        return [self._at(step, max(steps, self.steps)) for step in range(steps)]

    def _at(self, step: int, steps: int) -> float:
        if self._rehearsal is None:
            return named_shape(self.name, step, steps)
        shares = self._rehearsal.shares
        if steps >= len(shares):
            return shares[(2 * step + 1) * len(shares) // (2 * steps)]
        # Single samples of a schedule that cycles could all fall on its peaks, or in its troughs.
        return fmean(shares[step * len(shares) // steps : (step + 1) * len(shares) // steps])
