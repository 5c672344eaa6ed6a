"""The shape of the real run's learning rate, as a share of its peak."""

import copy
import math
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from trainprobe.engine.state.snapshot import Snapshot
from trainprobe.errors import WorkloadError
from trainprobe.rates import Rates
from trainprobe.workloads.defaults import ASSUMED_STEPS

WARMUP_SHARE = 0.05
_LONGEST_REHEARSAL = 200_000

#: After the warm-up: from the share of the remaining run that is done, to the share of the peak.
SHAPES: dict[str, Callable[[float], float]] = {
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "linear": lambda done: 1 - done,
    "constant": lambda done: 1.0,
    "wsd": lambda done: min(1.0, (1 - done) / 0.2),
}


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
    laid over it, even if it has fixed numbers inside."""

    def __init__(
        self, given: str | Callable[[Any, int], Any], steps: int | None, optimizer: Optimizer
    ) -> None:
        self.given, self._optimizer = given, optimizer
        self.steps = self._own_steps = int(steps or ASSUMED_STEPS)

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
        if isinstance(self.given, str):
            return named_shape(self.given, step, steps)
        return self._rehearsed[(2 * step + 1) * len(self._rehearsed) // (2 * steps)]

    @cached_property
    def _rehearsed(self) -> list[float]:
        assert callable(self.given)
        steps, seen = min(self._own_steps, _LONGEST_REHEARSAL), []
        with Snapshot([self._optimizer.param_groups], parameters=False), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that the optimizer took no step
            rates = Rates([self._optimizer])
            rates.set(rates.own or 1.0)
            for group in rates.groups:
                group.pop("initial_lr", None)
            scheduler = self.given(self._optimizer, steps)
            if isinstance(scheduler, ReduceLROnPlateau) or not hasattr(scheduler, "step"):
                raise WorkloadError(
                    f"`schedule` returned a {type(scheduler).__name__}, which has no shape to "
                    'follow step by step. Return a scheduler, or use schedule="constant".'
                )
            groups = getattr(scheduler, "optimizer", self._optimizer).param_groups
            for step in range(steps):
                if step:
                    scheduler.step()
                seen.append(max(float(group["lr"]) for group in groups))
        if not (peak := max(seen)) > 0:
            raise WorkloadError("`schedule` keeps the rate at 0 throughout. Check its arguments.")
        return [rate / peak for rate in seen]
