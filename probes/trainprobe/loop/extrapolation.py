"""The part of a run that its dry run did not reach: how long it is, and its learning rates."""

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
from trainprobe.loop.loops import Loop
from trainprobe.loop.variables import Variables
from trainprobe.workloads.flag_names import RATE
from trainprobe.workloads.rates_by_step import Group, RatesByStep

_STEPS = re.compile(r"((max|num|n|total|train|training)_)*(steps|iters|iterations|updates)")
#: A longer run's rates are read at even intervals.
_MOST_RATES = 200_000


class RecordedRates(RatesByStep):
    """Steps may be skipped. Their rates lie on a line between those that are known."""

    def __init__(self) -> None:
        super().__init__()
        self.steps = 0
        self._at: list[int] = []
        self._is_known_to_follow = False

    def add(self, rates: list[float]) -> None:
        super().add(rates)
        self._at.append(self.steps)
        self.steps += 1

    def skip(self, steps: int) -> None:
        if self.highest[-1] == self.highest[-2]:
            self.hold_until(self.steps + steps)
        else:
            self.steps += steps

    def hold_until(self, steps: int) -> None:
        if steps > self.steps:
            self.steps = steps - 1
            self.add(self.highest[-1:])

    def note_if_steady(self, groups: Iterable[Group]) -> bool:
        """Not if the rate has gone on from before a skip as if there had been none. It then
        follows a count of steps, and the skip is taken back."""
        rates = [float(group.get("lr") or 0) for group in groups]
        if self.steps > self._at[-1] + 1 and not self._is_known_to_follow:
            earlier, last = self.highest[-2:]
            if abs(max(rates) - last) < 2 * abs(last - earlier):
                self.steps = self._at[-1] + 1
                return False
            self._is_known_to_follow = True
        self.add(rates)
        return True

    def sampled(self, steps: int) -> list[float]:
        """Of the first `steps`."""
        count = min(steps, _MOST_RATES)
        return [self._rate_at(index * steps // count) for index in range(count)]

    def _rate_at(self, step: int) -> float:
        index = bisect.bisect_right(self._at, step) - 1
        if self._at[index] == step or index + 1 == len(self._at):
            return self.highest[index]
        (start, end), (first, last) = self._at[index : index + 2], self.highest[index : index + 2]
        return first + (last - first) * (step - start) / (end - start)


def stated_steps(flags: list[Flag], least: int) -> Flag | None:
    """A setting such as `max_iters`, which the run has not yet passed."""
    named = (flag for flag in flags if _STEPS.fullmatch(flag.word) and flag.number >= least - 1)
    return min(named, key=lambda flag: flag.number, default=None)


def steps_of_loops(loops: list[Loop], seen: int, epoch: int | None) -> int | None:
    """The steps in all, by how far `seen` of them have brought loops over ranges."""
    turns = [loop.turns() for loop in loops]
    if not turns or turns[0] is None:
        return None
    begun, total = turns[0]
    if epoch and (begun - 1) * epoch <= seen <= begun * epoch:
        return total * epoch
    done = begun
    for inner in turns[1:]:
        if inner is None:  # only whole turns of the outer loop can be counted
            break
        done, total = (done - 1) * inner[1] + inner[0], total * inner[1]
    return round(seen * total / done)


def continue_rates(
    rates: RecordedRates,
    steps: int,
    scheduled: dict[LRScheduler, list[int]],
    variables: Variables,
    groups: list[Group],
) -> str | None:
    """Add the rates up to `steps`, and say how they are known; `None` if they are not."""
    if scheduled:
        with without_warnings():
            is_whole = _step_schedulers(rates, steps, scheduled, groups)
        return "by stepping its scheduler" if is_whole else None
    if not (found := schedule_function(variables, rates)):
        return None
    (name, rate_at), shares = found, [peak / (rates.peak or 1) for peak in rates.peaks]
    for step in range(rates.steps, steps, math.ceil(steps / _MOST_RATES)):
        rates.steps = step
        rates.add([rate_at(step) * share for share in shares])
    return f"from {name}()"


def schedule_function(
    variables: Variables, rates: RatesByStep
) -> tuple[str, Callable[[int], float]] | None:
    """A function of the step that gives the rates which were seen, or a fixed share of them."""
    seen = rates.highest
    steps = range(len(seen) - 1, -1, -math.ceil(len(seen) / 50))
    for name, function in variables.items():
        for first in (0, 1) if RATE.search(name) and inspect.isfunction(function) else ():
            with suppress(Exception):
                scale = seen[-1] / function(len(seen) - 1 + first)
                if all(math.isclose(scale * function(i + first), seen[i]) for i in steps):
                    return name, lambda step: float(scale * function(step + first))  # noqa: B023
    return None


def _step_schedulers(
    rates: RecordedRates, steps: int, scheduled: dict[LRScheduler, list[int]], groups: list[Group]
) -> bool:
    """Whether it got to the end. Each is stepped as often as it was."""
    periods = {s: calls[-1] - ([0, *calls])[-2] or 1 for s, calls in scheduled.items()}
    due = {s: calls[-1] + periods[s] for s, calls in scheduled.items()}
    leap = math.ceil(steps / min(periods.values()) / _MOST_RATES)
    leap = leap if all(map(_closed_form, scheduled)) else 1
    rates.note(groups)
    for _ in range(2 * _MOST_RATES):
        if (step := min(due.values())) >= steps:
            return True
        for scheduler in [each for each in due if due[each] == step]:
            due[scheduler] += leap * periods[scheduler]
            with suppress(ValueError):  # past the end of its cycle
                _advance(scheduler, leap)
        rates.hold_until(step)
        rates.steps = max(step, rates.steps - 1)
        rates.note(groups)
    return False


def _closed_form(scheduler: Any) -> Callable[[], list[float]] | None:
    """What gives its rates from its count alone."""
    is_stateless = type(scheduler) in (LambdaLR, OneCycleLR, CyclicLR)
    return scheduler.get_lr if is_stateless else getattr(scheduler, "_get_closed_form_lr", None)


def _advance(scheduler: LRScheduler, count: int) -> None:
    if count == 1 or not (rates_now := _closed_form(scheduler)):
        scheduler.step()
        return
    scheduler.last_epoch += count
    for group, rate in zip(scheduler.optimizer.param_groups, rates_now(), strict=True):
        group["lr"] = rate
