"""A short trial at one learning rate, with each layer's gradients and updates."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trainprobe.measure.layer_trace import Layer, LayerTrace
from trainprobe.remote import on_ranks
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.live import LiveRunner, TrialObserver
from trainprobe.trials.trial import TrialResult, TrialSpec
from trainprobe.words import number

Array = NDArray[np.float64]
WARMUP_SHARE = 0.1


@dataclass(frozen=True, kw_only=True)
class DiagnosticTrial:
    """Each array has a row for each step, up to and including the first non-finite one."""

    lr: float
    result: TrialResult
    losses: Array
    #: The remaining fields come from a `LayerTrace`.
    batches: list[int]
    gradients: Array
    update_ratios: Array
    unmoved: dict[Layer, tuple[int, int]]

    @property
    def diverged(self) -> bool:
        return not self.result.scores

    @property
    def update_ratio(self) -> float:
        """The median layer's update-to-weight ratio, in the first steps after the warm-up."""
        first = int(WARMUP_SHARE * len(self.losses))
        ratios = self.update_ratios[first : 2 * first + 1]
        ratios = ratios[ratios > 0]
        return float(np.median(ratios)) if ratios.size else 0.0


def lr_at(step: int, steps: int, lr: float) -> float:
    """Return a step's learning rate. It warms up, since the real run probably does too."""
    return lr * min(1.0, (step + 1) / (WARMUP_SHARE * steps))


def train(context: ProbeContext, lr: float, steps: int) -> DiagnosticTrial:
    """Run a trial. It is never cached, because the rules go on to inspect the trained model."""
    runner = LiveRunner(context.uncached(), curves=None)
    recorder = on_ranks(LayerTrace)(context.trainer)
    shares = tuple(lr_at(step, steps, 1.0) for step in range(steps))
    spec = TrialSpec(examples=steps * context.step_examples, lr=lr, schedule=shares)
    result = runner.run(spec, f"at {number(lr)}", _LossReporter(recorder, lr, steps))
    is_finite = np.isfinite(np.sum(recorder.gradients, axis=1))
    if not is_finite.all():
        result = TrialResult(state="diverged", losses=result.losses[: is_finite.argmin() + 1])
    kept = len(result.losses)
    return DiagnosticTrial(
        lr=lr,
        result=result,
        losses=np.array(result.losses),
        batches=recorder.batches[:kept],
        gradients=np.array(recorder.gradients[:kept]),
        update_ratios=np.array(recorder.ratios[:kept]),
        unmoved=recorder.unmoved(),
    )


class _LossReporter(TrialObserver):
    def __init__(self, trace: LayerTrace, lr: float, steps: int) -> None:
        self.callback, self.pauses, self._label = trace, range(1, steps + 1), f"lr {number(lr)}"

    def on_pause(self, context: ProbeContext, losses: list[float], seconds: list[float]) -> None:
        context.out.row("loss", step=len(losses) - 1, loss=losses[-1], lr=self._label)
