"""A short run at one rate, and what each layer did in it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainprobe.engine.trainer import StepCallback, Trainer
from trainprobe.reporting.reporter import Reporter
from trainprobe.stats.layers import ratio
from trainprobe.stats.tensors import Change, norms, to_host
from trainprobe.words import number

Array = NDArray[np.float64]
WARMUP_SHARE = 0.1


@dataclass(frozen=True)
class Trial:
    """Each array has a row for each step. It ends early at the first non-finite step."""

    rate: float
    losses: Array
    #: The last batch of each step, as its position in `train`.
    batches: list[int]
    #: A column for each layer. Where a layer got no gradient at all, it reads -1.
    gradients: Array
    update_ratios: Array

    @property
    def broke(self) -> bool:
        return not (np.isfinite(self.losses).all() and np.isfinite(self.gradients).all())

    @property
    def ending(self) -> Array:
        """The last quarter of the losses."""
        return self.losses[-max(1, len(self.losses) // 4) :]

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


def train(trainer: Trainer, layers: list[Tensor], rate: float, steps: int, out: Reporter) -> Trial:
    recorder = _Recorder(trainer, layers)
    losses, batches = [], []
    for step in range(steps):
        losses.append(float(trainer.step(rate_at(step, steps, rate), recorder)))
        batches.append(trainer.stream.position - 1)
        out.row("loss", step=step, loss=losses[-1], lr=f"rate {number(rate)}")
        out.progress(step + 1, steps, f"Training at {number(rate)}")
        if not math.isfinite(losses[-1] + sum(recorder.gradients[-1])):
            break
    return Trial(
        rate, np.array(losses), batches, np.array(recorder.gradients), np.array(recorder.ratios)
    )


class _Recorder(StepCallback):
    def __init__(self, trainer: Trainer, layers: list[Tensor]) -> None:
        self.gradients: list[list[float]] = []
        self.ratios: list[list[float]] = []
        self._layers, self._own_update = layers, trainer.workload.update is not None
        self._strays = set(layers) - set(trainer.parameters)
        self._change: Change | None = None
        self._norms: dict[Tensor, Tensor] = {}

    def before_forward(self, batch: Any) -> None:
        for layer in self._strays:  # no optimizer clears these
            layer.grad = None
        if self._own_update:
            self._change = Change(self._layers)

    def after_backward(self) -> None:
        reached = {p: p.grad for p in self._layers if p.grad is not None}
        with torch.no_grad():
            self._norms = dict(zip(reached, norms(list(reached.values())), strict=True))
        self._change = Change(self._layers)

    def after_update(self) -> None:
        change = self._change or Change(self._layers)
        with torch.no_grad():
            read = to_host([*norms(change.finish()), *norms(self._layers), *self._norms.values()])
        count = len(self._layers)
        gradients = dict(zip(self._norms, read[2 * count :], strict=True))
        self.gradients.append([gradients.get(layer, -1.0) for layer in self._layers])
        self.ratios.append(list(map(ratio, read[:count], read[count : 2 * count])))
        self._change, self._norms = None, {}
