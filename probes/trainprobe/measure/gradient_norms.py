"""The gradient's norm at each step of a trial, before any clipping."""

from torch import Tensor

from trainprobe.engine.callback import StepCallback
from trainprobe.engine.gradients import gradients_of, total_norm
from trainprobe.engine.trainer import Trainer


class GradientNorms(StepCallback):
    def __init__(self, trainer: Trainer) -> None:
        self._parameters = trainer.parameters
        self._norms: list[Tensor] = []

    def after_backward(self) -> None:
        self._norms.append(total_norm(gradients_of(self._parameters)))

    def read(self) -> list[float]:
        return [float(norm) for norm in self._norms]
