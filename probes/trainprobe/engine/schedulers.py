"""Stepping a user's scheduler through the real run, to learn its shape."""

import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import CosineAnnealingLR

from trainprobe.engine.optional import without_warnings
from trainprobe.engine.state.snapshot import Snapshot
from trainprobe.errors import WorkloadError
from trainprobe.rates import Rates
from trainprobe.words import counted

MakeScheduler = Callable[[Any, int], Any]
_LONGEST = 200_000
# Under this share of its peak, a rate trains nothing.
_DEAD = 1e-3


class Rehearsal:
    """A scheduler does not say whether it counts steps or epochs, so that is read off its shape."""

    def __init__(
        self, make: MakeScheduler, optimizer: Optimizer, steps: int, epochs: int | None
    ) -> None:
        self._make, self._optimizer = make, optimizer
        self._steps, self._epochs = min(steps, _LONGEST), epochs
        #: Why it was not followed step by step. Known once `shares` has been read.
        self.doubt: str | None = None

    @cached_property
    def shares(self) -> list[float]:
        """The rate over its peak, at even intervals through the run."""
        rates, rebounds = self._rates()
        if not (peak := max(rates)) > 0:
            raise WorkloadError("`schedule` keeps the rate at 0 throughout. Check its arguments.")
        epochs = self._epochs if self._epochs and 1 < self._epochs <= self._steps / 4 else None
        # A framework's adapter steps it as the real run does.
        is_exact = getattr(self._make, "__module__", "").startswith("trainprobe.")
        if len(rates) < self._steps:
            ended: int | None = len(rates)
            epochs = epochs if epochs and abs(len(rates) - epochs) <= 2 else None
        else:
            ended = None if is_exact else self._early_end(rates, epochs, rebounds)
        if ended is None:
            return [rate / peak for rate in rates]
        rates = rates[: epochs or ended]
        reading = f"it was stepped once in each of {counted(epochs or 0, 'epoch')}"
        self.doubt = (
            f"Stepped at every step, `schedule` has run its course by step {ended:,} of "
            f"{self._steps:,}, so it seems meant for epochs, or for a shorter run. Here "
            f"{reading if epochs else 'that course was stretched over the run'}. To be sure, "
            "build it from its `steps` argument, in optimizer steps."
        )
        return [rate / (max(rates) or peak) for rate in rates]

    def _early_end(self, rates: list[float], epochs: int | None, rebounds: bool) -> int | None:
        """The step by which it has run its course, if that is too soon for one meant for steps."""
        peak = max(rates)
        alive = max(step for step, rate in enumerate(rates, start=1) if rate >= _DEAD * peak)
        if alive < len(rates) / 2:
            return alive
        top = next(step for step, rate in enumerate(rates) if rate >= peak * (1 - 1e-6))
        floor = min(rates[top:]) + 1e-9 * peak
        bottom = next(step for step in range(top, len(rates)) if rates[step] <= floor)
        is_final = rebounds or max(rates[bottom:]) <= floor
        if epochs:
            is_soon = abs(bottom - epochs) <= 1 or (is_final and bottom <= 2 * epochs)
        else:
            is_soon = is_final and self._epochs is None and bottom <= len(rates) / 10
        return bottom + 1 if is_soon and bottom > top else None

    def _rates(self) -> tuple[list[float], bool]:
        """At each step, up to one that it refuses; and whether it climbs again past its end."""
        rates: list[float] = []
        with self._scheduler() as scheduler:
            advance = stepper_of(scheduler)
            groups = getattr(scheduler, "optimizer", self._optimizer).param_groups
            for step in range(self._steps):
                try:
                    if step:
                        advance(step)
                except (ValueError, IndexError, ZeroDivisionError):
                    if step == 1:  # it has no course at all
                        raise
                    break
                # Past its end, a polynomial decay takes a root of a negative number.
                now = [complex(group["lr"]) for group in groups]
                if step > 1 and any(rate.imag or math.isnan(rate.real) for rate in now):
                    break
                rates.append(max(rate.real for rate in now))
        last = getattr(scheduler, "_schedulers", [scheduler])[-1]
        return rates, isinstance(last, CosineAnnealingLR)

    @contextmanager
    def _scheduler(self) -> Iterator[Any]:
        # A scheduler also wraps the optimizer's `step`, among its attributes.
        own = [vars(self._optimizer)]
        with (
            Snapshot([self._optimizer.param_groups], parameters=False, shallow=own),
            without_warnings(),  # that the optimizer took no step
        ):
            rates = Rates([self._optimizer])
            rates.set(rates.own or 1.0)
            for group in rates.groups:
                group.pop("initial_lr", None)
            yield self._make(self._optimizer, self._steps)


def stepper_of(scheduler: Any) -> Callable[[int], object]:
    """A function that takes the scheduler to a time. Torch's count it; timm's are told it."""
    if "Plateau" in type(scheduler).__name__ or not hasattr(scheduler, "step"):
        needed = ["metrics"]
    elif hasattr(scheduler, "step_update") and not getattr(scheduler, "t_in_epochs", True):
        return lambda time: scheduler.step_update(time)
    else:
        parameters = inspect.signature(scheduler.step).parameters.values()
        needed = [p.name for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
    if len(needed) > 1 or any(word in name for name in needed for word in ("metric", "loss")):
        raise WorkloadError(
            f"`schedule` returned a {type(scheduler).__name__}, which has no shape to "
            'follow step by step. Return a scheduler, or use schedule="constant".'
        )
    return lambda time: scheduler.step(*[time] * len(needed))
