"""A short trial at one rate, and what each layer did in it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trainprobe.measure.layer_trace import Layer, LayerTrace
from trainprobe.remote import on_ranks
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.live import LiveRunner, Observer
from trainprobe.trials.trial import TrialResult, TrialSpec
from trainprobe.words import number

Array = NDArray[np.float64]
WARMUP_SHARE = 0.1


@dataclass(frozen=True, kw_only=True)
class Trial:
    """Each array has a row for each step. It ends early at the first non-finite step."""

    rate: float
    result: TrialResult
    losses: Array
    #: These are a `LayerTrace`'s.
    batches: list[int]
    gradients: Array
    update_ratios: Array
    unmoved: dict[Layer, tuple[int, int]]

    @property
    def broke(self) -> bool:
        return not self.result.scores

    @property
    def pace(self) -> float:
        """The update ratio of the median layer, in the first steps after the warm-up."""
        first = int(WARMUP_SHARE * len(self.losses))
        ratios = self.update_ratios[first : 2 * first + 1]
        ratios = ratios[ratios > 0]
        return float(np.median(ratios)) if ratios.size else 0.0


def rate_at(step: int, steps: int, rate: float) -> float:
    """A short warm-up spares a peak rate that the real run reaches only gradually."""
    return rate * min(1.0, (step + 1) / (WARMUP_SHARE * steps))


def train(context: ProbeContext, rate: float, steps: int) -> Trial:
    """The rules go on to look at the trained model, so the cache is not used."""
    runner = LiveRunner(context.uncached(), curves=None)
    recorder = on_ranks(LayerTrace)(context.trainer)
    shares = tuple(rate_at(step, steps, 1.0) for step in range(steps))
    spec = TrialSpec(examples=steps * context.step_examples, lr=rate, schedule=shares)
    result = runner.run(spec, f"at {number(rate)}", _Drawer(recorder, rate, steps))
    is_finite = np.isfinite(np.sum(recorder.gradients, axis=1))
    if not is_finite.all():
        result = TrialResult(state="diverged", losses=result.losses[: is_finite.argmin() + 1])
    kept = len(result.losses)
    return Trial(
        rate=rate,
        result=result,
        losses=np.array(result.losses),
        batches=recorder.batches[:kept],
        gradients=np.array(recorder.gradients[:kept]),
        update_ratios=np.array(recorder.ratios[:kept]),
        unmoved=recorder.unmoved(),
    )


class _Drawer(Observer):
    def __init__(self, trace: LayerTrace, rate: float, steps: int) -> None:
        self.callback, self.pauses, self._label = trace, range(1, steps + 1), f"rate {number(rate)}"

    def on_pause(self, context: ProbeContext, losses: list[float], seconds: list[float]) -> None:
        context.out.row("loss", step=len(losses) - 1, loss=losses[-1], lr=self._label)
