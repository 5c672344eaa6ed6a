"""Counting dead units: those that no example activates."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from trainprobe.engine.trainer import Trainer
from trainprobe.measure.activations import watching_activations

#: The input below which each function passes almost no gradient. Leaky ones always pass some.
_OFF_BELOW = {"relu": 0, "relu6": 0, "hardswish": -3, "gelu": -4}
_OFF_BELOW |= dict.fromkeys(("silu", "mish", "elu", "selu", "celu"), -8)
_MIN_UNITS = 4


def dead_unit_fractions(trainer: Trainer, batches: Iterable[Any]) -> dict[str, float]:
    """Return each layer's fraction of dead units.

    Units lie along the second dimension after a convolution, and otherwise along the last.
    """
    alive: dict[tuple[str, int, int], Tensor] = {}

    def observe(layer: str, function: str, x: Tensor) -> None:
        if function not in _OFF_BELOW or x.dim() < 2 or not x.numel():
            return
        on = ~(x <= _OFF_BELOW[function])  # NaN counts as alive: another rule reports it
        for dim in {1, x.dim() - 1}:
            key, now = (layer, dim, x.size(dim)), on.movedim(dim, 0).flatten(1).any(1)
            alive[key] = alive[key] | now if key in alive else now

    with trainer.snapshot(parameters=False), torch.no_grad():
        for batch in batches:
            trainer.charge_evaluation(trainer.count(batch))
            with watching_activations(trainer.model, observe):
                trainer.loss(batch)
    shares: dict[str, float] = {}
    for (layer, _, units), on in alive.items():
        if units >= _MIN_UNITS:  # along the wrong dimension, everything looks alive
            shares[layer] = max(shares.get(layer, 0.0), 1 - int(on.sum()) / units)
    return shares
