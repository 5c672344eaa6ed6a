"""Recording each layer's gradient norm and update size during a short trial."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trainprobe.engine.callback import StepCallback
from trainprobe.engine.ranks import RANKS, is_sharded
from trainprobe.engine.trainer import Trainer
from trainprobe.hook.layers.naming import layer_names, ratio
from trainprobe.hook.tensors import dense, local, norms, to_host
from trainprobe.measure.second_moment import SecondMoments

# A layer's update is measured on this many of its weights, so that no second model is held.
_SAMPLED_WEIGHTS = 2**16
_HALF = (torch.bfloat16, torch.float16)


class Layer(NamedTuple):
    name: str
    is_matrix: bool
    dtype: str
    is_in_model: bool
    is_optimized: bool


def layers_of(trainer: Trainer) -> dict[Tensor, Layer]:
    """Describe every parameter that requires a gradient."""
    in_model, optimized = set(trainer.model.parameters()), set(trainer.parameters)
    return {
        p: Layer(name, p.dim() > 1, str(p.dtype).split(".")[-1], p in in_model, p in optimized)
        for p, name in layer_names(trainer.model, trainer.parameters).items()
        if p.requires_grad
    }


def damped_by_layer(trainer: Trainer) -> dict[Layer, tuple[int, int]]:
    """Count each layer's weights whose steps epsilon damps, and those that had a gradient."""
    moments = SecondMoments(trainer.optimizers)
    return {layer: m.damped() for p, layer in layers_of(trainer).items() if (m := moments.of(p))}


def state_names(trainer: Trainer) -> set[str]:
    """Return the keys of the optimizers' per-parameter state."""
    states = (state for optimizer in trainer.optimizers for state in optimizer.state.values())
    return {str(key) for state in states if isinstance(state, dict) for key in state}


class LayerTrace(StepCallback):
    """Records a row for each step, with a column for each layer in `layers_of`."""

    def __init__(self, trainer: Trainer) -> None:
        #: The last batch of each step, as its position in `train`.
        self.batches: list[int] = []
        #: Gradient norms, with -1 where a layer got no gradient at all.
        self.gradients: list[list[float]] = []
        #: The norm of each update, divided by the norm of the weights.
        self.ratios: list[list[float]] = []
        self._trainer, self._layers = trainer, layers_of(trainer)
        self._before: list[Tensor] = []
        self._norms: dict[Tensor, Tensor] = {}
        halves = [p for p, layer in self._layers.items() if p.dtype in _HALF and layer.is_optimized]
        self._pushes = {p: torch.zeros_like(_sample(p), dtype=torch.int32) for p in halves}
        self._moved = {p: torch.zeros_like(_sample(p), dtype=torch.bool) for p in halves}

    def unmoved(self) -> dict[Layer, tuple[int, int]]:
        """Count the weights whose updates are lost to rounding, in each half-precision layer.

        Of the sampled weights that had a gradient in most steps, it gives how many never changed,
        and how many there are.
        """
        pushed = {p: pushes > len(self.ratios) / 2 for p, pushes in self._pushes.items()}
        return {
            self._layers[p]: (int((mask & ~self._moved[p]).sum()), int(mask.sum()))
            for p, mask in pushed.items()
        }

    def before_forward(self, batch: Any) -> None:
        for weight, layer in self._layers.items():
            if not layer.is_optimized:  # no optimizer clears its gradient
                weight.grad = None
        self._before = [_sample(weight).clone() for weight in self._layers]

    def after_backward(self) -> None:
        reached = {p: p.grad for p in self._layers if p.grad is not None}
        with torch.no_grad():
            self._norms = dict(zip(reached, norms(list(reached.values())), strict=True))
        for weight in self._pushes.keys() & reached.keys():
            self._pushes[weight] += _sample(reached[weight]) != 0

    def after_update(self) -> None:
        after, count = list(map(_sample, self._layers)), len(self._layers)
        changes = [new - old for new, old in zip(after, self._before, strict=True)]
        for weight, change in zip(self._layers, changes, strict=True):
            if weight in self._moved:
                self._moved[weight] |= change != 0
        read = to_host([*norms(changes), *norms(after), *self._norms.values()])
        if any(map(is_sharded, self._layers)):
            read = [math.hypot(*shards) for shards in zip(*RANKS.gather(read), strict=True)]
        gradients = dict(zip(self._norms, read[2 * count :], strict=True))
        self.gradients.append([gradients.get(weight, -1.0) for weight in self._layers])
        self.ratios.append(list(map(ratio, read[:count], read[count : 2 * count])))
        self.batches.append(self._trainer.stream.position - 1)
        self._norms = {}


def _sample(layer: Tensor) -> Tensor:
    weights = local(layer).detach() if layer.layout is torch.strided else dense(layer)
    # An odd stride visits every column of a matrix whose width is a power of two.
    return weights.flatten()[:: math.ceil(layer.numel() / _SAMPLED_WEIGHTS) | 1]
