"""Decide from the trials whether the run needs a warm-up, and where to clip gradients."""

import math
import statistics
from collections.abc import Sequence
from typing import Literal, NamedTuple

from trainprobe.engine.trainer import Trainer
from trainprobe.measure.gradient_norms import GradientNorms
from trainprobe.remote import on_ranks
from trainprobe.trials.live import LiveRunner, TrialObserver
from trainprobe.trials.trial import TrialSpec
from trainprobe.words import number

WarmUp = Literal["needed", "optional"]

_MAX_WARM_UP_STEPS = 32
_SPIKE_FACTOR, _WINDOW = 10, 10


class Clip(NamedTuple):
    threshold: float
    #: The largest gradient norm, as a multiple of the median of those just before it.
    spike: float


class NormObserver(TrialObserver):
    def __init__(self, trainer: Trainer) -> None:
        self.callback = self._norms = on_ranks(GradientNorms)(trainer)

    def measured(self) -> list[float]:
        return self._norms.read()


def check_warm_up(
    runner: LiveRunner, lr: float, steps: int, step_examples: int, best_losses: Sequence[float]
) -> WarmUp | None:
    """Start at the peak learning rate and, if the loss spikes, test whether a warm-up helps.

    `best_losses` are the best trial's, and set the size of a harmless rise. Returns `None` if the
    test is inconclusive or over the budget.
    """
    steps = min(steps, _MAX_WARM_UP_STEPS)

    def overshoot(shares: list[float], how: str) -> float | None:
        spec = TrialSpec(examples=steps * step_examples, lr=lr, schedule=tuple(shares))
        if not runner.budget.affords(runner.cost(spec)):
            return None
        trial = runner.run(spec, f"{number(lr)}, {how}")
        return math.inf if trial.state == "diverged" else max(trial.losses) - trial.losses[0]

    late = best_losses[len(best_losses) // 2 :]
    harmless = max((best_losses[0] - statistics.fmean(late)) / 2, 4 * statistics.pstdev(late))
    if (without_warm_up := overshoot([1.0] * steps, "no warm-up")) is None:
        return None
    if without_warm_up <= harmless:
        return "optional"
    with_warm_up = overshoot([(step + 1) / steps for step in range(steps)], "warming up")
    return "needed" if with_warm_up is not None and with_warm_up < without_warm_up / 2 else None


def clip_for(norms: Sequence[float]) -> Clip | None:
    """If the gradient norm spiked tenfold, return a threshold that clips a tenth of the steps.

    >>> clip_for([1.0] * 30 + [50.0] + [1.0] * 9), clip_for([1.0, 2.0] * 20)
    (Clip(threshold=1.0, spike=50.0), None)
    """
    norms = [norm for norm in norms if 0 < norm < math.inf]
    ratios = (
        norms[step] / statistics.median(norms[step - _WINDOW : step])
        for step in range(_WINDOW, len(norms))
    )
    if (spike := max(ratios, default=0)) < _SPIKE_FACTOR:
        return None
    return Clip(float(f"{sorted(norms)[len(norms) * 9 // 10]:.2g}"), spike)
