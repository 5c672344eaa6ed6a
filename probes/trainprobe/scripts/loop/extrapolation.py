"""The part of a run that its rehearsal did not reach: how long it is, and its rates."""

import inspect
import math
import re
import warnings
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from trainprobe.scripts.knobs import RATE, Knob
from trainprobe.scripts.loop.rehearsal import Rehearsal
from trainprobe.scripts.loop.rewinding import Loop
from trainprobe.scripts.sandbox.variables import Variables
from trainprobe.workloads.rates_by_step import Group, RatesByStep
from trainprobe.workloads.script import MOST_STEPS

_STEPS = re.compile(r"((max|num|n|total|train|training)_)*(steps|iters|iterations|updates)")


def stated_steps(knobs: list[Knob], least: int) -> Knob | None:
    """A setting such as `max_iters`, which the run has not yet passed."""
    named = (knob for knob in knobs if _STEPS.fullmatch(knob.word) and knob.value)
    long_enough = (knob for knob in named if least - 1 <= knob.number <= MOST_STEPS)
    return min(long_enough, key=lambda knob: knob.number, default=None)


def steps_of_loops(loops: list[Loop], seen: int, epoch: int | None) -> int | None:
    """The steps in all, by how far `seen` of them have brought loops over ranges."""
    turns = [loop.turns() for loop in loops]
    if not turns or turns[0] is None:
        return None
    begun, total = turns[0]
    if epoch and (begun - 1) * epoch <= seen <= begun * epoch:
        steps = total * epoch
    else:
        done = begun
        for inner in turns[1:]:
            if inner is None:  # only whole turns of the outer loop can be counted
                break
            done, total = (done - 1) * inner[1] + inner[0], total * inner[1]
        steps = round(seen * total / done)
    return steps if steps <= MOST_STEPS else None


def continue_rates(
    rates: RatesByStep, steps: int, rehearsal: Rehearsal, variables: Variables, groups: list[Group]
) -> str | None:
    """Add the rates up to `steps`, and say how they are known. Failing that, hold the last."""
    seen, shares = len(rates.highest), [peak / (rates.peak or 1) for peak in rates.peaks]
    if rehearsal.scheduled:
        _step_schedulers(rates, steps, rehearsal, groups)
        return "the rest by stepping its scheduler"
    for name, function in variables.items():
        if RATE.search(name) and (rate_at := _as_schedule(function, rates.highest)):
            for step in range(seen, steps):
                rates.add([rate_at(step) * share for share in shares])
            return f"the rest from {name}()"
    rates.highest += rates.highest[-1:] * (steps - seen)
    return None


def _step_schedulers(
    rates: RatesByStep, steps: int, rehearsal: Rehearsal, groups: list[Group]
) -> None:
    due = {
        s: (calls[-1], int(np.diff([0, *calls])[-1]) or 1)
        for s, calls in rehearsal.scheduled.items()
    }
    with warnings.catch_warnings(action="ignore"):
        for step in range(len(rates.highest), steps):
            for scheduler, (last, every) in due.items():
                if step > last and (step - last) % every == 0:
                    with suppress(ValueError):  # past the end of its cycle
                        scheduler.step()
            rates.note(groups)


def _as_schedule(function: object, seen: list[float]) -> Callable[[int], float] | None:
    """A function of the step, if it gives the rates that were seen, or a fixed share of them."""
    if not inspect.isfunction(function):
        return None
    steps = np.unique(np.linspace(0, len(seen) - 1, 50).astype(int)).tolist()
    for first in (0, 1):
        with suppress(Exception):
            scale = seen[-1] / function(len(seen) - 1 + first)
            if all(math.isclose(scale * function(i + first), seen[i]) for i in steps):
                return lambda step: float(scale * function(step + first))
    return None
