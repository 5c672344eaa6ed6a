"""A dry run of the user's learning rate scheduler, to record its shape."""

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
from trainprobe.learning_rates import LearningRates
from trainprobe.words import counted

MakeScheduler = Callable[[Any, int], Any]
_MAX_STEPS = 200_000
# Below this fraction of its peak, the learning rate counts as 0.
_NEGLIGIBLE = 1e-3


class SchedulerDryRun:
    """Steps a scheduler through the length of the real run, and records its learning rates.

    A scheduler does not declare whether it counts steps or epochs, so that is inferred from them.
    """

    def __init__(
        self, make: MakeScheduler, optimizer: Optimizer, steps: int, epochs: int | None
    ) -> None:
        self._make, self._optimizer = make, optimizer
        self._steps, self._epochs = min(steps, _MAX_STEPS), epochs
        #: A warning, if the scheduler seems not to count steps. Reading `shares` sets it.
        self.doubt: str | None = None

    @cached_property
    def shares(self) -> list[float]:
        """The learning rate as a fraction of its peak, at even intervals through the run."""
        lrs, rises_again = self._record_lrs()
        if not (peak := max(lrs)) > 0:
            raise WorkloadError(
                "`schedule` keeps the learning rate at 0 throughout. Check its arguments."
            )
        epochs = self._epochs if self._epochs and 1 < self._epochs <= self._steps / 4 else None
        # Our adapters for frameworks already step the scheduler as the real run does.
        is_exact = getattr(self._make, "__module__", "").startswith("trainprobe.")
        if len(lrs) < self._steps:
            ended: int | None = len(lrs)
            epochs = epochs if epochs and abs(len(lrs) - epochs) <= 2 else None
        else:
            ended = None if is_exact else self._early_end(lrs, epochs, rises_again)
        if ended is None:
            return [lr / peak for lr in lrs]
        lrs = lrs[: epochs or ended]
        reading = f"it was stepped once in each of {counted(epochs or 0, 'epoch')}"
        self.doubt = (
            f"Stepped at every step, `schedule` has run its course by step {ended:,} of "
            f"{self._steps:,}, so it seems meant for epochs, or for a shorter run. Here "
            f"{reading if epochs else 'that course was stretched over the run'}. To be sure, "
            "build it from its `steps` argument, in optimizer steps."
        )
        return [lr / (max(lrs) or peak) for lr in lrs]

    def _early_end(self, lrs: list[float], epochs: int | None, rises_again: bool) -> int | None:
        """Return the step at which the schedule ends, if that is too early for one in steps."""
        peak = max(lrs)
        last_useful = max(step for step, lr in enumerate(lrs, start=1) if lr >= _NEGLIGIBLE * peak)
        if last_useful < len(lrs) / 2:
            return last_useful
        top = next(step for step, lr in enumerate(lrs) if lr >= peak * (1 - 1e-6))
        floor = min(lrs[top:]) + 1e-9 * peak
        bottom = next(step for step in range(top, len(lrs)) if lrs[step] <= floor)
        is_final = rises_again or max(lrs[bottom:]) <= floor
        if epochs:
            is_soon = abs(bottom - epochs) <= 1 or (is_final and bottom <= 2 * epochs)
        else:
            is_soon = is_final and self._epochs is None and bottom <= len(lrs) / 10
        return bottom + 1 if is_soon and bottom > top else None

    def _record_lrs(self) -> tuple[list[float], bool]:
        """Return the learning rate at each step, and whether it rises again after its end.

        The list stops early at a step for which the scheduler fails.
        """
        lrs: list[float] = []
        with self._scheduler() as scheduler:
            advance = stepper_of(scheduler)
            groups = getattr(scheduler, "optimizer", self._optimizer).param_groups
            for step in range(self._steps):
                try:
                    if step:
                        advance(step)
                except (ValueError, IndexError, ZeroDivisionError):
                    if step == 1:  # it cannot be stepped at all
                        raise
                    break
                # Past its end, a polynomial decay takes a root of a negative number.
                now = [complex(group["lr"]) for group in groups]
                if step > 1 and any(lr.imag or math.isnan(lr.real) for lr in now):
                    break
                lrs.append(max(lr.real for lr in now))
        last = getattr(scheduler, "_schedulers", [scheduler])[-1]
        return lrs, isinstance(last, CosineAnnealingLR)

    @contextmanager
    def _scheduler(self) -> Iterator[Any]:
        # A scheduler also replaces the optimizer's `step` attribute with a wrapper.
        attributes = [vars(self._optimizer)]
        with (
            Snapshot([self._optimizer.param_groups], parameters=False, shallow=attributes),
            without_warnings(),  # torch warns that the optimizer took no step
        ):
            rates = LearningRates([self._optimizer])
            rates.set(rates.baseline or 1.0)
            for group in rates.groups:
                group.pop("initial_lr", None)
            yield self._make(self._optimizer, self._steps)


def stepper_of(scheduler: Any) -> Callable[[int], object]:
    """Return a function that advances the scheduler to a given time.

    Torch's schedulers count the time themselves, and timm's take it as an argument.
    """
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
