"""Convert a learning-rate schedule into steps whose batch size grows instead of the decay."""

from collections.abc import Sequence
from typing import NamedTuple

from trainprobe.engine.schedules import named_shape


class PlannedStep(NamedTuple):
    #: How many original steps it replaces, and so how many times larger its batch is.
    multiple: int
    #: Its learning rate, as a fraction of the peak.
    share: float


def stepwise(steps: int, milestones: Sequence[float], factor: int) -> list[float]:
    """Return a schedule that warms up, then drops by `factor` at each milestone.

    >>> stepwise(4, [0.5, 0.75], factor=2)
    [1.0, 1.0, 0.5, 0.25]
    """
    passed = [sum(step >= milestone * steps for milestone in milestones) for step in range(steps)]
    return [named_shape("constant", step, steps) / factor ** passed[step] for step in range(steps)]


def in_words(plan: Sequence[PlannedStep], batch_size: int) -> str:
    """Describe where in the run each larger batch size begins.

    >>> in_words(plan_growth([1, 1, 1, 1, 0.5, 0.5, 0.5, 0.5], 2, largest=2), 16)
    '16 at first, 32 from 50% of the examples'
    """
    total, done, largest = sum(step.multiple for step in plan), 0, 1
    parts = [f"{batch_size:,} at first"]
    for step in plan:
        if step.multiple > largest:
            largest = step.multiple
            unit = " of the examples" * (len(parts) == 1)
            parts.append(f"{largest * batch_size:,} from {done / total:.0%}{unit}")
        done += step.multiple
    return ", ".join(parts)


def plan_growth(shares: Sequence[float], factor: int, largest: int) -> list[PlannedStep]:
    """Merge steps, in powers of `factor` up to `largest`, where the schedule has decayed as far.

    A merged step's learning rate is the sum of its parts', which keeps the ratio of learning rate
    to batch size.

    >>> [tuple(step) for step in plan_growth([0.5, 1, 0.5, 0.5, 0.25, 0.25], 2, largest=2)]
    [(1, 0.5), (1, 1), (2, 1.0), (2, 0.5)]
    """
    top, done, plan = shares.index(max(shares)), 0, []
    while done < len(shares):
        multiple = 1
        while done > top and (grown := multiple * factor) <= min(largest, len(shares) - done):
            if grown * max(shares[done : done + grown]) > shares[top] * (1 + 1e-9):
                break
            multiple = grown
        plan.append(PlannedStep(multiple, sum(shares[done : done + multiple])))
        done += multiple
    return plan
