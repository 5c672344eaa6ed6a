"""Activation-pattern temperature (APT): the share of ReLU-like units whose sign a step flips."""

import math
from typing import Any

import torch
from torch import Tensor

from trainprobe.engine.callback import StepCallback
from trainprobe.engine.state.snapshot import Snapshot
from trainprobe.engine.trainer import Trainer
from trainprobe.measure.activations import watching_activations


class Thermometer(StepCallback):
    """Measures the temperature, by running a step's last batch before and after the update.

    Both passes use the same dropout masks, buffers and hidden state, so it reads exactly 0 at a
    learning rate of 0.
    """

    source = "hooks"

    def __init__(self, trainer: Trainer) -> None:
        self.overall = math.nan
        self.layers: dict[str, float] = {}
        self._trainer = trainer
        self._batch: Any = None
        self._before: Snapshot | None = None
        self._signs: dict[str, Tensor] = {}

    def before_forward(self, batch: Any) -> None:
        self._batch, self._before = batch, self._trainer.snapshot(parameters=False)
        self._prepare()

    def after_update(self) -> None:
        assert self._before
        with self._trainer.snapshot(parameters=False):
            self._read(self._before)

    def _prepare(self) -> None:
        # Use a separate pass, so that both readings come from the same kernels.
        with self._trainer.snapshot(parameters=False):
            self._signs = self._forward()

    def _read(self, before: Snapshot) -> None:
        before.restore()
        pairs = {
            layer: (self._signs[layer], signs)
            for layer, signs in self._forward().items()
            # A mixture of experts may send other tokens to a layer now.
            if layer in self._signs and self._signs[layer].shape == signs.shape and signs.numel()
        }
        flips = {layer: int((old != new).sum()) for layer, (old, new) in pairs.items()}
        units = {layer: new.numel() for layer, (_, new) in pairs.items()}
        self.layers = {layer: flips[layer] / units[layer] for layer in pairs}
        self.overall = sum(flips.values()) / sum(units.values()) if pairs else math.nan

    def _forward(self) -> dict[str, Tensor]:
        signs: dict[str, Tensor] = {}
        model = self._trainer.model
        with watching_activations(model, lambda layer, _, x: signs.update({layer: x > 0})):
            self._run_batch()
        return signs

    def _run_batch(self) -> None:
        self._trainer.charge_evaluation(self._trainer.count(self._batch))
        with torch.no_grad():
            self._trainer.loss(self._batch)


class BuiltInThermometer(Thermometer):
    """Reads the temperature from a model with `reset_APT()`, `disable_APT()` and `temperature`."""

    source = "model"

    def _prepare(self) -> None:
        model: Any = self._trainer.model
        model.reset_APT()

    def _read(self, before: Snapshot) -> None:
        model: Any = self._trainer.model
        before.random.restore()  # restore only the masks: the model holds its first reading
        self._run_batch()
        reading = model.temperature
        self.overall = float(reading() if callable(reading) else reading)

    def after_update(self) -> None:
        super().after_update()
        model: Any = self._trainer.model
        model.disable_APT()


def model_has_thermometer(model: object) -> bool:
    # Do not test for `temperature`, which in most models means something else.
    return all(callable(getattr(model, name, None)) for name in ("reset_APT", "disable_APT"))


def thermometer_for(trainer: Trainer) -> Thermometer:
    kind = BuiltInThermometer if model_has_thermometer(trainer.model) else Thermometer
    return kind(trainer)
