"""What the trials show besides the rate: whether to warm up, and where to clip."""

import math
import statistics
from collections.abc import Sequence
from typing import Literal, NamedTuple

from trainprobe.engine.trainer import Trainer
from trainprobe.measure.gradient_norms import GradientNorms
from trainprobe.remote import on_ranks
from trainprobe.trials.live import LiveRunner, Observer
from trainprobe.trials.trial import TrialSpec
from trainprobe.words import number

WarmUp = Literal["needed", "optional"]

_LONGEST_START = 32
_SPIKE, _WINDOW = 10, 10


class Clip(NamedTuple):
    threshold: float
    #: The largest gradient norm, as a multiple of those just before it.
    spike: float


class NormObserver(Observer):
    def __init__(self, trainer: Trainer) -> None:
        self.callback = self._norms = on_ranks(GradientNorms)(trainer)

    def measured(self) -> list[float]:
        return self._norms.read()


def check_warm_up(
    runner: LiveRunner, lr: float, steps: int, step_examples: int, best: Sequence[float]
) -> WarmUp | None:
    """Start at the full rate. If that throws the loss up, see whether a ramp prevents it.

    `best` is the losses of the best trial, which give the scale of a fall and of noise.
    """
    steps = min(steps, _LONGEST_START)

    def overshoot(shares: list[float], how: str) -> float | None:
        spec = TrialSpec(examples=steps * step_examples, lr=lr, schedule=tuple(shares))
        if not runner.budget.affords(runner.cost(spec)):
            return None
        trial = runner.run(spec, f"{number(lr)}, {how}")
        return math.inf if trial.state == "diverged" else max(trial.losses) - trial.losses[0]

    late = best[len(best) // 2 :]
    harmless = max((best[0] - statistics.fmean(late)) / 2, 4 * statistics.pstdev(late))
    if (cold := overshoot([1.0] * steps, "no warm-up")) is None:
        return None
    if cold <= harmless:
        return "optional"
    ramped = overshoot([(step + 1) / steps for step in range(steps)], "warming up")
    return "needed" if ramped is not None and ramped < cold / 2 else None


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
