"""What the trials show besides the rate: whether to warm up, and where to clip."""

import math
import statistics
from collections.abc import Sequence
from typing import Literal, NamedTuple

from trainprobe.probes.lr_search.bench import TrainingBench
from trainprobe.probes.lr_search.round import Outcome
from trainprobe.words import number

WarmUp = Literal["needed", "optional"]

_LONGEST_START = 32
_SPIKE, _WINDOW = 10, 10


class Clip(NamedTuple):
    threshold: float
    #: The largest gradient norm, as a multiple of those just before it.
    spike: float


def check_warm_up(bench: TrainingBench, lr: float, steps: int, best: Outcome) -> WarmUp | None:
    """Start at the full rate. If that throws the loss up, see whether a ramp prevents it."""
    steps = min(steps, _LONGEST_START)

    def overshoot(rates: list[float], how: str) -> float:
        trial = bench.train(lr, steps, rates, f"{number(lr)}, {how}")
        return max(trial.losses) - trial.losses[0] if trial.marks else math.inf

    if not bench.affords(steps, 2, reserve=True):
        return None
    cold = overshoot([1.0] * steps, "no warm-up")
    if cold <= max(best.fall / 2, 4 * best.noise):
        return "optional"
    ramped = overshoot([(step + 1) / steps for step in range(steps)], "warming up")
    return "needed" if ramped < cold / 2 else None


def clip_for(norms: Sequence[float]) -> Clip | None:
    """If a gradient's norm leapt tenfold, a threshold that leaves nine steps in ten alone.

    >>> clip_for([1.0] * 30 + [50.0] + [1.0] * 9), clip_for([1.0, 2.0] * 20)
    (Clip(threshold=1.0, spike=50.0), None)
    """
    norms = [norm for norm in norms if 0 < norm < math.inf]
    leaps = (
        norms[step] / statistics.median(norms[step - _WINDOW : step])
        for step in range(_WINDOW, len(norms))
    )
    if (spike := max(leaps, default=0)) < _SPIKE:
        return None
    return Clip(float(f"{sorted(norms)[len(norms) * 9 // 10]:.2g}"), spike)
