"""Computing the length and learning rates of the part of a run that its dry run did not reach."""

import bisect
import inspect
import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from torch.optim.lr_scheduler import CyclicLR, LambdaLR, LRScheduler, OneCycleLR

from trainprobe.engine.optional import without_warnings
from trainprobe.loop.flags import Flag
from trainprobe.loop.loops import SourceLoop
from trainprobe.loop.variables import Variables
from trainprobe.workloads.flag_names import LR_NAME
from trainprobe.workloads.recorded_schedule import Group, RecordedSchedule

_STEP_LIMIT = re.compile(r"((max|num|n|total|train|training)_)*(steps|iters|iterations|updates)")
#: The learning rates of a longer run are sampled at even intervals.
_MAX_SAMPLES = 200_000


class SparseSchedule(RecordedSchedule):
    """A recorded schedule with gaps. The learning rates of skipped steps are interpolated."""

    def __init__(self) -> None:
        super().__init__()
        self.steps = 0
        #: The step at which each learning rate was recorded.
        self._recorded_steps: list[int] = []
        self._is_skipping_safe = False

    def add(self, lrs: list[float]) -> None:
        super().add(lrs)
        self._recorded_steps.append(self.steps)
        self.steps += 1

    def skip(self, steps: int) -> None:
        if self.highest[-1] == self.highest[-2]:
            self.hold_until(self.steps + steps)
        else:
            self.steps += steps

    def hold_until(self, steps: int) -> None:
        """Keep the last learning rate until the schedule has this many steps."""
        if steps > self.steps:
            self.steps = steps - 1
            self.add(self.highest[-1:])

    def try_record(self, groups: Iterable[Group]) -> bool:
        """Record this step's learning rates, and return `True`, unless a skip has proved wrong.

        If the learning rate continues after a skip as if there had been none, the script computes
        it from its own count of steps. The skip is then undone, and nothing is recorded.
        """
        lrs = [float(group.get("lr") or 0) for group in groups]
        if self.steps > self._recorded_steps[-1] + 1 and not self._is_skipping_safe:
            earlier, last = self.highest[-2:]
            if abs(max(lrs) - last) < 2 * abs(last - earlier):
                self.steps = self._recorded_steps[-1] + 1
                return False
            self._is_skipping_safe = True
        self.add(lrs)
        return True

    def sampled(self, steps: int) -> list[float]:
        """Return the learning rates of the first `steps` steps, or an even sample of them."""
        count = min(steps, _MAX_SAMPLES)
        return [self._lr_at(index * steps // count) for index in range(count)]

    def _lr_at(self, step: int) -> float:
        index = bisect.bisect_right(self._recorded_steps, step) - 1
        if self._recorded_steps[index] == step or index + 1 == len(self._recorded_steps):
            return self.highest[index]
        start, end = self._recorded_steps[index : index + 2]
        first, last = self.highest[index : index + 2]
        return first + (last - first) * (step - start) / (end - start)


def stated_steps(flags: list[Flag], min_steps: int) -> Flag | None:
    """Return the lowest setting such as `max_iters` that allows at least `min_steps` steps."""
    limits = (f for f in flags if _STEP_LIMIT.fullmatch(f.word) and f.number >= min_steps - 1)
    return min(limits, key=lambda flag: flag.number, default=None)


def steps_of_loops(loops: list[SourceLoop], seen: int, epoch_steps: int | None) -> int | None:
    """Estimate the run's steps, from how far `seen` steps have advanced its loops over ranges."""
    progress = [loop.progress() for loop in loops]
    if not progress or progress[0] is None:
        return None
    begun, total = progress[0]
    if epoch_steps and (begun - 1) * epoch_steps <= seen <= begun * epoch_steps:
        return total * epoch_steps
    done = begun
    for inner in progress[1:]:
        if inner is None:  # only whole iterations of the outer loop can be counted
            break
        done, total = (done - 1) * inner[1] + inner[0], total * inner[1]
    return round(seen * total / done)


def extend_schedule(
    schedule: SparseSchedule,
    steps: int,
    scheduler_steps: dict[LRScheduler, list[int]],
    variables: Variables,
    groups: list[Group],
) -> str | None:
    """Extend the schedule to `steps`. Return how that was done, or `None` if it could not be."""
    if scheduler_steps:
        with without_warnings():
            is_complete = _step_schedulers(schedule, steps, scheduler_steps, groups)
        return "by stepping its scheduler" if is_complete else None
    if not (found := schedule_function(variables, schedule)):
        return None
    (name, lr_at), shares = found, [peak / (schedule.peak or 1) for peak in schedule.peak_lrs]
    for step in range(schedule.steps, steps, math.ceil(steps / _MAX_SAMPLES)):
        schedule.steps = step
        schedule.add([lr_at(step) * share for share in shares])
    return f"from {name}()"


def schedule_function(
    variables: Variables, schedule: RecordedSchedule
) -> tuple[str, Callable[[int], float]] | None:
    """Find a function such as `get_lr(step)` that is proportional to the recorded schedule.

    Returns its name, and a version of it that is scaled to match.
    """
    seen = schedule.highest
    steps = range(len(seen) - 1, -1, -math.ceil(len(seen) / 50))
    for name, function in variables.items():
        for first in (0, 1) if LR_NAME.search(name) and inspect.isfunction(function) else ():
            with suppress(Exception):
                scale = seen[-1] / function(len(seen) - 1 + first)
                if all(math.isclose(scale * function(i + first), seen[i]) for i in steps):
                    return name, lambda step: float(scale * function(step + first))  # noqa: B023
    return None


def _step_schedulers(
    schedule: SparseSchedule,
    steps: int,
    scheduler_steps: dict[LRScheduler, list[int]],
    groups: list[Group],
) -> bool:
    """Step each scheduler at its usual interval, and return whether that reached `steps`."""
    periods = {s: calls[-1] - ([0, *calls])[-2] or 1 for s, calls in scheduler_steps.items()}
    due = {s: calls[-1] + periods[s] for s, calls in scheduler_steps.items()}
    stride = math.ceil(steps / min(periods.values()) / _MAX_SAMPLES)
    stride = stride if all(map(_closed_form, scheduler_steps)) else 1
    schedule.record(groups)
    for _ in range(2 * _MAX_SAMPLES):
        if (step := min(due.values())) >= steps:
            return True
        for scheduler in [each for each in due if due[each] == step]:
            due[scheduler] += stride * periods[scheduler]
            with suppress(ValueError):  # past the end of its cycle
                _advance(scheduler, stride)
        schedule.hold_until(step)
        schedule.steps = max(step, schedule.steps - 1)
        schedule.record(groups)
    return False


def _closed_form(scheduler: Any) -> Callable[[], list[float]] | None:
    """Return the method that computes the scheduler's learning rates from its count, if any."""
    is_stateless = type(scheduler) in (LambdaLR, OneCycleLR, CyclicLR)
    return scheduler.get_lr if is_stateless else getattr(scheduler, "_get_closed_form_lr", None)


def _advance(scheduler: LRScheduler, count: int) -> None:
    if count == 1 or not (current_lrs := _closed_form(scheduler)):
        scheduler.step()
        return
    scheduler.last_epoch += count
    for group, lr in zip(scheduler.optimizer.param_groups, current_lrs(), strict=True):
        group["lr"] = lr
