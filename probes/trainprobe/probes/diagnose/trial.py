"""A short trial at one rate, and what each layer did in it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainprobe.engine.trainer import Trainer
from trainprobe.stats.layers import ratio
from trainprobe.stats.tensors import dense, norms, to_host
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.live import LiveRunner, Observer
from trainprobe.trials.trial import TrialResult, TrialSpec
from trainprobe.words import number

Array = NDArray[np.float64]
WARMUP_SHARE = 0.1
# A layer's update is measured on this many of its weights, so that no second model is held.
_SAMPLED_WEIGHTS = 2**16
_HALF = (torch.bfloat16, torch.float16)


@dataclass(frozen=True, kw_only=True)
class Trial:
    """Each array has a row for each step. It ends early at the first non-finite step."""

    rate: float
    result: TrialResult
    losses: Array
    #: The last batch of each step, as its position in `train`.
    batches: list[int]
    #: A column for each layer. Where a layer got no gradient at all, it reads -1.
    gradients: Array
    update_ratios: Array
    #: For each layer in half precision: of the sampled weights that had a gradient in most steps,
    #: those that never changed, and all.
    unmoved: dict[Tensor, tuple[int, int]]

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


def train(context: ProbeContext, layers: list[Tensor], rate: float, steps: int) -> Trial:
    """The rules go on to look at the trained model, so the cache is not used."""
    runner = LiveRunner(context.uncached(), curves=None)
    recorder = _Recorder(context.trainer, layers, rate, steps)
    shares = tuple(rate_at(step, steps, 1.0) for step in range(steps))
    spec = TrialSpec(examples=steps * context.step_examples, lr=rate, schedule=shares)
    result = runner.run(spec, f"at {number(rate)}", recorder)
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


class _Recorder(Observer):
    def __init__(self, trainer: Trainer, layers: list[Tensor], rate: float, steps: int) -> None:
        self.pauses = range(1, steps + 1)
        self.batches: list[int] = []
        self.gradients: list[list[float]] = []
        self.ratios: list[list[float]] = []
        self._trainer, self._layers, self._label = trainer, layers, f"rate {number(rate)}"
        self._strays = set(layers) - set(trainer.parameters)
        self._before: list[Tensor] = []
        self._norms: dict[Tensor, Tensor] = {}
        halves = [p for p in layers if p.dtype in _HALF and p not in self._strays]
        self._pushes = {p: torch.zeros_like(_sample(p), dtype=torch.int32) for p in halves}
        self._moved = {p: torch.zeros_like(_sample(p), dtype=torch.bool) for p in halves}

    def unmoved(self) -> dict[Tensor, tuple[int, int]]:
        pushed = {p: pushes > len(self.ratios) / 2 for p, pushes in self._pushes.items()}
        return {
            p: (int((mask & ~self._moved[p]).sum()), int(mask.sum())) for p, mask in pushed.items()
        }

    def before_forward(self, batch: Any) -> None:
        for layer in self._strays:  # no optimizer clears these
            layer.grad = None
        self._before = [_sample(layer).clone() for layer in self._layers]

    def after_backward(self) -> None:
        reached = {p: p.grad for p in self._layers if p.grad is not None}
        with torch.no_grad():
            self._norms = dict(zip(reached, norms(list(reached.values())), strict=True))
        for layer in self._pushes.keys() & reached.keys():
            self._pushes[layer] += _sample(reached[layer]) != 0

    def after_update(self) -> None:
        after, count = list(map(_sample, self._layers)), len(self._layers)
        changes = [new - old for new, old in zip(after, self._before, strict=True)]
        for layer, change in zip(self._layers, changes, strict=True):
            if layer in self._moved:
                self._moved[layer] |= change != 0
        read = to_host([*norms(changes), *norms(after), *self._norms.values()])
        gradients = dict(zip(self._norms, read[2 * count :], strict=True))
        self.gradients.append([gradients.get(layer, -1.0) for layer in self._layers])
        self.ratios.append(list(map(ratio, read[:count], read[count : 2 * count])))
        self.batches.append(self._trainer.stream.position - 1)
        self._norms = {}

    def on_pause(self, context: ProbeContext, losses: list[float], seconds: list[float]) -> None:
        context.out.row("loss", step=len(losses) - 1, loss=losses[-1], lr=self._label)


def _sample(layer: Tensor) -> Tensor:
    weights = layer.detach() if layer.layout is torch.strided else dense(layer)
    # An odd stride does not keep to one column of a matrix whose width is a power of two.
    return weights.flatten()[:: math.ceil(layer.numel() / _SAMPLED_WEIGHTS) | 1]
